"""A set of nodes, and the search for the best of them."""

from collections.abc import Collection, Iterable, Iterator
from typing import Final

import numpy as np

from rackfit_placer.core import columns
from rackfit_placer.core.cards import CardFilter, CardKind, CardNeed, CardOrder
from rackfit_placer.core.census import Census
from rackfit_placer.core.claims import NodeFilter, Shape
from rackfit_placer.core.columns import Mask, Rows, Table
from rackfit_placer.core.inventory import Description
from rackfit_placer.core.nodes import Node, Seat
from rackfit_placer.core.twins import Twins

_CACHED_FILTERS: Final = 256


class Policy:
    """Chooses among the nodes that fit. This one leaves it to the ties: first name, lowest card."""

    def scores(self, fleet: "Fleet", rows: Rows, shape: Shape) -> Table:
        """The highest wins."""
        return np.zeros(len(rows), np.int64)

    def card_order(self, need: CardNeed) -> CardOrder | None:
        return None


class Fleet:
    def __init__(self, descriptions: Iterable[Description] = ()) -> None:
        self.by_name: dict[str, Node] = {}
        self.nodes: list[Node] = []  # By row.
        self.census = Census()
        self.card_kinds = self.census.kinds
        self.changed_rows: set[int] = set()  # For a policy that keeps columns of its own.
        self._table: Table = np.zeros((columns.WIDTH, 16), np.int64)
        self._passing: dict[NodeFilter, Mask] = {}
        self._name_ranks: Rows | None = None
        self._twins = Twins()
        for description in descriptions:
            self.put(description)

    @property
    def table(self) -> Table:
        return self._table[:, : len(self.nodes)]

    def put(self, description: Description) -> Node:
        node = self.by_name.get(description.name)
        if not node or node.description.cards != description.cards:
            self.census.count_kinds(description.cards, 1)
            self.census.count_kinds(node.description.cards if node else (), -1)
        if node:
            node.redescribe(description)
        else:
            node = self.by_name[description.name] = Node(description, len(self.nodes))
            self.nodes.append(node)
            self._name_ranks = None
            if node.row == self._table.shape[1]:
                self._table = np.hstack([self._table, self._table])
                self._passing.clear()
        self._write_row(node)
        return node

    def remove(self, name: str) -> None:
        gone, last = self.by_name.pop(name), self.nodes.pop()
        self._name_ranks = None
        self.census.remove(gone)
        self._twins.forget(gone)
        self._twins.forget(last)
        self.changed_rows.discard(last.row)
        if last is not gone:
            last.row = gone.row
            self.nodes[last.row] = last
            self._write_row(last)

    def book(self, shape: Shape, seat: Seat, sign: int = 1) -> Node:
        node = self.by_name[seat.node]
        node.book(shape, seat, sign)
        self.sync(node)
        return node

    def sync(self, node: Node) -> None:
        """After booking on the node itself."""
        free = self._table[: columns.CAPACITY, node.row] = columns.free_columns(node)
        self._note_change(node, free)

    def only(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.nodes), np.bool_)
        mask[[self.by_name[name].row for name in names if name in self.by_name]] = True
        return mask

    def passing(self, shape: Shape) -> Mask:
        """The nodes that pass the shape's filters, however full. Not the caller's to change."""
        mask = self._passing_filter(shape.filter)
        return mask & self.only([shape.node_name]) if shape.node_name else mask

    def having(self, kinds: Collection[CardKind]) -> Mask:
        """At least the open nodes with a card of one of these kinds."""
        if not kinds:
            return self.only(())
        cards = CardFilter(any_of=frozenset(kinds))
        return self._passing_filter(NodeFilter(tolerates_unschedulable=True, cards=cards))

    def _passing_filter(self, wanted: NodeFilter) -> Mask:
        mask = self._passing.pop(wanted, None)
        if mask is None:
            mask = np.zeros(self._table.shape[1], np.bool_)
            mask[: len(self.nodes)] = [node.passes(wanted) for node in self.nodes]
            if len(self._passing) == _CACHED_FILTERS:
                del self._passing[next(iter(self._passing))]
        self._passing[wanted] = mask  # The least recently used comes first.
        return mask[: len(self.nodes)]

    def ranked(self, shape: Shape, policy: Policy, mask: Mask) -> Iterator[Node]:
        """The nodes of `mask` that may have room, best first. `Node.seat` has the last word."""
        rows = columns.may_fit(self._table, shape, mask.nonzero()[0], mask)
        if len(rows) < 2:
            yield from (self.nodes[row] for row in rows)
            return
        order = self._order(shape, policy, rows)
        yield self.nodes[rows[order.argmin()]]
        # The first is nearly always taken, so the rest are sorted only when asked for.
        yield from (self.nodes[row] for row in rows[order.argsort()[1:]])

    def first_ranked(self, shape: Shape, policy: Policy, passing: Mask) -> Node | None:
        """The first of `ranked`, for a shape that tells no twins apart by labels or by name."""
        rows = self._twins.with_room_for((shape.cards.milli or 1) if shape.cards else 0)
        rows = columns.may_fit(self._table, shape, rows, passing)
        if len(rows) < 2:
            return self.nodes[rows[0]] if len(rows) else None
        node: Node = self.nodes[rows[self._order(shape, policy, rows).argmin()]]
        return node

    def _order(self, shape: Shape, policy: Policy, rows: Rows) -> Table:
        order: Table = self.name_ranks()[rows] - policy.scores(self, rows, shape) * len(self.nodes)
        return order

    def name_ranks(self) -> Rows:
        if self._name_ranks is None:
            self._name_ranks = np.argsort([self.by_name[name].row for name in sorted(self.by_name)])
        return self._name_ranks

    def _write_row(self, node: Node) -> None:
        values = columns.all_columns(node)
        if max(values) > columns.LARGEST_INT64_AMOUNT:
            # Slower, but nothing can wrap.
            self._table = self._table.astype(object, copy=False)
        self._table[:, node.row] = values
        self._note_change(node, values[: columns.CAPACITY])
        for wanted, mask in self._passing.items():
            mask[node.row] = node.passes(wanted)

    def _note_change(self, node: Node, free_columns: tuple[int, ...]) -> None:
        self.changed_rows.add(node.row)
        self.census.stale.add(node)
        self._twins.note(node, free_columns)
