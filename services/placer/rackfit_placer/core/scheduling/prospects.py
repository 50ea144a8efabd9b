"""Where evictions might make room for a task, as far as the victim index can tell."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import numpy as np

from rackfit_placer.core.fleet import columns, counting
from rackfit_placer.core.fleet.columns import Mask, Table
from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.victim_index import (
    EVICTABLE,
    LARGEST,
    LEAVING,
    NEWEST,
    NO_TASKS,
    RESERVED,
    SMALLEST,
    TOTAL,
    TOUCHED,
)
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.bounds import MAX_MEMBERS
from rackfit_proto.units import MILLI

NODES_COMPARED: Final = 8
_SLACK: Final = 1 + 1e-9  # The index is in floating point, and must err towards hope.


class Prospects:
    def __init__(
        self,
        fleet: Fleet,
        task: Task,
        shape: Shape,
        tables: Mapping[str, Table],
        names: list[str],
        now_ns: int,
    ) -> None:
        """`names` are the tables of the tasks that may be evicted."""
        self._fleet, self._shape, self._now_ns = fleet, shape, now_ns
        nothing = np.broadcast_to(NO_TASKS, (len(NO_TASKS), len(fleet.nodes)))
        merged, *others = [tables[name] for name in names if name in tables] or [nothing]
        merged = merged.copy() if others else merged
        for table in others:
            merged[EVICTABLE] += table[EVICTABLE]
            merged[TOUCHED] += table[TOUCHED]
            maxima = slice(LARGEST.start, SMALLEST)
            np.maximum(merged[maxima], table[maxima], out=merged[maxima])
            np.minimum(merged[SMALLEST], table[SMALLEST], out=merged[SMALLEST])
        self._victims, self._leaving = merged, tables.get(LEAVING)
        # Where the task has a reservation, some of what is reserved is its own.
        self._reserved = None if task.reservation else tables.get(RESERVED)

    def groups(self, allowances: Sequence[Allowance]) -> Iterator[tuple[int, Mask]]:
        """Each group of nodes that might hold the task, with its number, the emptiest first."""
        fleet, shape = self._fleet, self._shape
        mask = fleet.passing(shape)
        if shape.members == 1:
            yield 0, mask
            return
        free = self._free()
        room = self._members(self._attainable(free))
        for each in shape, counting.unlimited(fleet, shape, allowances).shape:
            counted = counting.in_groups_with_room(
                fleet, each, allowances, room * fleet.passing(each), mask
            )
            mask = mask & counted
        groups = fleet.domains.confining(shape)
        emptiness = np.bincount(groups, self._members(free) * mask)
        for number in sorted(set(groups[mask].tolist()), key=lambda n: (-emptiness[n], n)):
            yield number, mask & (groups == number)

    def nodes(self, mask: Mask) -> Iterator[tuple[Node, float, float]]:
        """The nodes that might take a member, by the fewest victims and least work they need."""
        victims, free, asks = self._victims, self._free(), _asks(self._shape)
        is_leaving = np.zeros(len(mask), np.bool_)
        if self._leaving is not None:
            is_leaving = np.isfinite(self._leaving[SMALLEST])
        possible = ((asks <= self._attainable(free)) | (asks == 0)).all(axis=0)
        if cards := self._shape.cards:
            # Free slivers of many cards add up to no card, unless a victim leaves one of them.
            table, touched = self._fleet.table, victims[TOUCHED]
            if self._leaving is not None:
                touched = touched + self._leaving[TOUCHED]
            if cards.milli == MILLI:
                possible &= table[columns.IDLE_CARDS] + touched >= cards.cards
            else:
                roomy = table[columns.ROOMIEST_MILLI] >= cards.milli
                possible &= (touched > 0) | roomy & (table[columns.ROOMIEST_MEMORY] >= cards.memory)
        rows = (mask & possible & (is_leaving | np.isfinite(victims[SMALLEST]))).nonzero()[0]
        fewest = np.ceil((asks - free) / np.maximum(victims[LARGEST], 1)).max(axis=0)[rows]
        fewest = np.maximum(fewest, ~is_leaving[rows])
        smallest = np.nan_to_num(victims[SMALLEST][rows], posinf=0)
        work = fewest * (self._now_ns - victims[NEWEST][rows]) * smallest
        ranks = self._fleet.name_ranks()[rows]
        # The first few are nearly always enough, and picking them costs less than a sort.
        left = np.ones(len(rows), np.bool_)
        for _ in range(min(NODES_COMPARED, len(rows))):
            level = left & (fewest == fewest[left].min())
            tied = (level & (work == work[level].min())).nonzero()[0]
            at = tied[ranks[tied].argmin()]
            left[at] = False
            yield self._fleet.nodes[rows[at]], fewest[at], work[at] * _SLACK
        for at in np.lexsort((ranks, work, fewest))[NODES_COMPARED:]:
            yield self._fleet.nodes[rows[at]], fewest[at], work[at] * _SLACK

    def _free(self) -> Table:
        """The CPU, memory and cards that cost no further eviction."""
        table = self._fleet.table
        free: Table = table[[columns.CPU, columns.MEMORY, columns.CARD_MILLI]].astype(float)
        if self._shape.filter.offline:
            free[:2] += table[[columns.LENT_CPU, columns.LENT_MEMORY]].astype(float)
        if self._leaving is not None:
            free += self._leaving[TOTAL]
        return free * _SLACK

    def _attainable(self, free: Table) -> Table:
        most: Table = free + self._victims[EVICTABLE] * _SLACK
        return most if self._reserved is None else most - self._reserved[TOTAL]

    def _members(self, amounts: Table) -> Table:
        asks, most = _asks(self._shape), 1 if self._shape.distinct_nodes else MAX_MEMBERS
        times = np.floor(amounts / np.maximum(asks, 1)).min(axis=0, where=asks > 0, initial=most)
        members: Table = np.maximum(times, 0).astype(np.int64)
        return members


def _asks(shape: Shape) -> Table:
    cards = shape.cards.cards * shape.cards.milli if shape.cards else 0
    return np.array((shape.cpu, shape.memory, cards), float)[:, None]
