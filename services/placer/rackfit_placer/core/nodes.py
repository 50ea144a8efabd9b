"""One node and what is booked on it. This is the exact rule; the columns only narrow the search."""

from typing import NamedTuple

from rackfit_placer.core.cards import Cards, KindTest
from rackfit_placer.core.claims import NodeFilter, Shape
from rackfit_placer.core.inventory import Description


class Seat(NamedTuple):
    """Where one member of a task is."""

    node: str
    cards: tuple[int, ...] = ()
    model: str = ""
    card_milli: int = 0
    lost: bool = False  # Its node was removed while the rest of the gang stops.


class Node:
    __slots__ = ("booked_counters", "cards", "description", "free", "name", "row")

    def __init__(self, description: Description, row: int) -> None:
        self.name = description.name
        self.row = row
        self.description = description
        self.free = _ours(description)  # Negative where the node is overdrawn.
        self.booked_counters: dict[str, int] = {}
        self.cards = Cards()
        self.cards.describe(description.cards, description.cards_used_outside)

    def redescribe(self, description: Description) -> None:
        changes = zip(self.free, _ours(self.description), _ours(description), strict=True)
        self.free = [free - before + after for free, before, after in changes]
        self.description = description
        self.cards.describe(description.cards, description.cards_used_outside)

    def passes(self, wanted: NodeFilter) -> bool:
        node = self.description
        return (
            (wanted.tolerates_unschedulable or not node.unschedulable)
            and (not wanted.selectors or node.label in wanted.selectors)
            and all(node.labels.get(key) == value for key, value in wanted.labels)
            and (not wanted.same_label or wanted.same_label in node.labels)
            and (
                wanted.cards is None
                or any(kind and wanted.cards.accepts(kind) for kind in node.cards)
            )
        )

    def seat(self, shape: Shape, allowed: KindTest | None = None) -> Seat | None:
        """Where one more member would go, if there is room. `passes` is the other half."""
        cpu, memory, storage = self.free
        if shape.cpu > max(cpu, 0) or shape.memory > max(memory, 0):
            return None
        if shape.storage > max(storage, 0) or shape.node_name not in ("", self.name):
            return None
        for key, amount in shape.counters:
            if self.booked_counters.get(key, 0) + amount > self.description.counters.get(key, 0):
                return None
        if shape.cards is None:
            return Seat(self.name)
        cards = self.cards.pick(shape.cards, allowed)
        kind = cards and self.cards.kinds[cards[0]]
        if not cards or not kind:
            return None
        return Seat(self.name, cards, kind.model, shape.cards.charge(kind))

    def book(self, shape: Shape, seat: Seat, sign: int) -> None:
        """A sign of -1 gives the room back."""
        self.free[0] -= sign * shape.cpu
        self.free[1] -= sign * shape.memory
        self.free[2] -= sign * shape.storage
        for key, amount in shape.counters:
            self.booked_counters[key] = self.booked_counters.get(key, 0) + sign * amount
        if shape.cards:
            self.cards.book(seat.cards, shape.cards, sign)


def _ours(node: Description) -> list[int]:
    return [total - used for total, used in zip(node.capacity, node.used_outside, strict=True)]
