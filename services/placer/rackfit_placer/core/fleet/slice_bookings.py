"""Which of one node's MIG slices are free."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from rackfit_placer.core.fleet.card_bookings import CardBookings
from rackfit_placer.core.model.cards import CardKind, CardNeed, CardOrder, KindTest
from rackfit_placer.core.model.slices import NO_CARD, Layout, Slice
from rackfit_proto import mig
from rackfit_proto.units import MILLI, ceil_div


class SliceBookings:
    """A booking names its slice, so it stays valid when the node is described again.

    It offers slices as `CardBookings` offers cards: by the index of the card, once for each slice.
    Slices that are on no known card are booked in the node's counters, which tasks from before
    rackfit knew of slices share.
    """

    __slots__ = ("_booked", "_cards", "_counters", "layout")

    def __init__(self, cards: CardBookings, counters: dict[str, int]) -> None:
        self._cards, self._counters = cards, counters
        self._booked = Counter[Slice]()
        self.layout: Layout = {}

    def when_idle(self) -> Iterator[tuple[int, CardKind]]:
        return ((each.card, kind) for each, (kind, n) in self.layout.items() for _ in range(n))

    def candidates(
        self,
        need: CardNeed,
        allowed: KindTest | None = None,
        order: CardOrder | None = None,
        among: Container[int] | None = None,
    ) -> list[tuple[int, CardKind]]:
        """The lowest card comes first, whatever the `order`."""
        found: list[tuple[int, CardKind]] = []
        for each, kind, count in self.free():
            wanted = need.filter.accepts(kind) and (not allowed or allowed(kind))
            if wanted and (among is None or each.card in among):
                found += [(each.card, kind)] * count
        return found

    def first_on(self, indexes: Iterable[int], need: CardNeed) -> Iterator[Slice]:
        """A free slice for each time that a card is named."""
        wanted = Counter(indexes)
        for each, _, count in self.free():
            if each.profile == need.filter.profile and (taken := min(count, wanted[each.card])):
                wanted[each.card] -= taken
                yield from [each] * taken

    def room_for(self, need: CardNeed) -> int:
        by_model = Counter((kind.model, kind.product) for _, kind in self.candidates(need))
        return sum(count // need.cards for count in by_model.values())

    def book(self, slices: Iterable[Slice], sign: int) -> None:
        for each in slices:
            if each.card == NO_CARD:
                key = mig.resource_of(each.profile)
                self._counters[key] = self._counters.get(key, 0) + sign * MILLI
                continue
            self._booked[each] += sign
            if not self._booked[each]:
                del self._booked[each]
            self._cards.withhold(each.card, sign)

    def booked(self) -> Counter[Slice]:
        booked = self._booked.copy()
        for key, milli in self._counters.items():
            if milli and (profile := mig.profile_of(key)):
                booked[Slice(NO_CARD, profile)] += ceil_div(milli, MILLI)
        return booked

    def free(self) -> Iterator[tuple[Slice, CardKind, int]]:
        """Each with how many are free. A card gives none while a task is on its old layout."""
        booked = self.booked()
        old = [each for each in booked if each not in self.layout]
        closed, moved = {each.card for each in old}, {each.uuid for each in old} - {""}
        if NO_CARD in closed:  # It may be any card.
            return
        for each, (kind, count) in self.layout.items():
            if each.card in closed or each.uuid in moved or (closed and each.card == NO_CARD):
                continue
            if count > booked[each] and not self._cards.is_booked(each.card):
                yield each, kind, count - booked[each]
