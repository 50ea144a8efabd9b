"""A pool's time, which only events move, and everything that falls due as it passes."""

import enum
from typing import Any

from sortedcontainers import SortedList

from rackfit_proto.units import INT64_MAX


class Due(enum.IntEnum):
    """Deadlines at one instant fire in this order."""

    NODE = enum.auto()
    TASK = enum.auto()
    WINDOW = enum.auto()
    BEGIN = enum.auto()
    BACK_OFF = enum.auto()
    PERIOD = enum.auto()
    BUDGET = enum.auto()
    DECAY = enum.auto()
    MIDNIGHT = enum.auto()
    EXEMPTION = enum.auto()
    WAIT_LIST = enum.auto()
    PASS = enum.auto()  # It only asks for a scheduling pass.


# The time, the kind, what orders and identifies it within its kind, and what it is about.
_Deadline = tuple[int, Due, Any, Any]


class Clock:
    def __init__(self) -> None:
        self.now_ns = 0
        self.active_since_ns = 0  # When a placer last took over. Leases count from then at least.
        self.backlog_s = 0  # As the event that is being decided says.
        self._sorted: SortedList[_Deadline] = SortedList()
        self._entries: dict[tuple[Due, Any], _Deadline] = {}
        self._next_ns: int | None = None

    def set(self, kind: Due, key: int | str, at_ns: int | None, subject: object = None) -> None:
        """Replaces any earlier deadline of this kind and key. None only removes."""
        old = self._entries.get((kind, key))
        if old and old[0] == at_ns:
            return
        if old:
            self._sorted.remove(self._entries.pop((kind, key)))
            if old[0] == self._next_ns:
                self._find_next()
        if at_ns is not None and at_ns <= INT64_MAX:
            entry = self._entries[kind, key] = at_ns, kind, key, subject
            self._sorted.add(entry)
            if self._next_ns is None or at_ns < self._next_ns:
                self._next_ns = at_ns

    def is_set(self, kind: Due, key: int | str) -> bool:
        return (kind, key) in self._entries

    def when(self, kind: Due, key: int | str) -> int | None:
        return entry[0] if (entry := self._entries.get((kind, key))) else None

    def has_any(self, *kinds: Due) -> bool:
        return any(kind in kinds for kind, _ in self._entries)

    def next_ns(self) -> int | None:
        return self._next_ns

    def pop_due(self) -> tuple[Due, Any] | None:
        if self._next_ns is None or self._next_ns > self.now_ns:
            return None
        _, kind, key, subject = self._sorted.pop(0)
        del self._entries[kind, key]
        self._find_next()
        return kind, subject

    def _find_next(self) -> None:
        self._next_ns = self._sorted[0][0] if self._entries else None
