"""One node and what is booked on it. It alone decides whether a member fits."""

from collections.abc import Container, Hashable, Sequence

from rackfit_placer.core.fleet.card_bookings import CardBookings
from rackfit_placer.core.fleet.slice_bookings import SliceBookings
from rackfit_placer.core.fleet.zones import Ask, Zones, times_within
from rackfit_placer.core.model.cards import CardOrder, KindTest, of_one_model
from rackfit_placer.core.model.copies import one_copy
from rackfit_placer.core.model.description import Description
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.tasks.task import Reservation, Task
from rackfit_proto.bounds import MAX_TASK_ZONES


class Node:
    __slots__ = (
        "booked_counters",
        "cards",
        "description",
        "free",
        "lent",
        "make",
        "name",
        "reservations",
        "row",
        "slices",
        "tasks",
        "zones",
    )

    def __init__(self, description: Description, row: int) -> None:
        self.name = description.name
        self.row = row
        self.description = description
        self.free = _ours(description)  # Negative where the node is overdrawn.
        self.lent = [0, 0]
        self.booked_counters: dict[str, int] = {}
        self.tasks: dict[Task, Sequence[Placement]] = {}  # Each with its members that are here.
        self.reservations: dict[Task, Reservation] = {}  # Of the preemptors that will come here.
        self.cards = CardBookings()
        self.slices: SliceBookings | None = None
        self.zones: Zones | None = None
        self.redescribe(description)

    def redescribe(self, description: Description) -> None:
        changes = zip(self.free, _ours(self.description), _ours(description), strict=True)
        self.free = [free - before + after for free, before, after in changes]
        self.description = description
        self.cards.describe(
            description.cards, description.cards_allocated, description.cards_in_use
        )
        kinds = frozenset(filter(None, description.cards))
        # A node's make is all that a policy sees of its description. Where its cards differ, it
        # matters which of them is free, so such a node has a make of its own.
        make = (
            kinds if len(kinds) < 2 else self.name,
            *(*description.capacity, self.cards.capacity_milli),
            *(description.closed, description.unschedulable, description.evicting),
            *(description.needs_image, description.whole_cards_only),
            *(description.taints, frozenset(description.slice_kinds)),
        )
        self.make: Hashable = one_copy(make)
        if description.slices or self.slices:
            self._sliced().layout = description.slices
        if description.zones and self.zones is None:
            self.zones = Zones()

    def lendable(self) -> tuple[int, int]:
        cpu, memory = self.description.lends
        return max(cpu - self.lent[0], 0), max(memory - self.lent[1], 0)

    def lend(self, shape: Shape) -> tuple[int, int]:
        """An offline task takes what is lent first."""
        if not shape.filter.offline:
            return 0, 0
        cpu, memory = self.lendable()
        return min(shape.cpu, cpu), min(shape.memory, memory)

    def stock_for(self, shape: Shape) -> CardBookings | SliceBookings:
        """With no slices it is the cards, of which none passes a filter that names a profile."""
        return self.slices if shape.slices and self.slices else self.cards

    def placement(
        self,
        shape: Shape,
        allowed: KindTest | None = None,
        order: CardOrder | None = None,
        among: Container[int] | None = None,
    ) -> Placement | None:
        """Where one more member would go, if there is room. The shape's filter is not checked."""
        lent = self.lend(shape)
        cpu, memory = shape.cpu - lent[0], shape.memory - lent[1]
        free = self.free
        if (cpu and cpu > free[0]) or (memory and memory > free[1]):
            return None
        if (shape.storage and shape.storage > free[2]) or shape.node_name not in ("", self.name):
            return None
        for key, amount in shape.counters:
            if self.booked_counters.get(key, 0) + amount > self.description.counters.get(key, 0):
                return None
        need, stock = shape.cards or shape.slices, self.stock_for(shape)
        cards = stock.candidates(need, allowed, order, among) if need else []
        picked = of_one_model(cards, need.cards) if need else None
        if need and not picked:
            return None
        shares = None
        if self.zones and self.description.zones:
            ask = Ask(cpu, memory, need, shape.numa_policy)
            chosen = self.zones.choose(self.description.zones, stock.when_idle(), ask, cards)
            if chosen is None or len(chosen[1]) * shape.members > MAX_TASK_ZONES:
                return None
            picked, shares = chosen
        if need and picked:
            placement = Placement.on_cards(self.name, picked, need, lent, shares)
            if shape.slices:
                return placement.with_slices(self._sliced().first_on(picked[0], need))
            return placement
        return Placement(self.name, (), "", 0, lent, shares)

    def room_for(self, shape: Shape) -> int:
        """How many members there is room for. With strict NUMA zones, there may be fewer."""
        lent = self.lendable() if shape.filter.offline else (0, 0)
        counters = self.description.counters
        room = times_within(
            (max(self.free[0], 0) + lent[0], shape.cpu),
            (max(self.free[1], 0) + lent[1], shape.memory),
            (self.free[2], shape.storage),
            (1, shape.distinct_nodes),
            *((counters.get(k, 0) - self.booked_counters.get(k, 0), n) for k, n in shape.counters),
        )
        need, stock = shape.gpu, self.stock_for(shape)
        if room and need:
            room = min(room, stock.room_for(need))
        zones = self.description.zones
        if room and self.zones and zones and shape.has_strict_zones and not any(lent):
            ask = Ask(shape.cpu, shape.memory, need, shape.numa_policy)
            cards = stock.candidates(need) if need else ()
            room = min(room, self.zones.room_for(zones, stock.when_idle(), ask, cards))
        return room

    def book(self, shape: Shape, placement: Placement, sign: int) -> None:
        """A sign of -1 gives the room back."""
        lent_cpu, lent_memory = placement.lent
        self.free[0] -= sign * (shape.cpu - lent_cpu)
        self.free[1] -= sign * (shape.memory - lent_memory)
        self.free[2] -= sign * shape.storage
        self.lent[0] += sign * lent_cpu
        self.lent[1] += sign * lent_memory
        for key, amount in shape.counters:
            self.booked_counters[key] = self.booked_counters.get(key, 0) + sign * amount
        if shape.cards:
            self.cards.book(placement.cards, shape.cards, sign)
        elif shape.slices:
            self._sliced().book(placement.slices, sign)
        if placement.zones:
            self.zones = self.zones or Zones()
            self.zones.book(placement.zones, sign)

    def book_cpu(self, shape: Shape, placement: Placement, sign: int) -> None:
        """The part of `book` that a suspension gives up."""
        self.free[0] -= sign * (shape.cpu - placement.lent[0])
        self.lent[0] += sign * placement.lent[0]
        if placement.zones and self.zones:
            self.zones.book([share._replace(memory=0) for share in placement.zones], sign)

    def has_cpu_for(self, shape: Shape, placement: Placement) -> bool:
        """Whether a placement that is booked has its CPUs to itself."""
        return (
            (shape.cpu == placement.lent[0] or self.free[0] >= 0)
            and (not placement.lent[0] or self.lent[0] <= self.description.lends[0])
            and not (
                self.zones and self.zones.overdrawn(self.description.zones, placement.zones or ())
            )
        )

    def _sliced(self) -> SliceBookings:
        self.slices = self.slices or SliceBookings(self.cards, self.booked_counters)
        return self.slices


def _ours(node: Description) -> list[int]:
    return [total - used for total, used in zip(node.capacity, node.used_outside, strict=True)]
