"""Those that wait for room, kept so that new room wakes them in order, and only while it lasts.

Waking all that would fit costs a search for each, though the first usually takes the room.
"""

import heapq
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from sortedcontainers import SortedList

from rackfit_placer.core.claims import NodeFilter, Shape
from rackfit_placer.core.nodes import Node

W = TypeVar("W")
Place = tuple[int, int, int]


class Size(NamedTuple):
    """No more than a shape needs, and rounded so that many shapes are ruled out together."""

    filter: NodeFilter
    cpu: int = 0
    memory: int = 0
    cards: int = 0
    milli: int = 0
    card_memory: int = 0

    @classmethod
    def of(cls, shape: Shape) -> "Size":
        amounts = (0, 0) if shape.filter.offline else (shape.cpu, shape.memory)
        need = shape.cards
        of_cards = (need.cards, need.milli, need.memory) if need else ()
        return cls(shape.filter, *map(_rounded_down, (*amounts, *of_cards)))

    def may_fit(self, node: Node) -> bool:
        wanted, cpu, memory, cards, milli, card_memory = self
        if (cpu and cpu > node.free[0]) or (memory and memory > node.free[1]):
            return False
        if card_memory and card_memory > max(node.cards.free_memory, default=0):
            return False
        free = node.cards.free_milli
        enough = not cards or (len(free) >= cards and sorted(free)[-cards] >= milli)
        return enough and node.passes(wanted)


def _rounded_down(amount: int) -> int:
    """To its first three bits."""
    dropped = max(amount.bit_length() - 3, 0)
    return amount >> dropped << dropped


class Want(NamedTuple):
    size: Size
    suits: Callable[[Node], bool]


class RoomWaiters(Generic[W]):
    def __init__(self) -> None:
        self._by_size: dict[Size, SortedList[tuple[Place, W]]] = {}
        self._wants: dict[W, tuple[Want, Place]] = {}
        self._nodes: dict[Node, None] = {}  # Those whose new room has not been offered to all.
        # For each size, the place from which it is yet to be offered. None: from the start.
        self._offers: list[tuple[Place, int, Size]] | None = []

    @property
    def offering(self) -> bool:
        """While it is, a waiter that changes its place can be passed over."""
        return bool(self._offers)

    def set(self, waiter: W, want: Want | None, place: Place | None) -> None:
        old = self._wants.pop(waiter, None)
        if want and place:
            self._wants[waiter] = want, place
            if old and (old[0].size, old[1]) == (want.size, place):
                return
        if old:
            self._by_size[old[0].size].remove((old[1], waiter))
        if want and place:
            if want.size not in self._by_size:
                self._by_size[want.size] = SortedList()
            self._by_size[want.size].add((place, waiter))
        if old and not self._by_size[old[0].size]:
            del self._by_size[old[0].size]

    def room_gained(self, node: Node) -> None:
        if self._wants:
            self._nodes[node], self._offers = None, None

    def next_before(self, limit: Place | None) -> W | None:
        """The first that has not had the offer and that a node suits, if it is ahead of `limit`."""
        if self._offers is None:
            sizes = enumerate(self._by_size.items())
            self._offers = [(each[0][0], n, size) for n, (size, each) in sizes if self._fits(size)]
            heapq.heapify(self._offers)
        offers = self._offers
        while offers and (limit is None or offers[0][0] < limit):
            start, number, size = heapq.heappop(offers)
            waiters = self._by_size.get(size)
            if not waiters or not self._fits(size):
                continue
            index = waiters.bisect_left((start,))  # type: ignore[arg-type]
            if index == len(waiters):
                continue
            place, waiter = waiters[index]
            if place > start:
                heapq.heappush(offers, (place, number, size))
                continue
            heapq.heappush(offers, ((*place[:2], place[2] + 1), number, size))
            if any(map(self._wants[waiter][0].suits, self._nodes)):
                return waiter
        if not offers:
            self._nodes.clear()
        return None

    def _fits(self, size: Size) -> bool:
        return any(map(size.may_fit, self._nodes))
