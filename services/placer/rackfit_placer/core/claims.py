"""What a task asks for, checked, and without all that does not affect where it goes."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from rackfit_placer.core import keys, validation
from rackfit_placer.core.cards import CardFilter, CardNeed
from rackfit_proto import qos
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.scheduler_pb2 import GpuRequest, Task
from rackfit_proto.units import MIB, MILLI


class NodeFilter(NamedTuple):
    """The conditions that only a node's new description can change."""

    selectors: frozenset[str]
    labels: tuple[tuple[str, str], ...]
    same_label: str
    tolerates_unschedulable: bool
    cards: CardFilter | None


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


class Claim(NamedTuple):
    """Tasks of one claim meet the same limits too, so one verdict holds for them all."""

    shape: Shape
    qos: str  # In lower case.
    user: str
    time_limit_s: int


_ANY_CARD: Final = CardFilter()


def claim_of(task: Task) -> Claim:
    validation.check_length("task.qos", task.qos, qos.MAX_NAME_BYTES)
    validation.check_length("task.user", task.user, qos.MAX_NAME_BYTES)
    return Claim(_shape(task), task.qos.lower() or qos.NORMAL, task.user, task.timeLimitSeconds)


def _shape(task: Task) -> Shape:
    members = task.members or 1
    if members > validation.MAX_MEMBERS:
        raise InvalidInputError(f"members is {members}; the limit is {validation.MAX_MEMBERS}.")
    counters, gpu_keys = validation.extended_resources(task.extendedResources)
    cards = _card_need(task.gpu, gpu_keys) if gpu_keys or task.HasField("gpu") else None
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
    )


def _card_need(gpu: GpuRequest, gpu_keys: Mapping[str, int]) -> CardNeed | None:
    fields = {"gpu.count": gpu.count, "gpu.milli": gpu.milli, "gpu.memoryMiB": gpu.memoryMiB}
    given = [(way, amount) for way, amount in (fields | dict(gpu_keys)).items() if amount]
    card_filter = CardFilter(
        frozenset(model.lower() for model in gpu.models),
        gpu.vendor.lower(),
        gpu.interface.lower(),
        gpu.minCardMemoryMiB * MIB,
    )
    if len(given) > 1:
        raise InvalidInputError(f"{given[0][0]} and {given[1][0]} are both set; give only one.")
    if not given:
        if card_filter != _ANY_CARD:
            raise InvalidInputError("gpu has filters but no amount: set count, milli or memoryMiB.")
        return None
    way, amount = given[0]
    if way == "gpu.milli":
        if amount > MILLI:
            raise InvalidInputError(f"gpu.milli is {amount}; a share is 1 to {MILLI}.")
        return CardNeed(1, amount, 0, card_filter)
    if way in ("gpu.memoryMiB", keys.GPU_MEMORY):
        large_enough = max(card_filter.min_memory, amount * MIB)
        return CardNeed(1, 0, amount * MIB, card_filter._replace(min_memory=large_enough))
    return CardNeed(amount, MILLI, 0, card_filter)
