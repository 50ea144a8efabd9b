"""This host, described as a node."""

import copy
import math
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

import proclimits
import psutil

from rackfit.agent.cards import CardWatch
from rackfit.agent.health import HealthCheck, Verdict
from rackfit_placer.core.checks import check_node
from rackfit_proto import Node, keys
from rackfit_proto.bounds import MAX_REASON_BYTES
from rackfit_proto.scheduler_pb2 import Taint
from rackfit_proto.units import INT64_MAX, MILLI, quantity


class Host:
    def __init__(
        self,
        name: str,
        labels: Mapping[str, str],
        cpus: str | None,
        memory: str | None,
        report_s: int = 0,
        taints: Sequence[Taint] = (),
    ) -> None:
        self._node = Node(
            name=name,
            host=socket.gethostname(),
            labels=labels,
            reportSeconds=report_s,
            taints=taints,
        )
        offered = self._node.allocatableResource
        cores = quantity("--cpus", cpus) if cpus else _usable_cpus()
        offered.milliCPU = min(math.floor(cores * MILLI), INT64_MAX)
        offered.memory = math.floor(quantity("--memory", memory)) if memory else _usable_memory()
        check_node(self._node)
        self.cards = CardWatch()
        self.health: HealthCheck | None = None

    def describe(self, *troubles: str) -> Node:
        """As it was last seen. Any of `troubles` closes it. A task keeps a card that has one."""
        node, verdict = copy.deepcopy(self._node), self.health.verdict if self.health else Verdict()
        reasons = list(filter(None, (*troubles, verdict.node)))
        node.unschedulable = bool(reasons)
        withheld = []
        for index, card in enumerate(self.cards.cards):
            node.gpu.info.append(card.info)
            node.gpu.quantity.allocatable.string = str(index + 1)
            checked = None if card.listed_at is None else verdict.cards.get(card.listed_at)
            if trouble := card.trouble or checked:
                withheld.append(str(index))
                reasons.append(f"card {index}: {trouble}")
        if withheld:
            node.annotations[keys.GPU_UNHEALTHY_IDS] = ",".join(withheld)
        if reasons:
            node.annotations[keys.HEALTH] = "; ".join(reasons)[:MAX_REASON_BYTES]
        return node


def _usable_cpus() -> float:
    """Tasks inherit the agent's affinity and cgroup, so they can use no more than it can."""
    count = os.cpu_count() or 1
    with suppress(AttributeError):  # macOS has no affinity.
        count = len(os.sched_getaffinity(0))
    return min(count, proclimits.get_cpu_limit() or count)


def _usable_memory() -> int:
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else psutil.virtual_memory().total
