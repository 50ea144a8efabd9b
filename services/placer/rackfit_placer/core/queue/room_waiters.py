"""Offering new room to those who want it, in order, and only while it lasts.

Waking all that would fit costs a search for each, though the first usually takes the room.
"""

import heapq
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.filters import NodeFilter
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.queue.waiters import SortedWaiters, SortKey

_W = TypeVar("_W")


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


def _may_fit(size: Size, node: Node) -> bool:
    wanted, cpu, memory, cards, milli, card_memory = size
    if (cpu and cpu > node.free[0]) or (memory and memory > node.free[1]):
        return False
    if card_memory and all(free < card_memory for free in node.cards.free_memory):
        return False
    for free in node.cards.free_milli:
        cards -= free >= milli
    return cards <= 0 and wanted.passes(node.description)


def _rounded_down(amount: int) -> int:
    """To its first three bits."""
    dropped = max(amount.bit_length() - 3, 0)
    return amount >> dropped << dropped


class RoomFor(NamedTuple):
    """A node gains room, and suits the task. `size` spares asking most that it would not suit."""

    size: Size
    suits: Callable[[Node], bool]


class RoomWaiters(Generic[_W]):
    def __init__(self) -> None:
        self._waiters: SortedWaiters[Size, _W] = SortedWaiters()
        self._wanted: dict[_W, RoomFor] = {}
        self._nodes: dict[Node, None] = {}  # Those whose new room has not been offered to all.
        # For each size, the sort key from which it is yet to be offered. None: from the start.
        self._offers: list[tuple[SortKey, int, Size]] | None = []

    @property
    def is_offering(self) -> bool:
        """Meanwhile, a waiter that moves forward in the order could be missed."""
        return bool(self._offers)

    def set(self, waiter: _W, wanted: RoomFor | None, sort_key: SortKey | None) -> None:
        if wanted and sort_key:
            self._wanted[waiter] = wanted
            self._waiters.set(waiter, (wanted.size,), sort_key)
        elif self._wanted.pop(waiter, None):
            self._waiters.set(waiter, (), None)

    def room_gained(self, node: Node) -> None:
        if self._wanted:
            self._nodes[node], self._offers = None, None

    def start_again(self) -> None:
        """For when many waiters have moved."""
        if self._offers:
            self._offers = None

    def next_before(self, limit: SortKey | None) -> _W | None:
        """The first that has not had the offer and that a node suits, if it is ahead of `limit`."""
        by_size = self._waiters.lists
        if self._offers is None:
            sizes = enumerate(by_size.items())
            self._offers = [(each[0][0], n, size) for n, (size, each) in sizes if self._fits(size)]
            heapq.heapify(self._offers)
        offers = self._offers
        while offers and (limit is None or offers[0][0] < limit):
            start, number, size = heapq.heappop(offers)
            waiters = by_size.get(size)
            if not waiters or not self._fits(size):
                continue
            index = waiters.bisect_left((start,))  # type: ignore[arg-type]
            if index == len(waiters):
                continue
            sort_key, waiter = waiters[index]
            if sort_key > start:
                heapq.heappush(offers, (sort_key, number, size))
                continue
            heapq.heappush(offers, ((*sort_key[:4], sort_key[4] + 1), number, size))
            if any(map(self._wanted[waiter].suits, self._nodes)):
                return waiter
        if not offers:
            self._nodes.clear()
        return None

    def _fits(self, size: Size) -> bool:
        return any(_may_fit(size, node) for node in self._nodes)
