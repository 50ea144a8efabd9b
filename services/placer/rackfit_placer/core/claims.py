"""What a task asks for, checked, and without all that does not affect where it goes."""

from functools import lru_cache
from typing import Final, NamedTuple

from rackfit_placer.core import keys, numa, validation
from rackfit_placer.core.card_requests import card_need
from rackfit_placer.core.cards import CardFilter, CardNeed
from rackfit_proto import qos
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.scheduler_pb2 import Task

_CACHED_BYTES: Final = 1024


class NodeFilter(NamedTuple):
    """The conditions that only a node's new description can change."""

    selectors: frozenset[str] = frozenset()
    labels: tuple[tuple[str, str], ...] = ()
    same_label: str = ""
    tolerates_unschedulable: bool = False
    offline: bool = False
    cards: CardFilter | None = None

    @property
    def sees_only_make(self) -> bool:
        """Whether nodes of one `Node.make` pass it alike. With a new condition, they do not."""
        tolerant, offline, cards = self.tolerates_unschedulable, self.offline, self.cards
        return self == NodeFilter(tolerates_unschedulable=tolerant, offline=offline, cards=cards)


class Shape(NamedTuple):
    """Tasks of one shape fit in the same places. The amounts are for each member."""

    cpu: int
    memory: int
    storage: int
    counters: tuple[tuple[str, int], ...]
    cards: CardNeed | None
    node_name: str
    filter: NodeFilter
    members: int
    distinct_nodes: bool
    topology: str  # One of numa.POLICIES.


class Claim(NamedTuple):
    """Tasks of one claim meet the same limits too, so one verdict holds for them all."""

    shape: Shape
    qos: str  # In lower case.
    user: str
    time_limit_s: int


def claim_of(task: Task) -> Claim:
    validation.check_length("task.qos", task.qos, qos.MAX_NAME_BYTES)
    validation.check_length("task.user", task.user, qos.MAX_NAME_BYTES)
    # Most tasks are of a few shapes, so each is checked once and its one copy is shared.
    nameless = Task()
    nameless.CopyFrom(task)
    nameless.name = nameless.user = nameless.qos = ""
    nameless.timeLimitSeconds = 0
    nameless.ClearField("command")
    body = nameless.SerializeToString()
    shape = _known_shape(body) if len(body) <= _CACHED_BYTES else _shape(task)
    return Claim(shape, task.qos.lower() or qos.NORMAL, task.user, task.timeLimitSeconds)


@lru_cache(maxsize=4096)
def _known_shape(body: bytes) -> Shape:
    return _shape(Task.FromString(body))


def _shape(task: Task) -> Shape:
    members = task.members or 1
    if members > validation.MAX_MEMBERS:
        raise InvalidInputError(f"members is {members}; the limit is {validation.MAX_MEMBERS}.")
    validation.check_maps(
        extendedResources=task.extendedResources,
        annotations=task.annotations,
        matchLabels=task.matchLabels,
        nodeSelectors=task.nodeSelectors,
    )
    counters, gpu_keys = validation.extended_resources(task.extendedResources)
    annotations = dict(task.annotations) if task.annotations else {}
    cards = None
    if gpu_keys or annotations or task.HasField("gpu"):
        cards = card_need(task.gpu, gpu_keys, annotations)
    topology = annotations.get(keys.TOPOLOGY_POLICY) or numa.NONE
    if topology not in numa.POLICIES:
        raise InvalidInputError(
            f"annotations[{keys.TOPOLOGY_POLICY!r}] is {quoted(topology)}; "
            f"choose from {', '.join(numa.POLICIES)}."
        )
    if cards and cards.cards * members > validation.MAX_TASK_CARDS:
        raise InvalidInputError(
            f"gpu.count times members is {cards.cards * members}; "
            f"the limit is {validation.MAX_TASK_CARDS}."
        )
    node_filter = NodeFilter(
        frozenset(task.nodeSelectors),
        tuple(sorted(task.matchLabels.items())) if task.matchLabels else (),
        task.sameLabel,
        task.toleratesUnschedulable,
        annotations.get(keys.QOS_LEVEL) in keys.OFFLINE_LEVELS,
        cards.filter if cards else None,
    )
    cpu, memory, storage = validation.amounts("requestedResource", task.requestedResource)
    return Shape(
        cpu,
        memory,
        storage,
        tuple(counters.items()),
        cards,
        task.nodeName,
        node_filter,
        members,
        task.distinctNodes,
        topology,
    )
