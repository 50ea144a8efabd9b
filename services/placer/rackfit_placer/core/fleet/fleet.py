"""A set of nodes, with the indexes that find the best of them quickly."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Final

import numpy as np

from rackfit_placer.core.fleet import columns
from rackfit_placer.core.fleet.census import Census
from rackfit_placer.core.fleet.columns import Mask, Rows, Table
from rackfit_placer.core.fleet.domains import Domains
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.node_classes import NodeClasses
from rackfit_placer.core.fleet.room import Room, that_may_fit
from rackfit_placer.core.model.cards import CardFilter, CardKind, CardNeed, CardOrder
from rackfit_placer.core.model.description import Description
from rackfit_placer.core.model.filters import ANY_OPEN_NODE, NodeFilter
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.tasks.task import Task
from rackfit_proto import keys

_CACHED_FILTERS: Final = 256


class Policy:
    """Chooses among the nodes that fit. This one leaves it to the ties: first name, lowest card."""

    def scores(self, fleet: "Fleet", rows: Rows, shape: Shape) -> Table:
        """The highest wins."""
        return np.zeros(len(rows), np.int64)

    def card_order(self, need: CardNeed) -> CardOrder | None:
        return None

    def compares_singly(self, fleet: "Fleet", shape: Shape, count: int) -> bool:
        """Whether `best_of` so many nodes is quicker than `scores`, with its calls of numpy."""
        return False

    def best_of(self, rooms: list[Room], shape: Shape) -> Room | None:
        """The one that `scores` would put first."""
        raise NotImplementedError


class Fleet:
    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.nodes: list[Node] = []  # By row.
        self.domains = Domains(self.nodes)
        self.census = Census()
        self.card_kinds = self.census.kinds
        self.changed_rows: set[int] = set()  # For a policy that keeps columns of its own.
        self.taint_effects = Counter[str]()  # How many of the nodes' taints have each.
        self.steps = 0  # The work that searches have done, by which each bounds itself.
        self.evicted: set[tuple[Task, Node]] = set()  # By the trials that are under way.
        self.counted_room: dict[Shape, tuple[Table, Mask]] = {}  # Until the next booking.
        self._table: Table = np.zeros((columns.WIDTH, 16), np.int64)
        self._rooms: list[Room] = []  # By row.
        self._stale: set[Node] = set()  # Booked on since their rooms were last read,
        self._unwritten: set[Node] = set()  # and since the table was.
        self._has_huge_amounts = False
        self._passing: dict[NodeFilter, Mask] = {}
        self._name_ranks: Rows | None = None
        self._classes = NodeClasses()

    @property
    def table(self) -> Table:
        self._refresh()
        return self._table[:, : len(self.nodes)]

    def room_of(self, node: Node) -> Room:
        self._refresh_rooms()
        return self._rooms[node.row]

    def free_cards(self) -> Mapping[tuple[str, int], int]:
        self._refresh_rooms()
        return self.census.free_cards()

    def put(self, description: Description) -> Node:
        node = self.by_name.get(description.name)
        if not node or node.description.cards != description.cards:
            self.census.count_kinds(description.cards, 1)
            self.census.count_kinds(node.description.cards if node else (), -1)
        if not node or node.description.slices != description.slices:
            self.census.count_slices(description.slices, 1)
            self.census.count_slices(node.description.slices if node else {}, -1)
        if not node or node.description.labels != description.labels:
            self.domains.forget()
        self._count_traits(description, 1)
        if node:
            self._count_traits(node.description, -1)
            node.redescribe(description)
        else:
            node = self.by_name[description.name] = Node(description, len(self.nodes))
            self.nodes.append(node)
            self._rooms.append(Room(node))
            self._name_ranks = None
            if node.row == self._table.shape[1]:
                self._table = np.hstack([self._table, self._table])
                self._passing.clear()
        self._write_row(node)
        return node

    def remove(self, name: str) -> Node:
        gone, last = self.by_name.pop(name), self.nodes.pop()
        self._name_ranks = None
        self.domains.forget()
        self.counted_room.clear()
        self._count_traits(gone.description, -1)
        self._rooms.pop()
        self._stale.discard(gone)
        self._unwritten.discard(gone)
        self.census.remove(gone)
        self._classes.forget(gone)
        self._classes.forget(last)
        self.changed_rows.discard(last.row)
        if last is not gone:
            last.row = gone.row
            self.nodes[last.row] = last
            self._write_row(last)
        return gone

    def book(
        self,
        node: Node,
        shape: Shape,
        placements: Sequence[Placement],
        sign: int,
        only_cpu: bool = False,
    ) -> None:
        """A sign of -1 gives the room back. Only `Bookings` and `Trial` call this."""
        for placement in placements:
            if only_cpu:
                node.book_cpu(shape, placement, sign)
            else:
                node.book(shape, placement, sign)
        self._stale.add(node)
        if self.counted_room:
            self.counted_room.clear()

    def only(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.nodes), np.bool_)
        mask[[self.by_name[name].row for name in names if name in self.by_name]] = True
        return mask

    def passing(self, shape: Shape) -> Mask:
        """The nodes that pass the shape's filters, however full. The caller must not change it."""
        mask = self._passing_filter(shape.filter)
        return mask & self.only([shape.node_name]) if shape.node_name else mask

    def any_may_fit(self, shape: Shape, names: Iterable[str]) -> bool:
        self._refresh_rooms()
        rooms = [self._rooms[node.row] for name in names if (node := self.by_name.get(name))]
        return bool(that_may_fit(rooms, shape))

    def passes(self, shape: Shape, node: Node) -> bool:
        return shape.node_name in ("", node.name) and shape.filter.passes(node.description)

    def having(self, kinds: Collection[CardKind]) -> Mask:
        """At least the open nodes with a card of one of these kinds, which have one profile."""
        if not kinds:
            return self.only(())
        cards = CardFilter(any_of=frozenset(kinds), profile=next(iter(kinds)).profile)
        return self._passing_filter(ANY_OPEN_NODE._replace(cards=cards))

    def usable_kinds(self, need: CardNeed) -> list[CardKind]:
        """The caller must not change it."""
        return self.census.accepted_by(need.filter)

    def rows_with_room(self, shape: Shape, mask: Mask) -> Rows:
        self._refresh()
        return columns.may_fit(self._table, shape, mask.nonzero()[0], mask)

    def ranked(self, shape: Shape, policy: Policy, mask: Mask) -> Iterator[Node]:
        """The nodes of `mask` that may have room, best first. Each node has the last word."""
        rows = self.rows_with_room(shape, mask)
        if len(rows) < 2:
            yield from map(self.nodes.__getitem__, rows)
            return
        order = self.order(shape, policy, rows)
        yield self.nodes[rows.item(order.argmin())]
        # The first is nearly always taken, so the rest are sorted only when asked for.
        yield from map(self.nodes.__getitem__, rows[order.argsort()[1:]])

    def first_ranked(self, shape: Shape, policy: Policy, passing: Mask) -> Node | None:
        """The first of `ranked`, where `passing` has either all nodes of a class or none."""
        self._refresh_rooms()
        classes, milli = self._classes, (shape.cards.milli or 1) if shape.cards else 0
        singly = policy.compares_singly(self, shape, classes.count_near(milli))
        if singly and not self._has_huge_amounts:
            rooms = that_may_fit(classes.rooms_near(milli, passing.tobytes()), shape)
            best = policy.best_of(rooms, shape)
            return best.node if best else None
        self._refresh()
        rows = columns.may_fit(self._table, shape, classes.with_room_for(milli), passing)
        if len(rows) < 2:
            return self.nodes[rows.item()] if len(rows) else None
        return self.nodes[rows.item(self.order(shape, policy, rows).argmin())]

    def order(self, shape: Shape, policy: Policy, rows: Rows) -> Table:
        """A different number for each row. The best node has the least."""
        order: Table = self.name_ranks()[rows] - policy.scores(self, rows, shape) * len(self.nodes)
        return order

    def name_ranks(self) -> Rows:
        if self._name_ranks is None:
            self._name_ranks = np.argsort([self.by_name[name].row for name in sorted(self.by_name)])
        return self._name_ranks

    def _count_traits(self, description: Description, sign: int) -> None:
        self.domains.nodes_in_clusters += sign * (keys.CLUSTER in description.labels)
        for taint in description.taints:
            self.taint_effects[taint.effect] += sign

    def _passing_filter(self, wanted: NodeFilter) -> Mask:
        is_full = len(self._passing) == _CACHED_FILTERS
        mask = self._passing.pop(wanted, None) if is_full else self._passing.get(wanted)
        if mask is None:
            mask = np.zeros(self._table.shape[1], np.bool_)
            mask[: len(self.nodes)] = [wanted.passes(node.description) for node in self.nodes]
            if is_full:
                del self._passing[next(iter(self._passing))]
            self._passing[wanted] = mask
        elif is_full:
            self._passing[wanted] = mask  # The least recently used comes first.
        return mask[: len(self.nodes)]

    def _refresh_rooms(self) -> None:
        while self._stale:
            node = self._stale.pop()
            self._index(node)
            self._unwritten.add(node)

    def _refresh(self) -> None:
        self._refresh_rooms()
        while self._unwritten:
            row = self._unwritten.pop().row
            self._table[: columns.CAPACITY, row] = self._rooms[row].columns()

    def _write_row(self, node: Node) -> None:
        values = columns.all_columns(self._index(node))
        if max(values) > columns.LARGEST_INT64_AMOUNT:
            # Slower, but nothing can wrap.
            self._table, self._has_huge_amounts = self._table.astype(object, copy=False), True
        self._table[:, node.row] = values
        self.counted_room.clear()
        for wanted, mask in self._passing.items():
            mask[node.row] = wanted.passes(node.description)

    def _index(self, node: Node) -> Room:
        room = self._rooms[node.row] = Room(node)
        self.changed_rows.add(node.row)
        self.census.stale.add(node)
        self._classes.note(room)
        return room
