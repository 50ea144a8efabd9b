"""kube-scheduler's NodeResourcesFit: the mean percentage that is left, or used, once placed."""

import numpy as np

from rackfit_placer.core.fleet.columns import (
    CAPACITY,
    CARD_MILLI,
    CPU,
    LARGEST_CARD,
    MEMORY,
    Rows,
    Table,
    left_after,
)
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.room import Room
from rackfit_placer.core.model.request import Shape
from rackfit_proto.units import MILLI


class Allocation(Policy):
    def __init__(self, *, most: bool) -> None:
        self._most = most

    def scores(self, fleet: Fleet, rows: Rows, shape: Shape) -> Table:
        return self.scores_in(fleet.table, rows, shape)

    def scores_in(self, table: Table, rows: Rows, shape: Shape) -> Table:
        lefts = {column: left_after(table, rows, shape, column) for column in (CPU, MEMORY)}
        if cards := shape.cards:
            ask: int | Table = cards.cards * cards.milli
            if cards.memory:
                ask = -(-MILLI * cards.memory // table[LARGEST_CARD][rows])
            # A share by memory is rounded up, so it can seem to need more than there is.
            lefts[CARD_MILLI] = np.maximum(table[CARD_MILLI][rows] - ask, 0)
        total: Table | int = 0
        counted: Table | int = 0
        for column, left in lefts.items():
            capacity = table[column + CAPACITY][rows]
            # A resource that the node lacks adds nothing, and is not counted.
            total = total + (capacity - left if self._most else left) * 100 // np.maximum(
                capacity, 1
            )
            counted = counted + (capacity > 0)
        return np.asarray(total // np.maximum(counted, 1))


def fullness(room: Room, cpu: int, memory: int) -> int:
    """What `most-allocated` scores one node, for a task with no cards that is not offline."""
    all_cpu, all_memory, _ = room.capacity
    of_cpu = (all_cpu - room.cpu + cpu) * 100 // max(all_cpu, 1)
    of_memory = (all_memory - room.memory + memory) * 100 // max(all_memory, 1)
    return (of_cpu + of_memory) // (2 if all_cpu and all_memory else 1)
