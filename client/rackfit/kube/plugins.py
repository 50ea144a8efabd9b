"""What a pod must ask for, so that its node's device plugin gives it the cards that were booked."""

import time
from collections.abc import Mapping
from typing import Final, NamedTuple

from rackfit.importers.kubernetes import slices
from rackfit.importers.kubernetes.cards import AMD_GPU, VGPU
from rackfit.importers.listing import SharedCards
from rackfit.importers.trees import Tree
from rackfit_proto import Node, Task, keys, mig
from rackfit_proto.scheduler_pb2 import Placement
from rackfit_proto.units import MIB, MILLI, SECOND_NS, ceil_div, whole_quantity

# In the order in which they count, if a node has several.
_RESOURCES: Final = (VGPU, keys.GPU_MEMORY, keys.GPU_NUMBER, keys.NVIDIA_GPU, AMD_GPU)
_ALL_CORES: Final = 100


class Plugin(NamedTuple):
    resource: str
    card_mib: int
    cards: SharedCards
    single_profile: str  # Of the MIG slices that `resource` counts.

    def shares(self, *, on_trust: bool) -> bool:
        """Volcano's older plugin shows a pod the whole card, and only tells it its share."""
        return self.resource == VGPU or (on_trust and self.resource == keys.GPU_MEMORY)


NO_PLUGIN: Final = Plugin("", 0, {}, "")


def plugin_of(node: Node, item: Tree, cards: SharedCards) -> tuple[Plugin, str]:
    """With why its cards cannot be given out, if they cannot."""
    allocatable, labels = item["status"]["allocatable"], node.labels
    offered = {key: amount.amount() for key, amount in allocatable.items() if "/" in key}
    resource = next((key for key in _RESOURCES if offered.get(key)), "")
    mib = (
        whole_quantity("memory", node.gpu.info[0].memory_size or "0") // MIB if node.gpu.info else 0
    )
    if resource == keys.GPU_MEMORY and node.gpu.info:  # The labels may give a little more.
        mib = offered[resource] // len(node.gpu.info)
    plugin, why = Plugin(resource, mib, cards, slices.single_profile(labels)), ""
    counted = {
        key: int(text) for key, text in node.extendedResources.items() if mig.profile_of(key)
    }
    if plugin.single_profile:
        counted = {resource: sum(counted.values())}
    elif resource in (keys.NVIDIA_GPU, AMD_GPU):
        counted[resource] = len(node.gpu.info)
    if cards and resource != VGPU:
        why = "HAMi's device plugin serves only pods of its own scheduler"
    elif resource == VGPU and not cards:
        why = "Volcano's vGPU plugin has not registered its cards"
    elif any(offered.get(key) != count for key, count in counted.items()) or (
        node.gpu.info and not resource
    ):
        why = "its cards are time-sliced, so no pod can be sure of one to itself"
    return plugin, why


def card_request(
    plugin: Plugin, task: Task, place: Placement, node: str
) -> tuple[dict[str, str], Mapping[str, str]]:
    """The container's limits, and the pod's annotations."""
    asked = {
        key: text for key, text in task.extendedResources.items() if key not in keys.GPU_RESOURCES
    }
    if task.gpu.profile:
        asked[mig.resource_of(task.gpu.profile)] = str(task.gpu.count)
    if plugin.single_profile and (count := asked.pop(mig.resource_of(plugin.single_profile), "")):
        asked[plugin.resource] = count
    if not place.gpus or any(map(mig.profile_of, asked)):
        return asked, {}
    if plugin.resource == VGPU:
        return _vgpu(plugin, task, place, node, asked)
    amount = len(place.gpus)
    if plugin.resource == keys.GPU_MEMORY:
        amount *= _share_mib(task, plugin.card_mib)
    return asked | {plugin.resource: str(amount)}, place.annotations


def _share_mib(task: Task, card_mib: int) -> int:
    spelt = whole_quantity(keys.GPU_MEMORY, task.extendedResources.get(keys.GPU_MEMORY, "0"))
    return task.gpu.memoryMiB or spelt or max(card_mib * (task.gpu.milli or MILLI) // MILLI, 1)


def _vgpu(
    plugin: Plugin, task: Task, place: Placement, node: str, asked: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The plugin serves the oldest pod on its node that is marked as Volcano would mark it."""
    by_index = {index: (uuid, mib) for uuid, (index, mib) in plugin.cards.items()}
    devices, now_ns = "", time.time_ns()
    for uuid, card_mib in (by_index[index] for index in place.gpus if index in by_index):
        mib = _share_mib(task, card_mib)
        devices += (
            f"{uuid},NVIDIA,{mib},{min(ceil_div(_ALL_CORES * mib, card_mib or 1), _ALL_CORES)}:"
        )
    return asked | {VGPU: str(len(place.gpus))}, {
        **place.annotations,
        "volcano.sh/vgpu-node": node,
        "volcano.sh/vgpu-time": str(now_ns),
        "volcano.sh/vgpu-ids-new": devices,
        "volcano.sh/devices-to-allocate": devices,
        "volcano.sh/bind-phase": "allocating",
        "volcano.sh/bind-time": str(now_ns // SECOND_NS),
    }
