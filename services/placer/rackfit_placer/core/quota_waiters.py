"""Those that a quota keeps off some cards, kept so that quota given back wakes them in order.

As with room, the first usually takes all there is, and the rest need not be looked at.
"""

from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from sortedcontainers import SortedList

from rackfit_placer.core.accounts import Account
from rackfit_placer.core.room_waiters import Place

W = TypeVar("W")


class Lack(NamedTuple):
    """A quota lets a task go somewhere new once its account holds no more than `most_held`."""

    signal: Hashable  # Given when the account holds less.
    account: Account
    resource: str
    most_held: int

    @property
    def is_over(self) -> bool:
        return self.account.held.get(self.resource, 0) <= self.most_held


class QuotaWaiters(Generic[W]):
    def __init__(self) -> None:
        self._by_signal: dict[Hashable, dict[Lack, SortedList[tuple[Place, W]]]] = {}
        self._lacks: dict[W, tuple[tuple[Lack, ...], Place]] = {}
        self._eased: dict[Lack, SortedList[tuple[Place, W]]] = {}

    def set(self, waiter: W, lacks: tuple[Lack, ...], place: Place) -> None:
        old_lacks, old_place = self._lacks.pop(waiter, ((), place))
        # Added first, so that a waiter that only moves stays in the list that `_eased` holds.
        if lacks:
            self._lacks[waiter] = lacks, place
        for lack in lacks:
            by_lack = self._by_signal.setdefault(lack.signal, {})
            if lack not in by_lack:
                by_lack[lack] = SortedList()
            by_lack[lack].add((place, waiter))
        for lack in old_lacks:
            by_lack = self._by_signal[lack.signal]
            by_lack[lack].remove((old_place, waiter))
            if not by_lack[lack]:
                del by_lack[lack]
            if not by_lack:
                del self._by_signal[lack.signal]

    def move(self, waiter: W, place: Place) -> None:
        if waiter in self._lacks:
            self.set(waiter, self._lacks[waiter][0], place)

    def signal(self, signal: Hashable) -> None:
        if signal in self._by_signal:
            self._eased |= self._by_signal[signal]

    def next_before(self, limit: Place | None) -> W | None:
        """The first whose lack is over, if it is ahead of `limit`. It stays so until it is set."""
        if not self._eased:
            return None
        self._eased = {lack: each for lack, each in self._eased.items() if each and lack.is_over}
        first = min((each[0] for each in self._eased.values()), default=None)
        return first[1] if first and (limit is None or first[0] < limit) else None
