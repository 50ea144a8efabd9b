"""Reading a node's description."""

from collections.abc import Mapping
from typing import NamedTuple

from rackfit_placer.core import keys, validation
from rackfit_placer.core.cards import CardKind
from rackfit_proto import scheduler_pb2
from rackfit_proto.akash_pb2 import GPU, GPUInfo
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import MIB, whole_quantity


class Description(NamedTuple):
    name: str
    label: str
    labels: Mapping[str, str]
    unschedulable: bool
    capacity: tuple[int, int, int]  # CPU, memory, storage.
    used_outside: tuple[int, int, int]
    counters: Mapping[str, int]
    cards: tuple[CardKind | None, ...]  # None: not ours to give.
    cards_used_outside: int


def describe(node: scheduler_pb2.Node) -> Description:
    validation.check_name("node.name", node.name, validation.MAX_NODE_NAME_BYTES)
    counters, gpu_keys = validation.extended_resources(node.extendedResources)
    if node.gpu.info or node.gpu.quantity.allocatable.string:
        cards, used_outside = _akash_cards(node.gpu)
    else:
        cards, used_outside = _extended_cards(gpu_keys), 0
    unhealthy = _volcano_key(node, keys.GPU_UNHEALTHY_IDS).replace(" ", "").split(",")
    return Description(
        node.name,
        node.label,
        dict(node.labels),
        node.unschedulable,
        validation.amounts("allocatableResource", node.allocatableResource),
        validation.amounts("requestedResource", node.requestedResource),
        counters,
        tuple(None if str(index) in unhealthy else kind for index, kind in enumerate(cards)),
        used_outside,
    )


def _volcano_key(node: scheduler_pb2.Node, key: str) -> str:
    return node.annotations.get(key) or node.labels.get(key) or ""


def _akash_cards(gpu: GPU) -> tuple[list[CardKind], int]:
    """The cards that are ours to give, which come first, and how many others are in use."""
    allocatable_text = gpu.quantity.allocatable.string
    # -1 is Akash's "no limit".
    allocatable = len(gpu.info)
    if allocatable_text not in ("", "-1"):
        allocatable = whole_quantity("gpu.quantity.allocatable", allocatable_text)
    allocated = whole_quantity("gpu.quantity.allocated", gpu.quantity.allocated.string or "0")
    _check_count("gpu", len(gpu.info) or allocatable)
    cards = [_kind(index, info) for index, info in enumerate(gpu.info)]
    cards = cards[:allocatable] if cards else [CardKind()] * allocatable
    allocated = min(allocated, len(cards))
    return cards[: len(cards) - allocated], allocated


def _kind(index: int, info: GPUInfo) -> CardKind:
    model = info.name.lower()
    validation.check_length(f"gpu.info[{index}].name", model, validation.MAX_MODEL_BYTES)
    memory = whole_quantity(f"gpu.info[{index}].memory_size", info.memory_size or "0")
    return CardKind(info.vendor.lower(), model, info.interface.lower(), memory)


def _extended_cards(gpu_keys: Mapping[str, int]) -> list[CardKind]:
    key = keys.GPU_NUMBER if keys.GPU_NUMBER in gpu_keys else keys.NVIDIA_GPU
    count = gpu_keys.get(key, 0)
    _check_count(key, count)
    return [CardKind(memory=gpu_keys.get(keys.GPU_MEMORY, 0) // max(count, 1) * MIB)] * count


def _check_count(field: str, count: int) -> None:
    if count > validation.MAX_NODE_CARDS:
        raise InvalidInputError(
            f"{field} gives {count} cards; the limit for a node is {validation.MAX_NODE_CARDS}."
        )
