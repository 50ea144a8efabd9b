"""What is free on each of one node's cards."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Final

from rackfit_placer.core.model.cards import CardKind, CardNeed, CardOrder, CardUse, KindTest
from rackfit_placer.core.model.copies import one_copy
from rackfit_proto.units import MILLI, ceil_div

_UNUSED: Final[CardUse] = (0, 0)


class CardBookings:
    """A booking names its card by index, so it stays valid when the node is described again."""

    __slots__ = (
        "_booked",
        "_outside",
        "_withheld",
        "capacity_milli",
        "free_memory",
        "free_milli",
        "kind_count",
        "kinds",
        "largest",
        "model",
    )

    def __init__(self) -> None:
        self._booked: dict[int, CardUse] = {}
        self._withheld: dict[int, int] = {}  # How many slices of each card are booked.

    def describe(
        self, kinds: Sequence[CardKind | None], allocated: int, outside: Mapping[int, CardUse]
    ) -> None:
        """None stands for a card that is not ours to give."""
        self.kinds = list(kinds)
        distinct = {kind for kind in set(kinds) if kind}
        self.kind_count = len(distinct)
        self.largest = max([0, *(kind.memory for kind in distinct)])
        self.model = distinct.pop().model if len(distinct) == 1 else ""
        self._outside = dict(outside)
        self.capacity_milli = MILLI * (len(kinds) - kinds.count(None) + allocated)
        self.free_milli = [0 if kind is None else MILLI for kind in kinds]
        self.free_memory = [0 if kind is None else kind.memory for kind in kinds]
        for index in *self._booked, *outside, *self._withheld:
            self._recount(index)

    def when_idle(self) -> Iterator[tuple[int, CardKind | None]]:
        return enumerate(self.kinds)

    def candidates(
        self,
        need: CardNeed,
        allowed: KindTest | None = None,
        order: CardOrder | None = None,
        among: Container[int] | None = None,
    ) -> list[tuple[int, CardKind]]:
        """The cards with room for their part of the need, best first."""
        found = []
        judged, good = None, False
        milli, memory, free_milli = need.milli, need.memory, self.free_milli
        for index, kind in enumerate(self.kinds):
            if free_milli[index] >= milli and self.free_memory[index] >= memory and kind:
                if judged is None or (self.kind_count > 1 and kind != judged):
                    judged = kind
                    good = need.filter.accepts(kind) and (not allowed or allowed(kind))
                if good and (among is None or index in among):
                    found.append((index, kind))
        # Idle cards of one kind tie in any order.
        if order and len(found) > 1 and (milli < MILLI or self.kind_count > 1):
            found.sort(key=lambda card: order(card[1], free_milli[card[0]]))
        return found

    def room_for(self, need: CardNeed) -> int:
        """How many members the cards could serve. All cards of one member are of one model."""
        by_model: Counter[tuple[str, str]] = Counter()
        for index, kind in self.candidates(need):
            free = self.free_memory[index] if need.memory else self.free_milli[index]
            by_model[kind.model, kind.product] += free // (need.memory or need.milli)
        return sum(shares // need.cards for shares in by_model.values())

    def book(self, indexes: tuple[int, ...], need: CardNeed, sign: int) -> None:
        for index in indexes:
            milli, memory = self._booked.get(index, _UNUSED)
            self._booked[index] = one_copy((milli + sign * need.milli, memory + sign * need.memory))
            self._recount(index)

    def withhold(self, index: int, sign: int) -> None:
        """For a slice, so that its card is not given out even if it is described as whole."""
        self._withheld[index] = self._withheld.get(index, 0) + sign
        self._recount(index)

    def is_booked(self, index: int) -> bool:
        """Whole, or in shares."""
        return any(self._booked.get(index, ()))

    def _recount(self, index: int) -> None:
        """Requests are whole numbers, so rounding what is free down loses nothing."""
        kind = self.kinds[index] if index < len(self.kinds) else None
        if kind is None:
            return
        milli, memory = self._booked.get(index, _UNUSED)
        if self._outside and (outside := self._outside.get(index)):
            milli, memory = milli + outside[0], memory + outside[1]
        if self._withheld and self._withheld.get(index):
            milli = MILLI
        # A card whose size is not known is full while it has any share by memory.
        size = kind.memory
        by_memory = ceil_div(MILLI * memory, size or 1) if memory else 0
        self.free_milli[index] = max(0, MILLI - milli - by_memory)
        left = size if not milli else 0 if milli >= MILLI else size * (MILLI - milli) // MILLI
        self.free_memory[index] = max(0, left - memory)
