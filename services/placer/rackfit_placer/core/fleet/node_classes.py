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
    __slots__ = ("key", "members", "offer")

    def __init__(self, key: Hashable, room: Room) -> None:
        self.key = key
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
        self._shelves: list[dict[Room, None]] = [{} for _ in range(_shelf_of(MILLI) + 1)]

    def with_room_for(self, milli: int) -> Rows:
        """The first node of each class that has a card with so much free. For 0, of every class."""
        return (np.frombuffer(self._offers, np.int16) >= milli).nonzero()[0]

    def count_near(self, milli: int) -> int:
        return sum([len(shelf) for shelf in self._shelves[_shelf_of(milli) :]])

    def rooms_near(self, milli: int, passing: bytes) -> list[Room]:
        """Of `with_room_for`, and of a few with a little less. `passing` is a mask."""
        return [
            room
            for shelf in self._shelves[_shelf_of(milli) :]
            for room in shelf
            if passing[room.row]
        ]

    def note(self, room: Room) -> None:
        node = room.node
        key = node.make, room.columns(), len(node.cards.kinds), room.free_milli
        equals = self._by_key.get(key)
        if equals and equals is self._class_of.get(node):
            return
        self.forget(node)
        if node.row == len(self._offers):
            self._offers.append(_HIDDEN)
        if not equals:
            equals = self._by_key[key] = _Class(key, room)
        self._class_of[node], members = equals, equals.members
        insort(members, (node.name, room))
        if members[0][1] is room:
            self._show(room, equals.offer)
            if len(members) > 1:
                self._hide(members[1][1])

    def forget(self, node: Node) -> None:
        if (equals := self._class_of.pop(node, None)) is None:
            return
        members = equals.members
        if members[0][1].node is not node:
            del members[bisect_left(members, (node.name,))]
            return
        self._hide(members.pop(0)[1])
        if members:
            self._show(members[0][1], equals.offer)
        else:
            del self._by_key[equals.key]

    def _show(self, room: Room, offer: int) -> None:
        self._offers[room.row], self._shelves[_shelf_of(offer)][room] = offer, None

    def _hide(self, room: Room) -> None:
        del self._shelves[_shelf_of(self._offers[room.row])][room]
        self._offers[room.row] = _HIDDEN
