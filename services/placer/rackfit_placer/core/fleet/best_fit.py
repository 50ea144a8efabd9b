"""Best fit, as in Kueue: the tightest domain that holds a gang, and within it the fewest parts.

It is arithmetic on how many members each node has room for, and asks no node anything. In the order
of ranks each domain is one run of nodes, so all the domains of a level are counted in one step.
"""

from collections.abc import Iterator

import numpy as np

from rackfit_placer.core.fleet.columns import Rows, Table
from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.model.request import Shape


def in_rank_order(fleet: Fleet, shape: Shape, rows: Rows) -> Rows:
    """The indexes that sort the rows by their domains, widest level first, and then by name."""
    numbers = fleet.domains.by(fleet.domains.ladder(shape).levels).numbers
    return np.lexsort((fleet.name_ranks()[rows], numbers[rows]))


class BestFit:
    def __init__(self, fleet: Fleet, shape: Shape, room: Table) -> None:
        """`room` has the members that each node could take, by its row."""
        self._domains, self._room, self._members = fleet.domains, room, shape.members
        self._levels, widest, narrowest = fleet.domains.ladder(shape)
        self.depths = range(narrowest, widest - 1, -1)
        self._widest = widest
        rows = room.nonzero()[0]
        self._rows = rows[in_rank_order(fleet, shape, rows)]

    def holding(self, depth: int) -> Iterator[Rows]:
        """The domains of that depth that hold the gang, tightest first: their nodes with room."""
        if not len(self._rows):
            return
        edges, totals = self._runs(self._rows, depth)
        holds = totals >= self._members
        if depth > self._widest:  # At the widest, the filter has seen to the label.
            numbers, is_named = self._domains.by(self._levels[:depth])
            holds &= is_named[numbers[self._rows[edges[:-1]]]]
        found = holds.nonzero()[0]
        for at in found[totals[found].argsort(kind="stable")]:
            yield self._rows[edges[at] : edges[at + 1]]

    def spread(self, domain: Rows, depth: int) -> list[tuple[int, int]]:
        """In the order of ranks: a node's row, and how many members go there."""
        taken = np.zeros_like(self._room)
        rows, wanted = domain, self._members
        # Whole children are filled, so only the last one chosen needs to be looked into.
        for below in range(depth + 1, len(self._levels) + 2):
            edges, totals = self._runs(rows, below)
            for at in (-totals).argsort(kind="stable"):
                if totals[at] >= wanted:
                    break
                filled = rows[edges[at] : edges[at + 1]]
                taken[filled], wanted, totals[at] = self._room[filled], wanted - totals[at], 0
            holds = (totals >= wanted).nonzero()[0]
            at = holds[totals[holds].argmin()]
            rows = rows[edges[at] : edges[at + 1]]
        taken[rows] = wanted
        used = domain[taken[domain] > 0]
        return list(zip(used.tolist(), taken[used].tolist(), strict=True))

    def _runs(self, rows: Rows, depth: int) -> tuple[Rows, Table]:
        """Where each domain begins and the last ends, and their room. Nodes are the last level."""
        numbers = rows
        if depth <= len(self._levels):
            numbers = self._domains.by(self._levels[:depth]).numbers[rows]
        edges = np.concatenate(([0], np.diff(numbers).nonzero()[0] + 1, [len(rows)]))
        return edges, np.add.reduceat(self._room[rows], edges[:-1])
