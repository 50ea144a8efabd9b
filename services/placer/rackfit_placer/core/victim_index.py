"""For each QoS, what evicting its tasks could free on each node. It only narrows the search."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Final

import numpy as np

from rackfit_placer.core.columns import Table
from rackfit_placer.core.fleet import Fleet
from rackfit_placer.core.tasks import Task
from rackfit_proto.scheduler_pb2 import STOPPING, SUSPENDED
from rackfit_proto.units import MILLI

# CPU, memory and cards: in all, and of the largest task. Then the newest start and the least size.
TOTAL, LARGEST, NEWEST, SMALLEST = slice(0, 3), slice(3, 6), 6, 7
LEAVING: Final = ""  # In place of a QoS: the tasks that cost nothing more to take room from.
_NOTHING: Final = (0, 0, 0, 0, 0, 0, 0, np.inf)


def size_of(task: Task, card_weight: int) -> int:
    """Times how long it has run, this is the work that its eviction loses."""
    cards = sum(seat.card_milli for seat in task.seats)
    return task.claim.shape.cpu * len(task.seats) + card_weight * cards or 1


class VictimIndex:
    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}
        self._stale: set[str] | None = None  # None: all of it, as it is until someone preempts.

    def note_change(self, node: str) -> None:
        if self._stale is not None:
            self._stale.add(node)

    def reset(self) -> None:
        self._stale = None

    def tables(
        self, fleet: Fleet, tasks_on: Mapping[str, Iterable[Task]], card_weight: int
    ) -> Mapping[str, Table]:
        if self._stale is None:
            self._tables, self._stale = {}, set(fleet.by_name)
        for name in self._stale:
            row = fleet.by_name[name].row
            rows = _rows(name, tasks_on.get(name, ()), card_weight)
            for qos in rows.keys() - self._tables.keys():
                self._tables[qos] = np.tile(np.array(_NOTHING)[:, None], len(fleet.nodes))
            for qos, table in self._tables.items():
                table[:, row] = rows.get(qos, _NOTHING)
        self._stale.clear()
        return self._tables


def _rows(node: str, tasks: Iterable[Task], card_weight: int) -> dict[str, tuple[int, ...]]:
    by_qos: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
    for task in tasks:
        shape, seats = task.claim.shape, [seat for seat in task.seats if seat.node == node]
        # What a share by memory counts as depends on the card's size, which may have changed.
        cards = sum(MILLI if shape.cards and shape.cards.memory else s.card_milli for s in seats)
        amounts = shape.cpu * len(seats), shape.memory * len(seats), cards
        entry = *amounts, task.since_ns, size_of(task, card_weight)
        if task.state in (STOPPING, SUSPENDED):
            by_qos[LEAVING].append(entry)
        if task.state != STOPPING:
            by_qos[task.claim.qos].append(entry)
    rows = {}
    for qos, entries in by_qos.items():
        *columns, starts, sizes = zip(*entries, strict=True)
        rows[qos] = *map(sum, columns), *map(max, columns), max(starts), min(sizes)
    return rows
