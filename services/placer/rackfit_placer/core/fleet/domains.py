"""The domains of a fleet: sets of nodes that agree on some labels, such as block and rack."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from rackfit_placer.core.fleet.columns import Mask, Rows
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.model.topology import Ladder, Levels
from rackfit_proto import keys

_CACHED_LEVELS: Final = 64


class Partition(NamedTuple):
    """Domains are numbered in the order of their names, widest level first."""

    numbers: Rows  # By a node's row.
    is_named: Mask  # By a domain's number: whether its own value is not empty.


class Domains:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.levels: Levels = ()
        self.nodes_in_clusters = 0
        self._nodes = nodes
        self._partitions: dict[Levels, Partition] = {}

    def forget(self) -> None:
        """For when a node has come or gone, or its labels have changed."""
        self._partitions.clear()

    def ladder(self, shape: Shape) -> Ladder:
        """`sameLabel` and the cluster are levels above all others, which no member may leave."""
        ladder = shape.closeness.ladder(self.levels) if shape.closeness else Ladder((), 0, 0)
        cluster = keys.CLUSTER if self.nodes_in_clusters and shape.members > 1 else ""
        for level in filter(None, (shape.same_label, cluster)):
            ladder = Ladder((level, *ladder.levels), ladder.widest + 1, ladder.narrowest + 1)
        return ladder

    def confining(self, shape: Shape) -> Rows:
        """A number for each node. All members must be on nodes that have the same one."""
        levels, widest, _ = self.ladder(shape)
        return self.by(levels[:widest]).numbers

    def by(self, levels: Levels) -> Partition:
        if levels not in self._partitions:
            partition = self._partition(levels)
            if len(self._partitions) == _CACHED_LEVELS:
                self._partitions.clear()
            self._partitions[levels] = partition
        return self._partitions[levels]

    def _partition(self, levels: Levels) -> Partition:
        if not levels:
            return Partition(np.zeros(len(self._nodes), np.intp), np.ones(1, np.bool_))
        values = (node.description.labels.get(levels[-1], "") for node in self._nodes)
        names = list(zip(self.by(levels[:-1]).numbers.tolist(), values, strict=True))
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        return Partition(
            np.array([numbers[name] for name in names], np.intp),
            np.array([bool(value) for _, value in numbers], np.bool_),
        )
