"""Nodes that no policy can tell apart, so that a search scores only one of each kind.

A tie goes to the first name, so that one stands for its twins. The number of kinds grows far more
slowly than the fleet does: all idle nodes of a model are one.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable
from operator import attrgetter
from typing import Final

import numpy as np

from rackfit_placer.core.columns import ROOMIEST_MEMORY, ROOMIEST_MILLI, Rows
from rackfit_placer.core.nodes import Node

_HIDDEN: Final = -1
_name_of: Final = attrgetter("name")


class Twins:
    def __init__(self) -> None:
        self._kind_of: dict[Node, Hashable] = {}
        self._by_kind: dict[Hashable, list[Node]] = {}  # In the order of their names.
        # By row: the most that one card has free, or _HIDDEN behind a twin. Narrow, to scan fast.
        self._offers = np.full(16, _HIDDEN, np.int16)

    def with_room_for(self, milli: int) -> Rows:
        """The first of each kind that has a card with so much free; for 0, of every kind."""
        return (self._offers >= milli).nonzero()[0]

    def note(self, node: Node, free_columns: tuple[int, ...]) -> None:
        self.forget(node)
        if node.row == len(self._offers):
            self._offers = np.pad(self._offers, (0, node.row // 4), constant_values=_HIDDEN)
        kind = self._kind_of[node] = node.make, free_columns, *sorted(node.cards.free_milli)
        twins = self._by_kind.setdefault(kind, [])
        insort(twins, node, key=_name_of)
        if twins[0] is node:
            # A few bytes of a card can be free when not a thousandth is.
            offer = free_columns[ROOMIEST_MILLI] or free_columns[ROOMIEST_MEMORY] > 0
            self._offers[node.row] = offer
            if len(twins) > 1:
                self._offers[twins[1].row] = _HIDDEN

    def forget(self, node: Node) -> None:
        if (kind := self._kind_of.pop(node, None)) is None:
            return
        twins = self._by_kind[kind]
        if twins[0] is not node:
            del twins[bisect_left(twins, node.name, key=_name_of)]
            return
        del twins[0]
        if twins:
            self._offers[twins[0].row] = self._offers[node.row]
        else:
            del self._by_kind[kind]
        self._offers[node.row] = _HIDDEN
