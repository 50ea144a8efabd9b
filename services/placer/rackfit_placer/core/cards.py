"""GPU cards: what each one is, what a task needs of them, and what is left on each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rackfit_proto.units import MILLI, ceil_div


class CardKind(NamedTuple):
    """In lower case. What is not known is empty or 0."""

    vendor: str = ""
    model: str = ""
    interface: str = ""
    memory: int = 0


class CardFilter(NamedTuple):
    models: frozenset[str] = frozenset()
    vendor: str = ""
    interface: str = ""
    min_memory: int = 0

    def accepts(self, kind: CardKind) -> bool:
        # Any generation of SXM is "sxm", as in Akash.
        interfaces = (kind.interface, "sxm" if kind.interface.startswith("sxm") else "")
        return (
            (not self.models or (kind.model != "" and kind.model in self.models))
            and self.vendor in ("", kind.vendor)
            and self.interface in ("", *interfaces)
            and kind.memory >= self.min_memory
        )


class CardNeed(NamedTuple):
    """`count` cards, and on each `milli` thousandths or `memory` bytes."""

    cards: int
    milli: int
    memory: int
    filter: CardFilter

    def charge(self, kind: CardKind) -> int:
        """The thousandths of a card that one member counts as against quota."""
        if self.memory:
            return ceil_div(MILLI * self.memory, kind.memory)
        return self.cards * self.milli


KindTest = Callable[[CardKind], bool]


class Cards:
    """One node's cards. Bookings go by index, so they outlive any one description."""

    __slots__ = ("_booked", "capacity_milli", "free_memory", "free_milli", "kinds")

    def __init__(self) -> None:
        self._booked: dict[int, tuple[int, int]] = {}
        self.describe((), 0)

    def describe(self, kinds: Sequence[CardKind | None], used_outside: int) -> None:
        """None stands for a card that is not ours to give."""
        self.kinds = kinds
        self.capacity_milli = MILLI * (len(kinds) - kinds.count(None) + used_outside)
        self.free_milli = [0 if kind is None else MILLI for kind in kinds]
        self.free_memory = [0 if kind is None else kind.memory for kind in kinds]
        for index in self._booked:
            self._recount(index)

    def pick(self, need: CardNeed, allowed: KindTest | None = None) -> tuple[int, ...] | None:
        """The lowest cards that meet the need; all are of one model."""
        by_model: defaultdict[str, list[int]] = defaultdict(list)
        for index, kind in enumerate(self.kinds):
            if (
                kind is not None
                and self.free_milli[index] >= need.milli
                and self.free_memory[index] >= need.memory
                and need.filter.accepts(kind)
                and (allowed is None or allowed(kind))
            ):
                if need.cards == 1:
                    return (index,)
                by_model[kind.model].append(index)
        enough = (found for found in by_model.values() if len(found) >= need.cards)
        return next((tuple(found[: need.cards]) for found in enough), None)

    def book(self, indexes: Iterable[int], need: CardNeed, sign: int) -> None:
        for index in indexes:
            milli, memory = self._booked.get(index, (0, 0))
            self._booked[index] = milli + sign * need.milli, memory + sign * need.memory
            self._recount(index)

    def _recount(self, index: int) -> None:
        """Requests are whole numbers, so rounding what is free down loses nothing."""
        kind = self.kinds[index] if index < len(self.kinds) else None
        if kind is None:
            return
        milli, memory = self._booked[index]
        # A card whose size is no longer known is full while it has any share by memory.
        by_memory = ceil_div(MILLI * memory, kind.memory or 1)
        self.free_milli[index] = max(0, MILLI - milli - by_memory)
        self.free_memory[index] = max(0, kind.memory * (MILLI - milli) // MILLI - memory)
