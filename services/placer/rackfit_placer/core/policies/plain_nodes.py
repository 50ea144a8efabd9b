"""The commonest inline request, pipego's, answered from the nodes' numbers alone.

Describing a node in full costs fifty times as much as reading it. Whatever is unusual or wrong is
left to the full way, which a test compares this with.
"""

from collections.abc import Sequence

import numpy as np

from rackfit_placer.core.fleet import columns
from rackfit_placer.core.fleet.columns import CAPACITY, Table
from rackfit_placer.core.model.filters import Selectors
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.policies.allocation import Allocation
from rackfit_proto.bounds import MAX_MAP_ENTRIES, MAX_NODE_NAME_BYTES
from rackfit_proto.inline_pb2 import MergedSpec
from rackfit_proto.scheduler_pb2 import Node, Spec


def read_amounts(nodes: Sequence[Node]) -> tuple[Table, Table]:
    """Each node's capacity and use, as [resource, node]: int64, unless a score could overflow."""
    numbers: list[int] = []
    for node in nodes:
        total, used = node.allocatableResource, node.requestedResource
        numbers += total.milliCPU, total.memory, total.storage
        numbers += used.milliCPU, used.memory, used.storage
    table = np.array(numbers, np.int64).reshape(-1, 6).T
    if table.min() < 0 or table.max() > columns.LARGEST_INT64_AMOUNT:
        table = table.astype(object)
    return table[:3], table[3:]


def placements_among(spec: Spec, shape: Shape, policy: Allocation) -> list[Placement] | None:
    """Empty if no node fits. None if this way cannot tell."""
    wanted = shape.filter
    if shape.gpu or shape.counters or shape.closeness or shape.members > 1:
        return None
    if wanted.offline or not all(isinstance(each, Selectors) for each in wanted.conditions):
        return None
    # One node with all that any has: the parser's merging spares a look at each.
    merged = MergedSpec.FromString(spec.SerializeToString()).nodes
    if merged.HasField("gpu") or merged.extendedResources or merged.numa or merged.taints:
        return None
    if merged.needsImage or max(len(merged.labels), len(merged.annotations)) > MAX_MAP_ENTRIES:
        return None
    nodes = list(spec.nodes)
    names = [node.name for node in nodes]
    longest = max(map(len, names if "".join(names).isascii() else map(str.encode, names)))
    if longest > MAX_NODE_NAME_BYTES or len({*names, ""}) <= len(names):
        return None
    capacity, used = read_amounts(nodes)
    if capacity.dtype == object:
        return None
    table = np.zeros((CAPACITY + 3, len(nodes)), np.int64)
    table[:3], table[CAPACITY:] = np.maximum(capacity - used, 0), capacity
    passing = np.ones(len(nodes), np.bool_)
    if merged.unschedulable and not wanted.tolerates_unschedulable:
        passing &= [not node.unschedulable for node in nodes]
    if selectors := frozenset(spec.task.nodeSelectors):
        passing &= [node.label in selectors for node in nodes]
    if shape.node_name:
        passing &= [name == shape.node_name for name in names]
    rows = columns.may_fit(table, shape, passing.nonzero()[0], passing)
    if not len(rows):
        return []
    scores = policy.scores_in(table, rows, shape)
    return [Placement(min(names[row] for row in rows[scores == scores.max()].tolist()))]
