"""How many cards a fleet has of each kind, and of each amount of free space."""

from collections import Counter
from collections.abc import Iterable, Mapping

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.cards import CardKind
from rackfit_placer.core.model.slices import Layout


class Census:
    def __init__(self) -> None:
        self.kinds: Counter[CardKind] = Counter()
        self.slice_kinds: Counter[CardKind] = Counter()
        self.edition = 0  # It changes with either.
        self.stale: set[Node] = set()  # Their free cards are counted when somebody asks.
        self._free: Counter[tuple[str, int]] = Counter()
        self._counted: dict[Node, list[tuple[str, int]]] = {}

    def count_kinds(self, cards: Iterable[CardKind | None], sign: int) -> None:
        self.edition += 1
        for kind, count in Counter(filter(None, cards)).items():
            self.kinds[kind] += sign * count
            if not self.kinds[kind]:
                del self.kinds[kind]

    def count_slices(self, layout: Layout, sign: int) -> None:
        for kind, count in layout.values():
            self.edition += 1
            self.slice_kinds[kind] += sign * count
            if not self.slice_kinds[kind]:
                del self.slice_kinds[kind]

    def free_cards(self) -> Mapping[tuple[str, int], int]:
        """By model and free thousandths."""
        for node in self.stale:
            self._uncount(node)
            cards = zip(node.cards.kinds, node.cards.free_milli, strict=True)
            counted = self._counted[node] = [(k.model, free) for k, free in cards if free and k]
            self._free.update(counted)
        self.stale.clear()
        self._free = +self._free
        return self._free

    def remove(self, node: Node) -> None:
        self.count_kinds(node.description.cards, -1)
        self.count_slices(node.description.slices, -1)
        self.stale.discard(node)
        self._uncount(node)

    def _uncount(self, node: Node) -> None:
        for card in self._counted.pop(node, ()):
            self._free[card] -= 1
