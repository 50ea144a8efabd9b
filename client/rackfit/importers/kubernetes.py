"""`kubectl get nodes` and `kubectl get pods`, with -o json or -o yaml."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from rackfit.importers import pods
from rackfit.importers.documents import Tree
from rackfit.importers.listing import Imported, Listing, Options
from rackfit.phrases import counted, some_of
from rackfit_placer.core import keys, validation
from rackfit_placer.core.inventory import lent_amount
from rackfit_proto import Event, Node
from rackfit_proto.akash_pb2 import GPUInfo
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import MILLI

_BARRING: Final = ("NoSchedule", "NoExecute")
# These say again what the cordon and the Ready condition do.
_STATE_TAINTS: Final = tuple(
    f"node.kubernetes.io/{x}" for x in ("unschedulable", "unreachable", "not-ready")
)

# What could not be carried over, and on which nodes.
Notes = defaultdict[str, list[str]]


def read(listing: Listing, documents: Sequence[Tree]) -> Imported | None:
    if not any(each.has("kind") or each.has("items") or each.is_list for each in documents):
        return None
    imported, notes = Imported("", []), Notes(list)
    objects = [pair for document in documents for pair in _objects(document)]
    for kind, item in objects:
        if kind.lower() == "node":
            imported.events.append(Event(node=_node(item, listing.options, notes)))
        elif kind.lower() == "pod":
            imported.pods.append(pods.read_pod(item))
        else:
            notes[f"Objects of the kind {kind or '(none)'} are not read"].append(
                item["metadata"]["name"].text
            )
    if objects and not imported.events and not imported.pods:
        return None
    counts = (len(imported.events), "node"), (len(imported.pods), "pod")
    imported.summary = (
        f"{' and '.join(counted(*c) for c in counts if c[0]) or 'nothing'} from Kubernetes"
    )
    imported.left_out = [f"{note}: {some_of(names)}." for note, names in notes.items()]
    return imported


def _objects(document: Tree) -> Iterator[tuple[str, Tree]]:
    if document.is_list:
        yield from ((item["kind"].text, item) for item in document)
    elif document.has("items"):
        # The API's own NodeList and PodList leave the kind out of their items.
        listed = document["kind"].text.removesuffix("List")
        yield from ((item["kind"].text or listed, item) for item in document["items"])
    elif document:
        yield document["kind"].text, document


def _node(item: Tree, options: Options, notes: Notes) -> Node:
    metadata, allocatable = item["metadata"], item["status"]["allocatable"].required()
    conditions = {each["type"].text: each["status"].text for each in item["status"]["conditions"]}
    node = Node(
        name=metadata["name"].required().text,
        labels={key: value.text for key, value in metadata["labels"].items()},
        annotations={
            k: v.text for k, v in metadata["annotations"].items() if k.startswith("volcano.sh/")
        },
        unschedulable=item["spec"]["unschedulable"].text.lower() == "true"
        or conditions.get("Ready", "").lower() != "true",
    )
    if conditions.get("Ready", "").lower() != "true":
        notes["Marked unschedulable, since they are not Ready"].append(node.name)
    node.allocatableResource.milliCPU = allocatable["cpu"].required().amount(MILLI)
    node.allocatableResource.memory = allocatable["memory"].required().amount()
    node.allocatableResource.storage = allocatable["ephemeral-storage"].amount()
    for key, amount in allocatable.items():
        if key == "pods":
            notes["The limit on the number of pods is not carried over"].append(node.name)
        elif key not in pods.OWN_FIELDS and amount.quantity():
            node.extendedResources[key] = amount.text
    _add_cards(node, item, notes)
    for taint in item["spec"]["taints"]:
        key, value, effect = (taint[part].text for part in ("key", "value", "effect"))
        if key not in _STATE_TAINTS or not node.unschedulable:
            cordoned = options.cordon_tainted and effect in _BARRING
            node.unschedulable |= cordoned
            fate = (
                "is carried over only as a cordon"
                if cordoned
                else "is not carried over (see --cordon-tainted)"
            )
            notes[f"The taint {key}{value and '=' + value}:{effect} {fate}"].append(node.name)
    for key in keys.LENT_CPU, keys.LENT_MEMORY:
        if key in node.annotations and lent_amount(node.annotations[key]) is None:
            notes[f"{key} is not a plain number, so nothing is lent"].append(node.name)
    return node


def _add_cards(node: Node, item: Tree, notes: Notes) -> None:
    allocatable, capacity = item["status"]["allocatable"], item["status"]["capacity"]
    labels = item["metadata"]["labels"]
    key = next((key for key in pods.CARD_COUNTS if allocatable[key].amount()), None)
    for each in *pods.CARD_COUNTS, keys.GPU_MEMORY:
        node.extendedResources.pop(each, None)
    if key is None:
        return
    count, mib = allocatable[key].amount(), labels["nvidia.com/gpu.memory"].amount()
    if key == keys.GPU_NUMBER:
        totals = capacity if capacity[key].amount() else allocatable
        mib = mib or totals[keys.GPU_MEMORY].amount() // totals[key].amount()
    elif (replicas := labels[pods.REPLICAS].amount()) > 1:
        count //= replicas
        notes["Time-sliced cards are counted once each"].append(node.name)
    if capacity[key].amount() > allocatable[key].amount():
        notes["Some cards have failed, and the listing does not say which"].append(node.name)
    if count > validation.MAX_NODE_CARDS:
        raise InvalidInputError(
            f"{allocatable[key].where} is above the limit of {validation.MAX_NODE_CARDS}."
        )
    vendor = "amd" if key == pods.AMD_GPU else "nvidia"
    model = (
        labels["nvidia.com/gpu.product"].text or labels["amd.com/gpu.product-name"].text
    ).removesuffix("-SHARED")
    node.gpu.quantity.allocatable.string = str(count)
    node.gpu.info.extend([card_info(vendor, model, mib)] * count)


def card_info(vendor: str, model: str, mib: int) -> GPUInfo:
    """NVIDIA's product names often hold the interface."""
    model = " ".join(model.split())
    interface = re.search(r"\b(SXM\d?|PCIe)\b", model, re.IGNORECASE)
    return GPUInfo(
        vendor=vendor,
        name=model,
        interface=interface[1] if interface else "",
        memory_size=f"{mib}Mi" if mib else "",
    )
