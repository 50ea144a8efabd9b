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
from rackfit_placer.core.quota.scopes import Scope

_W = TypeVar("_W")


class Size(NamedTuple):
    """No more than a shape needs, and rounded so that many shapes are ruled out together."""

    filter: NodeFilter
    cpu: int = 0
    memory: int = 0
    cards: int = 0
    milli: int = 0
    card_memory: int = 0
    within: Scope | None = None  # At its limit on nodes, so that only those it is on will do.

    @classmethod
    def of(cls, shape: Shape, within: Scope | None = None) -> "Size":
        amounts = (0, 0) if shape.filter.offline else (shape.cpu, shape.memory)
        need = shape.cards
        of_cards = (need.cards, need.milli, need.memory) if need else (0, 0, 0)
        cpu, memory, cards, milli, card_memory = map(_rounded_down, (*amounts, *of_cards))
        return cls(shape.filter, cpu, memory, cards, milli, card_memory, within)


def _has_sums(size: Size, node: Node) -> bool:
    _, cpu, memory, cards, milli, card_memory, _ = size
    if (cpu and cpu > node.free[0]) or (memory and memory > node.free[1]):
        return False
    if card_memory and all(free < card_memory for free in node.cards.free_memory):
        return False
    for free in node.cards.free_milli:
        cards -= free >= milli
    return cards <= 0


def _rounded_down(amount: int) -> int:
    """To its first three bits."""
    dropped = max(amount.bit_length() - 3, 0)
    return amount >> dropped << dropped


class RoomFor(NamedTuple):
    """A node gains room, and suits the task. `size` spares asking most that it would not suit."""

    size: Size
    suits: Callable[[Node], bool]


class _Offer:
    """New room on some nodes, on its way down the waiters of one size."""

    def __init__(self, size: Size) -> None:
        self.size, self.nodes = size, dict[Node, None]()
        self.start: SortKey | None = None  # Those before it have had their turn.


class RoomWaiters(Generic[_W]):
    def __init__(self) -> None:
        self._waiters: SortedWaiters[Size, _W] = SortedWaiters()
        self._wanted: dict[_W, RoomFor] = {}
        self._sizes: dict[Scope | None, dict[Size, None]] = {}  # Those wanted, by `within`.
        self._fresh: dict[Node, None] = {}  # Those whose new room is not on offer yet.
        self._offers: dict[Size, _Offer] = {}
        self._turns: list[tuple[SortKey, int, _Offer]] = []  # A heap, by where each has come to.
        self._count = 0

    @property
    def is_offering(self) -> bool:
        """Meanwhile, a waiter that moves forward in the order could be missed."""
        return bool(self._offers)

    @property
    def has_any_within_scopes(self) -> bool:
        """A node that joins their scope gives them room."""
        return len(self._sizes) > (None in self._sizes)

    def set(self, waiter: _W, wanted: RoomFor | None, sort_key: SortKey | None) -> None:
        before = self._wanted.pop(waiter, None)
        if wanted and sort_key:
            self._wanted[waiter] = wanted
            self._waiters.set(waiter, (wanted.size,), sort_key)
            self._sizes.setdefault(wanted.size.within, {})[wanted.size] = None
        elif before:
            self._waiters.set(waiter, (), None)
        if before and (size := before.size) not in self._waiters.lists:
            del self._sizes[size.within][size]
            if not self._sizes[size.within]:
                del self._sizes[size.within]

    def room_gained(self, node: Node) -> None:
        if self._wanted:
            self._fresh[node] = None

    def start_again(self) -> None:
        """For when many waiters have moved."""
        for offer in self._offers.values():
            self._fresh.update(offer.nodes)
        self._offers.clear()
        self._turns.clear()

    def next_before(self, limit: SortKey | None) -> _W | None:
        """The first that has not had the offer and that a node suits, if it is ahead of `limit`."""
        while self._fresh:
            self._offer(self._fresh.popitem()[0])
        turns = self._turns
        while turns and (limit is None or turns[0][0] < limit):
            start, _, offer = heapq.heappop(turns)
            if start != offer.start:  # It has begun again since.
                continue
            size, waiters = offer.size, self._waiters.lists.get(offer.size)
            nodes = [node for node in offer.nodes if _has_sums(size, node)]
            if not waiters or not nodes or waiters[-1][0] < start:
                del self._offers[size]
                offer.start = None
                continue
            sort_key, waiter = waiters[waiters.bisect_left((start,))]  # type: ignore[arg-type]
            if sort_key > start:
                self._go_on(offer, sort_key)
                continue
            self._go_on(offer, (*sort_key[:4], sort_key[4] + 1))
            if any(map(self._wanted[waiter].suits, nodes)):
                return waiter
        return None

    def _offer(self, node: Node) -> None:
        """Each size that may fit the node is offered from its first waiter on."""
        passes: dict[NodeFilter, bool] = {}
        for scope, sizes in self._sizes.items():
            if scope and node.name not in scope.nodes:
                continue
            for size in sizes:
                if not _has_sums(size, node):
                    continue
                if (passed := passes.get(size.filter)) is None:
                    passed = passes[size.filter] = size.filter.passes(node.description)
                if passed:
                    offer = self._offers.get(size) or self._offers.setdefault(size, _Offer(size))
                    offer.nodes[node] = None
                    self._go_on(offer, self._waiters.lists[size][0][0])

    def _go_on(self, offer: _Offer, start: SortKey) -> None:
        if start != offer.start:
            offer.start, self._count = start, self._count + 1
            heapq.heappush(self._turns, (start, self._count, offer))
