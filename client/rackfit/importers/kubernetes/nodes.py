"""A Kubernetes node, but for its cards."""

from typing import Final

from rackfit.formats.taint_words import taint_text
from rackfit.importers.kubernetes.pods import OWN_FIELDS
from rackfit.importers.listing import Notes, Options
from rackfit.importers.trees import Tree
from rackfit_proto import Node, keys
from rackfit_proto.keys import lent_amount
from rackfit_proto.units import MILLI

_BARRING: Final = ("NoSchedule", "NoExecute")
# These taints only repeat what the cordon and the Ready condition say.
_STATE_TAINTS: Final = tuple(
    f"node.kubernetes.io/{x}" for x in ("unschedulable", "unreachable", "not-ready")
)


def read_node(item: Tree, options: Options, notes: Notes) -> Node:
    metadata, allocatable = item["metadata"], item["status"]["allocatable"].required()
    conditions = {each["type"].text: each["status"].text for each in item["status"]["conditions"]}
    is_ready = conditions.get("Ready", "").lower() == "true"
    node = Node(
        name=metadata["name"].required().text,
        labels={key: value.text for key, value in metadata["labels"].items()},
        annotations={
            k: v.text for k, v in metadata["annotations"].items() if k.startswith("volcano.sh/")
        },
        unschedulable=item["spec"]["unschedulable"].text.lower() == "true" or not is_ready,
    )
    if not is_ready:
        notes["Marked unschedulable, since they are not Ready"].append(node.name)
    node.allocatableResource.milliCPU = allocatable["cpu"].required().amount(MILLI)
    node.allocatableResource.memory = allocatable["memory"].required().amount()
    node.allocatableResource.storage = allocatable["ephemeral-storage"].amount()
    for key, amount in allocatable.items():
        if key == "pods":
            notes["The limit on the number of pods is not carried over"].append(node.name)
        elif key not in OWN_FIELDS and amount.quantity():
            node.extendedResources[key] = amount.text
    for taint in item["spec"]["taints"]:
        key, value, effect = (taint[part].text for part in ("key", "value", "effect"))
        if key not in _STATE_TAINTS or not node.unschedulable:
            node.taints.add(key=key, value=value, effect=effect)
    for each in node.taints:
        if each.effect in _BARRING:
            node.unschedulable |= options.cordon_tainted
            text = taint_text(each)
            notes[f"Only tasks that tolerate the taint {text} will go to"].append(node.name)
    for key in keys.LENT_CPU, keys.LENT_MEMORY:
        if key in node.annotations and lent_amount(node.annotations[key]) is None:
            notes[f"{key} is not a plain number, so nothing is lent"].append(node.name)
    return node
