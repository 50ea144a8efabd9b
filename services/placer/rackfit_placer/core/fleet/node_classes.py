"""Classes of nodes that no policy can tell apart, so that a search scores one node of each.

A tie goes to the first name, so the first node of a class stands for the rest. There are far fewer
classes than nodes: all idle nodes of one make are one class.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import Final

import numpy as np

from rackfit_placer.core.fleet.columns import Rows
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.room import Room

_HIDDEN: Final = -1


class _Class:
    __slots__ = ("key", "members", "offer")

    def __init__(self, key: Hashable, room: Room) -> None:
        self.key = key
        self.members: list[tuple[str, Node]] = []  # In the order of their names.
        # A few bytes of a card can be free when not a thousandth is.
        self.offer = room.roomiest_milli or min(room.roomiest_memory, 1)


class NodeClasses:
    def __init__(self) -> None:
        self._class_of: dict[Node, _Class] = {}
        self._by_key: dict[Hashable, _Class] = {}
        # By row: the most that one card has free, or _HIDDEN if it is not first in its class.
        self._offers = np.full(16, _HIDDEN, np.int16)

    def with_room_for(self, milli: int) -> Rows:
        """The first node of each class that has a card with so much free. For 0, of every class."""
        return (self._offers >= milli).nonzero()[0]

    def note(self, room: Room) -> None:
        node = room.node
        key = node.make, room.columns(), tuple(sorted(node.cards.free_milli))
        equals = self._by_key.get(key)
        if equals and equals is self._class_of.get(node):
            return
        self.forget(node)
        if node.row >= len(self._offers):
            more = node.row * 5 // 4 - len(self._offers)
            self._offers = np.pad(self._offers, (0, more), constant_values=_HIDDEN)
        if not equals:
            equals = self._by_key[key] = _Class(key, room)
        self._class_of[node], members = equals, equals.members
        insort(members, (node.name, node))
        if members[0][1] is node:
            self._offers[node.row] = equals.offer
            if len(members) > 1:
                self._offers[members[1][1].row] = _HIDDEN

    def forget(self, node: Node) -> None:
        if (equals := self._class_of.pop(node, None)) is None:
            return
        members = equals.members
        if members[0][1] is not node:
            del members[bisect_left(members, (node.name,))]
            return
        del members[0]
        if members:
            self._offers[members[0][1].row] = equals.offer
        else:
            del self._by_key[equals.key]
        self._offers[node.row] = _HIDDEN
