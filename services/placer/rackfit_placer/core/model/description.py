"""A node as it was described to the placer, checked and without any bookings."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Final, NamedTuple

from rackfit_placer.core.model import validation
from rackfit_placer.core.model.cards import CardKind, CardUse
from rackfit_placer.core.model.slices import Layout, listed_slices, unnamed_slices
from rackfit_placer.core.model.taints import Taint, read_taints
from rackfit_proto import keys, scheduler_pb2
from rackfit_proto.akash_pb2 import GPU, GPUInfo
from rackfit_proto.bounds import (
    MAX_MODEL_BYTES,
    MAX_NODE_CARDS,
    MAX_NODE_NAME_BYTES,
    MAX_NODE_ZONES,
    MAX_ZONE_ID,
)
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import MIB, whole_quantity

_TRUE: Final = ("1", "t", "T", "true", "TRUE", "True")  # As Go reads a bool.


class Zone(NamedTuple):
    id: int
    cpu: int
    memory: int
    cards: frozenset[int]


class Description(NamedTuple):
    name: str
    label: str
    labels: Mapping[str, str]
    unschedulable: bool
    capacity: tuple[int, int, int]  # CPU, memory, storage.
    used_outside: tuple[int, int, int]
    counters: Mapping[str, int]
    cards: tuple[CardKind | None, ...]  # None: not ours to give, or only by the slice.
    cards_allocated: int
    cards_in_use: Mapping[int, CardUse]
    lends: tuple[int, int]  # CPU and memory, to offline tasks.
    evicting: bool
    zones: tuple[Zone, ...]
    report_s: int  # How often it promises to report. 0: it does not.
    taints: tuple[Taint, ...]
    slices: Layout
    needs_image: bool
    whole_cards_only: bool
    closed: bool = False  # By an operator or a lease, whatever the description says.

    @property
    def slice_kinds(self) -> list[CardKind]:
        return [kind for kind, _ in self.slices.values()]


def describe(node: scheduler_pb2.Node) -> Description:
    validation.check_name("node.name", node.name, MAX_NODE_NAME_BYTES)
    validation.check_maps(
        extendedResources=node.extendedResources, annotations=node.annotations, labels=node.labels
    )
    counters, gpu_keys = validation.extended_resources(node.extendedResources)
    if node.gpu.info or node.gpu.quantity.allocatable.string:
        cards, used_outside = _known_akash_cards(node.gpu.SerializeToString())
    else:
        cards, used_outside = _extended_cards(gpu_keys), 0
    unhealthy = _volcano_key(node, keys.GPU_UNHEALTHY_IDS).replace(" ", "").split(",")
    healthy = [None if str(index) in unhealthy else kind for index, kind in enumerate(cards)]
    in_use = _cards_in_use(node)
    if sliced := {index for index, info in enumerate(node.gpu.info) if info.slices}:
        slices = listed_slices(node, healthy, in_use)
        healthy = [None if index in sliced else kind for index, kind in enumerate(healthy)]
    else:
        slices = unnamed_slices(counters, node.labels)
    return Description(
        node.name,
        node.label,
        dict(node.labels),
        node.unschedulable,
        validation.amounts("allocatableResource", node.allocatableResource),
        validation.amounts("requestedResource", node.requestedResource),
        counters,
        tuple(healthy),
        used_outside,
        in_use,
        _lends(node),
        _volcano_key(node, keys.EVICTING) in _TRUE,
        _zones(node),
        node.reportSeconds,
        read_taints(node.taints) if node.taints else (),
        slices,
        node.needsImage,
        node.wholeCardsOnly,
    )


def _volcano_key(node: scheduler_pb2.Node, key: str) -> str:
    return node.annotations.get(key) or node.labels.get(key) or ""


def _lends(node: scheduler_pb2.Node) -> tuple[int, int]:
    if _volcano_key(node, keys.OVERSUBSCRIPTION) not in _TRUE:
        return 0, 0
    cpu, memory = (
        keys.lent_amount(_volcano_key(node, key)) for key in (keys.LENT_CPU, keys.LENT_MEMORY)
    )
    return cpu or 0, memory or 0


def _cards_in_use(node: scheduler_pb2.Node) -> dict[int, CardUse]:
    in_use: dict[int, CardUse] = {}
    for use in node.cardsInUse:
        milli, memory = in_use.get(use.index, (0, 0))
        in_use[use.index] = milli + use.milli, memory + use.memoryMiB * MIB
    return in_use


def _zones(node: scheduler_pb2.Node) -> tuple[Zone, ...]:
    if len(node.numa) > MAX_NODE_ZONES:
        raise InvalidInputError(f"numa has more than the limit of {MAX_NODE_ZONES} zones.")
    zones: dict[int, Zone] = {}
    for index, zone in enumerate(node.numa):
        if zone.id in zones or zone.id > MAX_ZONE_ID:
            raise InvalidInputError(
                f"numa[{index}].id is {zone.id}; ids differ, and go up to {MAX_ZONE_ID}."
            )
        if min(zone.milliCPU, zone.memory) < 0:
            raise InvalidInputError(f"numa[{index}] has a negative milliCPU or memory.")
        if any(not other.cards.isdisjoint(zone.gpus) for other in zones.values()):
            raise InvalidInputError(f"numa[{index}].gpus has a card that is in another zone too.")
        zones[zone.id] = Zone(zone.id, zone.milliCPU, zone.memory, frozenset(zone.gpus))
    return tuple(zones[number] for number in sorted(zones))


@lru_cache(maxsize=64)
def _known_akash_cards(gpu: bytes) -> tuple[list[CardKind], int]:
    """Most nodes have the cards of many others."""
    return _akash_cards(GPU.FromString(gpu))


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
    validation.check_length(f"gpu.info[{index}].name", model, MAX_MODEL_BYTES)
    memory = whole_quantity(f"gpu.info[{index}].memory_size", info.memory_size or "0")
    validation.check_length(f"gpu.info[{index}].product", info.product, MAX_MODEL_BYTES)
    return CardKind(
        info.vendor.lower(), model, info.interface.lower(), memory, info.product.lower()
    )


def _extended_cards(gpu_keys: Mapping[str, int]) -> list[CardKind]:
    key = keys.GPU_NUMBER if keys.GPU_NUMBER in gpu_keys else keys.NVIDIA_GPU
    count = gpu_keys.get(key, 0)
    _check_count(key, count)
    return [CardKind(memory=gpu_keys.get(keys.GPU_MEMORY, 0) // max(count, 1) * MIB)] * count


def _check_count(field: str, count: int) -> None:
    if count > MAX_NODE_CARDS:
        raise InvalidInputError(
            f"{field} gives {count} cards; the limit for a node is {MAX_NODE_CARDS}."
        )
