"""How many cards a fleet has of each kind, and of each amount of free space."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Final

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.cards import CardFilter, CardKind
from rackfit_placer.core.model.slices import Layout

_CACHED_FILTERS: Final = 1024


class Census:
    def __init__(self) -> None:
        self.kinds: Counter[CardKind] = Counter()
        self.slice_kinds: Counter[CardKind] = Counter()
        self.edition = 0  # It changes with either.
        self._accepted: dict[CardFilter, list[CardKind]] = {}
        self.stale: set[Node] = set()  # Their free cards are counted when somebody asks.
        self._free: dict[tuple[str, int], int] = {}
        self._counted: dict[Node, list[tuple[str, int]]] = {}

    def accepted_by(self, wanted: CardFilter) -> list[CardKind]:
        kinds = self._accepted.get(wanted)
        if kinds is None:
            if len(self._accepted) == _CACHED_FILTERS:
                self._accepted.clear()
            present = self.slice_kinds if wanted.profile else self.kinds
            kinds = self._accepted[wanted] = [kind for kind in present if wanted.accepts(kind)]
        return kinds

    def count_kinds(self, cards: Iterable[CardKind | None], sign: int) -> None:
        self.edition += 1
        self._accepted.clear()
        for kind, count in Counter(filter(None, cards)).items():
            self.kinds[kind] += sign * count
            if not self.kinds[kind]:
                del self.kinds[kind]

    def count_slices(self, layout: Layout, sign: int) -> None:
        for kind, count in layout.values():
            self.edition += 1
            self._accepted.clear()
            self.slice_kinds[kind] += sign * count
            if not self.slice_kinds[kind]:
                del self.slice_kinds[kind]

    def free_cards(self) -> Mapping[tuple[str, int], int]:
        """By model and free thousandths."""
        for node in self.stale:
            self._uncount(node)
            cards = zip(node.cards.kinds, node.cards.free_milli, strict=True)
            counted = self._counted[node] = [(k.model, free) for k, free in cards if free and k]
            for card in counted:
                self._free[card] = self._free.get(card, 0) + 1
        self.stale.clear()
        return self._free

    def remove(self, node: Node) -> None:
        self.count_kinds(node.description.cards, -1)
        self.count_slices(node.description.slices, -1)
        self.stale.discard(node)
        self._uncount(node)

    def _uncount(self, node: Node) -> None:
        for card in self._counted.pop(node, ()):
            self._free[card] -= 1
            if not self._free[card]:
                del self._free[card]
