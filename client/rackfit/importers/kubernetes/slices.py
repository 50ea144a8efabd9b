"""MIG slices on a Kubernetes node. Whatever the strategy, they become `nvidia.com/mig-PROFILE`."""

from collections.abc import Mapping
from typing import Final

from rackfit.importers.listing import Notes
from rackfit_proto import Node, mig
from rackfit_proto.units import whole_quantity

_PRODUCT: Final = "nvidia.com/gpu.product"
_SHARED: Final = ".shared"  # Time-slicing can add this to a resource's name.


def single_profile(labels: Mapping[str, str]) -> str:
    """Where `nvidia.com/gpu` counts slices, as under the strategy `single` and on GKE: theirs."""
    named = labels.get(_PRODUCT, "").removesuffix("-SHARED").partition("-MIG-")[2]
    return (named or labels.get("cloud.google.com/gke-gpu-partition-size", "")).lower()


def offer_single(node: Node, model: str, count: int, notes: Notes) -> None:
    if not (profile := mig.profile_of(mig.resource_of(single_profile(node.labels)))):
        notes["Their MIG layout does not suit the strategy, so no slice is offered"].append(
            node.name
        )
        return
    node.extendedResources[key := mig.resource_of(profile)] = str(count)
    if _PRODUCT not in node.labels:
        node.labels[f"{key}.product"] = model
    notes[f"nvidia.com/gpu counts MIG slices, so ask for the profile {profile}"].append(node.name)


def plain_resource(key: str) -> str:
    return key.removesuffix(_SHARED) if key.startswith(mig.RESOURCE_PREFIX) else key


def count_once(node: Node, key: str, notes: Notes) -> None:
    """Under `mixed`, time-slicing lists each slice many times."""
    listed, key = whole_quantity(key, node.extendedResources.pop(key)), plain_resource(key)
    replicas = whole_quantity(f"{key}.replicas", node.labels.get(f"{key}.replicas", "1")) or 1
    node.extendedResources[key] = str(listed // replicas)
    if replicas > 1:
        notes["Shared slices are counted once each"].append(node.name)
