"""The cluster's nodes as the pool is told of them, with other schedulers' pods as foreign use."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import structlog

from rackfit.importers.kubernetes import cards, nodes, pods
from rackfit.importers.listing import Notes, Options, Pod
from rackfit.importers.nodes import set_aside
from rackfit.importers.trees import Tree
from rackfit.kube.plugins import Plugin, plugin_of
from rackfit_placer.core.checks import check_node
from rackfit_proto import Node, Task, keys, mig
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.scheduler_pb2 import Placement

T = TypeVar("T")

log = structlog.get_logger()


class _Listed(NamedTuple):
    node: bytes
    plugin: Plugin
    most_pods: int


class _Use(NamedTuple):
    """A `Pod` with no name, so that the many that are alike can share one."""

    task: bytes
    cards: tuple[int, ...]
    shares: tuple[tuple[str, int, int], ...]


class Fleet:
    """Nodes go by their names in the pool, which begin with the cluster's."""

    def __init__(self, cluster: str, report_s: int, *, shares_on_trust: bool) -> None:
        self._cluster, self.report_s, self._on_trust = cluster, report_s, shares_on_trust
        self.prefix = f"{cluster}/"
        self.changed: set[str] = set()
        self._listed: dict[str, _Listed] = {}
        self._faulty: set[str] = set()
        self._foreign: dict[str, tuple[str, _Use]] = {}  # By the pod's key.
        self._uses = defaultdict[str, Counter[_Use]](Counter)
        self._alike: dict[_Use, _Use] = {}
        self._members = Counter[str]()
        self._booked_cards = defaultdict[str, Counter[int]](Counter)

    def __contains__(self, name: str) -> bool:
        return name in self._listed

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def plugin(self, name: str) -> Plugin:
        return self._listed[name].plugin

    def take_node(self, key: str, item: Tree | None) -> None:
        name = self.prefix + key.removeprefix("/")
        before = self._listed.get(name)
        try:
            if item is None:
                self._listed.pop(name, None)
            else:
                self._listed[name] = self._read(name, item)
            self._faulty.discard(name)
        except InvalidInputError as error:
            if name not in self._faulty:
                log.warning("a node cannot be read, and takes no task", node=name, error=str(error))
                self.changed.update([name] if before else ())
            self._faulty.add(name)
        if self._listed.get(name) != before:
            self.changed.add(name)

    def take_foreign(self, key: str, item: Tree | None) -> None:
        before, now = self._foreign.pop(key, None), None
        try:
            pod = None if item is None else pods.read_pod(item, Notes())
        except InvalidInputError as error:
            log.warning("a pod cannot be read, and is not counted", pod=key, error=str(error))
            pod = None
        if pod and pod.task.nodeName and not pod.ended:
            name = self.prefix + pod.task.nodeName
            for field in "name", "user", "nodeName", "tolerations":
                pod.task.ClearField(field)
            use = _Use(pod.task.SerializeToString(), tuple(pod.cards), tuple(pod.shares))
            if len(self._alike) > 2 * len(self._foreign):
                self._alike.clear()
            now = self._foreign[key] = name, self._alike.setdefault(use, use)
        if now != before:
            for each, sign in (before, -1), (now, 1):
                if each:
                    _add(self._uses[each[0]], each[1], sign)
                    self.changed.update([each[0]] if each[0] in self._listed else ())

    def book(self, place: Placement, sign: int) -> None:
        """One of the pool's members. Only its cards, or a full node, change a description."""
        name = place.node
        was_full = self._is_full(name)
        _add(self._members, name, sign)
        for index in place.gpus:
            _add(self._booked_cards[name], index, sign)
        if name in self._listed and (place.gpus or self._is_full(name) != was_full):
            self.changed.add(name)

    def describe(self, name: str, *troubles: str) -> Node | None:
        """None for one that has gone. Any of `troubles` closes it."""
        if not (listed := self._listed.get(name)):
            return None
        node, booked = Node.FromString(listed.node), self._booked_cards.get(name, ())
        foreign = [
            Pod(Task.FromString(use.task), list(use.cards), list(use.shares), False)
            for use in self._uses.get(name, Counter()).elements()
        ]
        # Where the kubelet chooses the cards, indexes only count them. Those that are foreign or
        # have failed must then not be the ones that are booked, or they would count once for both.
        others = [index for index in range(len(node.gpu.info)) if index not in booked]
        pods.charge(node, listed.plugin.cards, foreign, others)
        set_aside(node, sum(index >= len(node.gpu.info) for index in booked), others)
        full = "it has as many pods as it takes" if self._is_full(name) else ""
        faulty = "its description cannot be read" if name in self._faulty else ""
        if reasons := list(filter(None, (*troubles, full, faulty))):
            node.unschedulable, node.annotations[keys.HEALTH] = True, "; ".join(reasons)
        return node

    def _is_full(self, name: str) -> bool:
        listed, uses = self._listed.get(name), self._uses.get(name)
        count = self._members[name] + (uses.total() if uses else 0)
        return bool(listed and 0 < listed.most_pods <= count)

    def _read(self, name: str, item: Tree) -> _Listed:
        node = nodes.read_node(item, Options(), Notes())
        plugin, why_withheld = plugin_of(node, item, cards.add_to(node, item, Notes()))
        if why_withheld:
            node.annotations[keys.GPU_UNHEALTHY_IDS] = ",".join(map(str, range(len(node.gpu.info))))
            node.annotations[keys.HEALTH] = why_withheld
            for key in list(filter(mig.profile_of, node.extendedResources)):
                del node.extendedResources[key]
        node.name, node.reportSeconds, node.needsImage = name, self.report_s, True
        node.labels["cluster"] = node.labels[keys.CLUSTER] = self._cluster
        node.wholeCardsOnly = not plugin.shares(on_trust=self._on_trust)
        # The kubelet would refuse a pod that ran on lent CPUs. The keys also change all the time.
        for key in keys.OVERSUBSCRIPTION, keys.LENT_CPU, keys.LENT_MEMORY:
            node.labels.pop(key, None)
        for key in node.annotations.keys() - {keys.GPU_UNHEALTHY_IDS, keys.HEALTH}:
            del node.annotations[key]
        check_node(node)
        most_pods = item["status"]["allocatable"]["pods"].amount()
        return _Listed(node.SerializeToString(deterministic=True), plugin, most_pods)


def _add(counts: Counter[T], key: T, amount: int) -> None:
    counts[key] += amount
    if not counts[key]:
        del counts[key]
