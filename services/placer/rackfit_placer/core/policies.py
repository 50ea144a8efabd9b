"""How the nodes that fit a task are scored."""

from collections.abc import Callable
from functools import partial
from typing import Final

import numpy as np

from rackfit_placer.core import pipego
from rackfit_placer.core.claims import Shape
from rackfit_placer.core.columns import (
    CAPACITY,
    CARD_MILLI,
    CPU,
    LARGEST_CARD,
    MEMORY,
    Rows,
    Table,
)
from rackfit_placer.core.fleet import Policy
from rackfit_proto.events_pb2 import PipegoPlugins
from rackfit_proto.units import MILLI

PIPEGO: Final = "pipego"


def _allocation(table: Table, rows: Rows, shape: Shape, *, most: bool) -> Table:
    """kube-scheduler's NodeResourcesFit: the mean percentage left, or used, once placed."""
    asks: list[tuple[int, int | Table]] = [(CPU, shape.cpu), (MEMORY, shape.memory)]
    if shape.cards and shape.cards.memory:
        asks.append((CARD_MILLI, -(-MILLI * shape.cards.memory // table[LARGEST_CARD][rows])))
    elif shape.cards:
        asks.append((CARD_MILLI, shape.cards.cards * shape.cards.milli))
    total: Table | int = 0
    counted: Table | int = 0
    for column, ask in asks:
        capacity = table[column + CAPACITY][rows]
        left = table[column][rows] - ask
        if column == CARD_MILLI:
            left = np.maximum(left, 0)  # A share by memory is rounded up.
        # A resource that the node lacks adds nothing, and is not counted.
        total = total + (capacity - left if most else left) * 100 // np.maximum(capacity, 1)
        counted = counted + (capacity > 0)
    return np.asarray(total // np.maximum(counted, 1))


POLICIES: Final[dict[str, Callable[[PipegoPlugins], Policy]]] = {
    "least-allocated": lambda _: partial(_allocation, most=False),
    "most-allocated": lambda _: partial(_allocation, most=True),
    PIPEGO: lambda plugins: partial(pipego.score_rows, plugins),
}
