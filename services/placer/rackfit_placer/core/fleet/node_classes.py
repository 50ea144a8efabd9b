"""Classes of nodes that no policy can tell apart, so that a search scores one node of each.

A tie goes to the first name, so the first node of a class stands for the rest. There are far fewer
classes than nodes: all idle nodes of one make are one class.
"""

from array import array
from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import Final

import numpy as np

from rackfit_placer.core.fleet.columns import Rows
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.room import Room
from rackfit_proto.units import MILLI

_HIDDEN: Final = -1
_MILLI_A_SHELF: Final = 50


def _shelf_of(offer: int) -> int:
    return offer and 1 + offer // _MILLI_A_SHELF


class _Class:
    __slots__ = ("first", "key", "members", "offer")

    def __init__(self, key: Hashable, room: Room) -> None:
        self.key, self.first = key, room
        self.members: list[tuple[str, Room]] = []  # In the order of their names.
        # A few bytes of a card can be free when not a thousandth is.
        self.offer = room.roomiest_milli or min(room.roomiest_memory, 1)


class NodeClasses:
    def __init__(self) -> None:
        self._class_of: dict[Node, _Class] = {}
        self._by_key: dict[Hashable, _Class] = {}
        # By row: the most that one card has free, or _HIDDEN if it is not first in its class.
        self._offers = array("h")
        # The same without numpy, whose least call costs as much as looking at a hundred classes.
        self._shelves: list[dict[_Class, None]] = [{} for _ in range(_shelf_of(MILLI) + 1)]

    def with_room_for(self, milli: int) -> Rows:
        """The first node of each class that has a card with so much free. For 0, of every class."""
        return (np.frombuffer(self._offers, np.int16) >= milli).nonzero()[0]

    def count_near(self, milli: int) -> int:
        return sum([len(shelf) for shelf in self._shelves[_shelf_of(milli) :]])

    def rooms_near(self, milli: int, passing: bytes) -> list[Room]:
        """Of `with_room_for`, and of a few with a little less. `passing` is a mask."""
        return [
            equals.first
            for shelf in self._shelves[_shelf_of(milli) :]
            for equals in shelf
            if passing[equals.first.node.row]
        ]

    def note(self, room: Room) -> None:
        node = room.node
        key = node.make, room.columns(), tuple(sorted(node.cards.free_milli))
        equals = self._by_key.get(key)
        if equals and equals is self._class_of.get(node):
            return
        self.forget(node)
        if node.row == len(self._offers):
            self._offers.append(_HIDDEN)
        if not equals:
            equals = self._by_key[key] = _Class(key, room)
            self._shelves[_shelf_of(equals.offer)][equals] = None
        self._class_of[node], members = equals, equals.members
        insort(members, (node.name, room))
        if members[0][1] is room:
            equals.first, self._offers[node.row] = room, equals.offer
            if len(members) > 1:
                self._offers[members[1][1].node.row] = _HIDDEN

    def forget(self, node: Node) -> None:
        if (equals := self._class_of.pop(node, None)) is None:
            return
        members = equals.members
        if equals.first.node is not node:
            del members[bisect_left(members, (node.name,))]
            return
        del members[0]
        if members:
            equals.first = members[0][1]
            self._offers[equals.first.node.row] = equals.offer
        else:
            del self._by_key[equals.key], self._shelves[_shelf_of(equals.offer)][equals]
        self._offers[node.row] = _HIDDEN
