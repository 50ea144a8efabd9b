"""The numbers of every node, as a numpy table with one column for each quantity."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rackfit_placer.core.fleet.room import Room
from rackfit_placer.core.model.request import Shape
from rackfit_proto.bounds import MAX_MEMBERS
from rackfit_proto.units import MILLI

Table = NDArray[Any]  # [column, node]; int64, or Python integers.
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

# What bookings change comes first.
CPU, MEMORY, STORAGE, CARD_MILLI, LENT_CPU, LENT_MEMORY = range(6)
IDLE_CARDS, ROOMIEST_MILLI, ROOMIEST_MEMORY, FREE_SLICES = range(6, 10)
CAPACITY: Final = 10  # Added to one of the first four, it gives the node's total.
LARGEST_CARD, CARD_KINDS = range(14, 16)
WIDTH: Final = 16
# Scores multiply an amount by up to 1000.
LARGEST_INT64_AMOUNT: Final = 2**52


def all_columns(room: Room) -> tuple[int, ...]:
    node = room.node
    capacity = *node.description.capacity, node.cards.capacity_milli
    return *room.columns(), *capacity, node.cards.largest, node.cards.kind_count


def may_fit(table: Table, shape: Shape, rows: Rows, mask: Mask) -> Rows:
    """The `rows` within `mask` that may have room. Zones, counters and models are not seen."""
    needs = [(CPU, shape.cpu), (MEMORY, shape.memory), (STORAGE, shape.storage)]
    if cards := shape.cards:
        whole = cards.milli == MILLI
        needs += [
            (IDLE_CARDS, cards.cards) if whole else (ROOMIEST_MILLI, cards.milli),
            (ROOMIEST_MEMORY, cards.memory),
        ]
    elif shape.slices:
        needs.append((FREE_SLICES, shape.slices.cards))
    fits = mask[rows]
    for column, amount in needs:
        if amount:
            fits &= _room(table, shape, rows, column) >= amount
    return rows[fits]


def left_after(table: Table, rows: Rows, shape: Shape, column: int) -> Table:
    """The ordinary CPU or MEMORY that each row would have left."""
    ask: int | Table = shape.cpu if column == CPU else shape.memory
    if shape.filter.offline:
        ask = np.maximum(ask - table[column + LENT_CPU][rows], 0)
    left: Table = table[column][rows] - ask
    return left


def most_members(table: Table, shape: Shape, rows: Rows) -> Table:
    """For each of the rows that `may_fit` gave, a number that `Node.room_for` does not exceed."""
    most: Table = np.full(len(rows), 1 if shape.distinct_nodes else MAX_MEMBERS)
    needs = [(CPU, shape.cpu), (MEMORY, shape.memory), (STORAGE, shape.storage)]
    if cards := shape.cards:
        needs.append(
            (IDLE_CARDS, cards.cards) if cards.milli == MILLI else (CARD_MILLI, cards.milli)
        )
    elif shape.slices:
        needs.append((FREE_SLICES, shape.slices.cards))
    for column, amount in needs:
        if amount and len(rows):
            most = np.minimum(most, _room(table, shape, rows, column) // amount).astype(np.int64)
    return most


def _room(table: Table, shape: Shape, rows: Rows, column: int) -> Table:
    room: Table = table[column][rows]
    if shape.filter.offline and column <= MEMORY:
        room += table[column + LENT_CPU][rows]
    return room
