"""For each QoS, what evicting its tasks could free on each node.

It is an estimate that errs towards hope. It rules nodes out and puts the rest in order, and a trial
on the node has the last word.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence, Set
from functools import cache, partial
from typing import Final

import numpy as np

from rackfit_placer.core.fleet.columns import Table
from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.scheduler_pb2 import STOPPING, SUSPENDED
from rackfit_proto.units import MILLI

# Each slice is CPU, memory and cards: of all tasks, of those not exempt, and of the largest task.
TOTAL, EVICTABLE, LARGEST = slice(0, 3), slice(3, 6), slice(7, 10)
TOUCHED = 6  # How many cards the tasks are on: no more than so many can become idle.
NEWEST, SMALLEST = 10, 11  # The latest start and the least size, which bound the work lost.
# These stand in place of a QoS's name, which cannot be empty or have a comma.
LEAVING: Final = ""  # The tasks that are stopping or suspended already.
RESERVED: Final = ","  # The preemptors that will come.
BORROWED: Final = ",borrowed at "  # With a priority: the tasks that might be reclaimed.
NO_TASKS: Final = np.array([0] * SMALLEST + [np.inf])[:, None]
_NO_ROW: Final = NO_TASKS[:, 0]


def size_of(task: Task, card_weight: int) -> int:
    """Multiplied by how long the task has run, this is the work that its eviction loses."""
    cards = sum(placement.card_milli for placement in task.placements)
    return task.request.shape.cpu * len(task.placements) + card_weight * cards or 1


def most_freed(shape: Shape, placements: Sequence[Placement]) -> tuple[int, int, int]:
    """A share by memory counts as a whole card, since the card's size may have changed.

    So does a slice, since its card may have been made whole again.
    """
    need, count, cards = shape.cards, len(placements), 0
    whole = need.memory > 0 if need else shape.slices is not None
    for each in placements:
        cards += MILLI * len(each.cards) if whole else each.card_milli
    return shape.cpu * count, shape.memory * count, cards


Row = tuple[int, ...]
# Tasks that either all borrow or none does, and their priority.
Borrowers = tuple[Hashable, int]


class VictimIndex:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._tables: dict[str, Table] = {}
        self._stale: set[Node] | None = None  # None: all nodes, as it is until someone preempts.
        # An account turns borrower on all its nodes at once, so their rows are kept in parts.
        self._parts: dict[Node, dict[Borrowers, Row]] = {}
        self._borrowed: dict[str, Table] = {}

    def note_change(self, node: Node) -> None:
        if self._stale is not None:
            self._stale.add(node)

    def reset(self) -> None:
        self._stale = None

    def tables(
        self,
        card_weight: int,
        is_exempt: Callable[[Task], bool],
        group_of: Callable[[Task], Borrowers | None],
        borrowing: Container[Hashable],
        turned: Set[Node],
    ) -> Mapping[str, Table]:
        """`turned` has the nodes of the groups that have entered or left `borrowing`."""
        if self._stale is None:
            self._tables, self._borrowed, self._parts = {}, {}, {}
            self._stale = set(self._fleet.nodes)
        size = cache(partial(size_of, card_weight=card_weight))
        for node in self._stale:
            rows, self._parts[node] = _rows(node, size, is_exempt, group_of)
            self._write(self._tables, node, rows)
        for node in self._stale | turned:
            by_priority = defaultdict(list)
            for (group, priority), row in self._parts[node].items():
                if group in borrowing:
                    by_priority[f"{BORROWED}{priority}"].append(row)
            self._write(self._borrowed, node, {k: _merged(each) for k, each in by_priority.items()})
        self._stale.clear()
        return self._tables | self._borrowed

    def _write(self, tables: dict[str, Table], node: Node, rows: Mapping[str, Row]) -> None:
        for name in rows.keys() - tables.keys():
            tables[name] = np.tile(NO_TASKS, len(self._fleet.nodes))
        for name, table in tables.items():
            table[:, node.row] = rows.get(name) or _NO_ROW


def _rows(
    node: Node,
    size: Callable[[Task], int],
    is_exempt: Callable[[Task], bool],
    group_of: Callable[[Task], Borrowers | None],
) -> tuple[dict[str, Row], dict[Borrowers, Row]]:
    by_qos: defaultdict[str, list[Row]] = defaultdict(list)
    by_group: defaultdict[Borrowers, list[Row]] = defaultdict(list)
    for task, placements in node.tasks.items():
        amounts = most_freed(task.request.shape, placements)
        evictable = (0, 0, 0) if is_exempt(task) else amounts
        touched = sum(len(each.cards) for each in placements)
        row = *amounts, *evictable, touched, *amounts, task.since_ns, size(task)
        if task.state in (STOPPING, SUSPENDED):
            by_qos[LEAVING].append(row)
        if task.state != STOPPING:
            by_qos[task.request.qos].append(row)
            if group := group_of(task):
                by_group[group].append(row)
    reservations = node.reservations.values()
    # A victim that is yet to be suspended will free CPUs that no other row counts.
    if all(v.state == STOPPING for each in reservations for v in each.victims if v in node.tasks):
        for each in reservations:
            shape, count = each.task.request.shape, len(each.by_node[node.name])
            own = count * (not shape.filter.offline)
            cards = shape.cards.cards * shape.cards.milli * count if shape.cards else 0
            amounts = shape.cpu * own, shape.memory * own, cards
            by_qos[RESERVED].append((*amounts, 0, 0, 0, 0, *amounts, 0, 0))
    return (
        {qos: _merged(rows) for qos, rows in by_qos.items()},
        {group: _merged(rows) for group, rows in by_group.items()},
    )


def _merged(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    columns = list(zip(*rows, strict=True))
    maxima = map(max, columns[LARGEST.start : SMALLEST])
    return *map(sum, columns[: LARGEST.start]), *maxima, min(columns[SMALLEST])
