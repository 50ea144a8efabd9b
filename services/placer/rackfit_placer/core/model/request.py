"""What a task asks for, checked, and without all that does not affect where it goes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Final, NamedTuple

from rackfit_placer.core.model import validation
from rackfit_placer.core.model.card_requests import card_need, slice_need
from rackfit_placer.core.model.cards import CardKind, CardNeed
from rackfit_placer.core.model.copies import one_copy
from rackfit_placer.core.model.filters import Condition, NodeFilter, conditions_of
from rackfit_placer.core.model.launch import LAUNCH_FIELDS
from rackfit_placer.core.model.taints import EVERY_TAINT, read_tolerations
from rackfit_placer.core.model.topology import Closeness, read_closeness
from rackfit_proto import keys, mig, qos
from rackfit_proto.bounds import MAX_MEMBERS, MAX_TASK_CARDS, MAX_TASK_SLICES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.scheduler_pb2 import Task
from rackfit_proto.units import MILLI

NUMA_POLICIES: Final = ("none", "best-effort", "restricted", "single-numa-node")
ANY_ZONES, BEST_EFFORT, RESTRICTED, SINGLE_ZONE = NUMA_POLICIES
_CACHED_BYTES: Final = 1024
_NOT_OF_A_SHAPE: Final = (
    *LAUNCH_FIELDS,
    *("after", "array", "notBefore", "reservation", "timeLimitSeconds", "neverBorrow", "nice"),
    *("retries", "retryDelaySeconds"),
)


class Shape(NamedTuple):
    """Tasks of one shape fit in the same places. The amounts are for each member."""

    cpu: int
    memory: int
    storage: int
    counters: tuple[tuple[str, int], ...]
    cards: CardNeed | None  # Whole cards, or a share of one.
    node_name: str
    filter: NodeFilter
    members: int
    distinct_nodes: bool
    same_label: str  # The members' nodes must all have one value for this label.
    numa_policy: str
    slices: CardNeed | None = None  # It never has both these and `cards`.
    closeness: Closeness | None = None

    @property
    def gpu(self) -> CardNeed | None:
        """Cards or slices. Quota counts both alike, but a node books them apart."""
        return self.cards or self.slices

    @property
    def has_strict_zones(self) -> bool:
        """Whether a node that has enough of everything may still refuse it, for its NUMA zones."""
        return self.numa_policy in (RESTRICTED, SINGLE_ZONE)

    def with_conditions(self, *more: Condition) -> "Shape":
        return self._replace(
            filter=self.filter._replace(conditions=(*self.filter.conditions, *more))
        )

    def choosy(self) -> "Shape":
        return self._replace(filter=self.filter._replace(choosy=True))

    def with_image(self) -> "Shape":
        return self._replace(filter=self.filter._replace(lacks_image=False))

    def tolerating_all(self) -> "Shape":
        return self._replace(filter=self.filter._replace(tolerations=EVERY_TAINT))

    def barring(self, kinds: Iterable[CardKind]) -> "Shape":
        assert self.gpu
        need = self.gpu._replace(filter=self.gpu.filter._replace(barred=frozenset(kinds)))
        shape = self._replace(filter=self.filter._replace(cards=need.filter))
        return shape._replace(cards=need) if self.cards else shape._replace(slices=need)


class Request(NamedTuple):
    """Tasks with equal requests meet the same limits too, so what stops one stops them all."""

    shape: Shape
    qos: str  # In lower case.
    user: str
    time_limit_s: int
    account: str = ""  # In lower case.
    never_borrow: bool = False
    nice: int = 0
    reservation: str = ""


NO_REQUEST: Final = Request(Shape(0, 0, 0, (), None, "", NodeFilter(), 0, False, "", ""), "", "", 0)


def read_request(
    task: Task, given_account: str = "", given_qos: str = "", *, reads_slices: bool = True
) -> Request:
    """The two that are given stand in for what the task does not name.

    Without `reads_slices`, nvidia.com/mig-* are plain counters, as in the rules' first edition.
    """
    account, qos_name, user = task.account, task.qos, task.user
    validation.check_length("task.account", account, qos.MAX_NAME_BYTES)
    validation.check_length("task.qos", qos_name, qos.MAX_NAME_BYTES)
    validation.check_length("task.user", user, qos.MAX_NAME_BYTES)
    # Most tasks are of a few shapes, so each is checked once and its one copy is shared.
    nameless = Task()
    nameless.CopyFrom(task)
    nameless.name = nameless.user = nameless.qos = nameless.account = ""
    body = nameless.SerializeToString()
    read = _known_terms if len(body) <= _CACHED_BYTES else _terms
    shape, time_limit_s, never_borrow, nice, reservation = read(body, reads_slices)
    qos_name = one_copy(qos_name.lower() or given_qos or qos.NORMAL)
    account, user = one_copy(account.lower() or given_account), one_copy(user)
    return Request(shape, qos_name, user, time_limit_s, account, never_borrow, nice, reservation)


def _terms(body: bytes, reads_slices: bool) -> tuple[Shape, int, bool, int, str]:
    """All of a request but whose it is."""
    task = Task.FromString(body)
    terms = task.timeLimitSeconds, task.neverBorrow, task.nice, task.reservation
    image = task.image and "any"
    for field in _NOT_OF_A_SHAPE:
        task.ClearField(field)
    task.image = image
    if len(body := task.SerializeToString()) <= _CACHED_BYTES:
        return _known_shape(body, reads_slices), *terms
    return _shape(task, reads_slices), *terms


_known_terms: Final = lru_cache(maxsize=4096)(_terms)


@lru_cache(maxsize=4096)
def _known_shape(body: bytes, reads_slices: bool) -> Shape:
    return _shape(Task.FromString(body), reads_slices)


def _shape(task: Task, reads_slices: bool) -> Shape:
    members = task.members or 1
    if members > MAX_MEMBERS:
        raise InvalidInputError(f"members is {members}; the limit is {MAX_MEMBERS}.")
    validation.check_maps(
        extendedResources=task.extendedResources,
        annotations=task.annotations,
        matchLabels=task.matchLabels,
        nodeSelectors=task.nodeSelectors,
    )
    counters, gpu_keys = validation.extended_resources(task.extendedResources)
    annotations = dict(task.annotations) if task.annotations else {}
    mig_keys = {k: counters.pop(k) for k in list(counters) if reads_slices and mig.profile_of(k)}
    cards = slices = None
    if mig_keys or task.gpu.profile:
        slices = slice_need(task.gpu, gpu_keys, mig_keys, annotations)
    elif gpu_keys or annotations or task.HasField("gpu"):
        cards = card_need(task.gpu, gpu_keys, annotations)
    numa_policy = annotations.get(keys.TOPOLOGY_POLICY) or ANY_ZONES
    if numa_policy not in NUMA_POLICIES:
        raise InvalidInputError(
            f"annotations[{keys.TOPOLOGY_POLICY!r}] is {quoted(numa_policy)}; "
            f"choose from {', '.join(NUMA_POLICIES)}."
        )
    need, most = cards or slices, MAX_TASK_SLICES if slices else MAX_TASK_CARDS
    if need and need.cards * members > most:
        raise InvalidInputError(
            f"gpu.count times members is {need.cards * members}; the limit is {most}."
        )
    node_filter = NodeFilter(
        conditions_of(task),
        task.toleratesUnschedulable,
        annotations.get(keys.QOS_LEVEL) in keys.OFFLINE_LEVELS,
        need.filter if need else None,
        read_tolerations(task.tolerations),
        lacks_image=not task.image,
        shares_card=bool(cards and cards.milli < MILLI),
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
        task.sameLabel,
        numa_policy,
        slices,
        read_closeness(task.topology),
    )
