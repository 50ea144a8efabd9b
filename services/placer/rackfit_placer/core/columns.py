"""The numbers of every node, as a numpy table with one column for each quantity."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rackfit_placer.core.claims import Shape
from rackfit_placer.core.nodes import Node
from rackfit_proto.units import MILLI

Table = NDArray[Any]  # [column, node]; int64, or Python integers.
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

# The first four are what is free, and the same plus CAPACITY is the node's total.
CPU, MEMORY, STORAGE, CARD_MILLI = range(4)
CAPACITY: Final = 4
IDLE_CARDS, ROOMIEST_MILLI, ROOMIEST_MEMORY, LARGEST_CARD = range(8, 12)
WIDTH: Final = 12
# Scores multiply an amount by up to 1000.
LARGEST_INT64_AMOUNT: Final = 2**52


def free_columns(node: Node) -> tuple[int, ...]:
    cpu, memory, storage = node.free
    return max(cpu, 0), max(memory, 0), max(storage, 0), sum(node.cards.free_milli)


def card_columns(node: Node) -> tuple[int, ...]:
    cards = node.cards
    return (
        cards.free_milli.count(MILLI),
        max(cards.free_milli, default=0),
        max(cards.free_memory, default=0),
    )


def all_columns(node: Node) -> tuple[int, ...]:
    capacity = *node.description.capacity, node.cards.capacity_milli
    largest_card = max((kind.memory for kind in node.cards.kinds if kind), default=0)
    return *free_columns(node), *capacity, *card_columns(node), largest_card


def may_fit(table: Table, shape: Shape, mask: Mask) -> Rows:
    """Every row of `mask` with room. On a node with mixed cards it can be too hopeful."""
    needs = [(CPU, shape.cpu), (MEMORY, shape.memory), (STORAGE, shape.storage)]
    if cards := shape.cards:
        whole = cards.milli == MILLI
        needs += [
            (IDLE_CARDS, cards.cards) if whole else (ROOMIEST_MILLI, cards.milli),
            (ROOMIEST_MEMORY, cards.memory),
        ]
    for column, amount in needs:
        if amount:
            mask = mask & (table[column] >= amount)
    return mask.nonzero()[0]
