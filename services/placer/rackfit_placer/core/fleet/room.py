"""What is free on one node, summed up in the few numbers that rule most nodes out."""

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.request import Shape
from rackfit_proto.units import MILLI


class Room:
    """It stays as it is. A node that is booked on gets a new one.

    It repeats what a policy needs of the node, since a search looks at hundreds of rooms, and to
    follow each to its node costs more than the arithmetic.
    """

    __slots__ = (
        "capacity",
        "card_milli",
        "cpu",
        "free_milli",
        "idle_cards",
        "lent_cpu",
        "lent_memory",
        "memory",
        "model",
        "node",
        "priced",
        "roomiest_memory",
        "roomiest_milli",
        "row",
        "slices",
        "storage",
        "value",
        "worth",
    )

    def __init__(self, node: Node) -> None:
        self.node, self.row, self.capacity = node, node.row, node.description.capacity
        self.model = node.cards.model if node.cards.kind_count < 2 else None  # None: they differ.
        cpu, memory, storage = node.free
        self.cpu = cpu if cpu > 0 else 0
        self.memory = memory if memory > 0 else 0
        self.storage = storage if storage > 0 else 0
        self.lent_cpu, self.lent_memory = node.lendable()
        milli = sorted(node.cards.free_milli)
        self.free_milli = tuple(milli[milli.count(0) :])  # Of the cards that have any, least first.
        self.card_milli: int = sum(milli)
        self.idle_cards = milli.count(MILLI)
        self.roomiest_milli = milli[-1] if milli else 0
        self.roomiest_memory = max(node.cards.free_memory) if milli else 0
        self.slices = sum(count for _, _, count in node.slices.free()) if node.slices else 0
        # For the policy: what it has made of this room, and at which prices.
        self.value = self.worth = 0
        self.priced: object = None

    def columns(self) -> tuple[int, ...]:
        """In the order of the fleet's table."""
        return (
            self.cpu,
            self.memory,
            self.storage,
            self.card_milli,
            self.lent_cpu,
            self.lent_memory,
            self.idle_cards,
            self.roomiest_milli,
            self.roomiest_memory,
            self.slices,
        )


def that_may_fit(rooms: list[Room], shape: Shape) -> list[Room]:
    """`columns.may_fit`, for a few nodes."""
    cpu, memory, storage, need = shape.cpu, shape.memory, shape.storage, shape.cards
    lent = 1 if shape.filter.offline else 0
    idle = need.cards if need and need.milli == MILLI else 0
    milli, card_memory = (need.milli, need.memory) if need else (0, 0)
    slices = shape.slices.cards if shape.slices else 0
    return [
        room
        for room in rooms
        if room.cpu + lent * room.lent_cpu >= cpu
        and room.memory + lent * room.lent_memory >= memory
        and room.storage >= storage
        and room.idle_cards >= idle
        and room.roomiest_milli >= milli
        and room.roomiest_memory >= card_memory
        and room.slices >= slices
    ]
