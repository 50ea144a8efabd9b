"""Kubernetes pods, as use that is already there."""

import copy
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from fractions import Fraction
from typing import Final

from rackfit.importers.kubernetes import cards, slices
from rackfit.importers.listing import KUBECTL, Imported, Notes, Pod, SharedCards
from rackfit.importers.nodes import set_aside
from rackfit.importers.trees import Tree
from rackfit.plumbing.phrases import counted
from rackfit_proto import Event, Node, Task, keys, mig
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.events_pb2 import Adopt
from rackfit_proto.scheduler_pb2 import Placement
from rackfit_proto.units import INT64_MAX, MILLI, ceil_div, milli_quantity, quantity

OWN_FIELDS: Final = {"cpu": "milliCPU", "memory": "memory", "ephemeral-storage": "storage"}
_TOLERATION_PARTS: Final = ("key", "operator", "value", "effect")
# HAMi and Volcano's vGPU record a pod's shares as `UUID,type,MiB,percent of the cores:`.
_SHARE_ANNOTATIONS: Final = ("hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new")
_SHARE: Final = re.compile(r"(?<![^:;])([^,:;]+),[^,:;]*,([0-9]{1,9}),([0-9]{1,3})\b")


def read_pod(item: Tree, notes: Notes) -> Pod:
    metadata, spec = item["metadata"], item["spec"]
    namespace = metadata["namespace"].text or "default"
    task = Task(
        name=f"{namespace}/{metadata['name'].required().text}",
        user=namespace,
        nodeName=spec["nodeName"].text,
    )
    for each in spec["tolerations"]:
        task.tolerations.add(**{part: each[part].text for part in _TOLERATION_PARTS})
    asks_for_share = False
    for key, milli in _held(spec).items():
        amount = milli if key == "cpu" else math.ceil(Fraction(milli, MILLI))
        if amount > (2**28 if key in cards.COUNTS else INT64_MAX):
            raise InvalidInputError(f"{spec.where} asks for too much of {quoted(key)}.")
        if key in OWN_FIELDS:
            setattr(task.requestedResource, OWN_FIELDS[key], amount)
        elif key in cards.COUNTS:
            task.gpu.count += amount
        elif key == keys.GPU_MEMORY:
            task.gpu.memoryMiB = amount
        elif cards.SHARE_SIZES.match(key):
            asks_for_share = True
        else:
            task.extendedResources[slices.plain_resource(key)] = milli_quantity(milli)
    annotation = metadata["annotations"].first(*_SHARE_ANNOTATIONS).text
    shares = [(uuid, int(mib), int(cores)) for uuid, mib, cores in _SHARE.findall(annotation)]
    if asks_for_share or shares:
        task.gpu.count = task.gpu.count or len(shares) or 1  # HAMi lets a pod leave the count out.
    if task.gpu.count:
        task.gpu.memoryMiB = 0  # A pod that asks both ways holds the cards whole.
    if level := metadata["annotations"][keys.QOS_LEVEL].text:
        task.annotations[keys.QOS_LEVEL] = level
    listed = metadata["annotations"][keys.GPU_INDEX].text.split(",")
    indexes = sorted({int(index) for index in listed if re.fullmatch("[0-9]{1,4}", index)})
    known = len(indexes) == len(listed) == (task.gpu.count or bool(task.gpu.memoryMiB))
    ended = item["status"]["phase"].text in ("Succeeded", "Failed")
    if spec["resourceClaims"] and not ended:
        notes["Resource claims are not read, so their devices may show as free"].append(task.name)
    return Pod(task, indexes if known else [], shares, ended)


def _held(spec: Tree) -> Counter[str]:
    """What a pod holds, in thousandths, by Kubernetes' rule.

    Init containers run one at a time, each beside the sidecars that are listed before it.
    """
    sidecars: Counter[str] = Counter()
    at_start: Counter[str] = Counter()
    for container in spec["initContainers"]:
        if container["restartPolicy"].text == "Always":
            sidecars += _requests(container)
        else:
            at_start |= sidecars + _requests(container)
    held = at_start | sum(map(_requests, spec["containers"].required()), sidecars)
    for key, milli in _millis(spec["resources"]["requests"]).items():
        held[key] = milli  # Requests for the pod as a whole stand in for its containers'.
    return held + _millis(spec["overhead"])


def _requests(container: Tree) -> Counter[str]:
    """A limit with no request is the request."""
    return Counter(
        {**_millis(container["resources"]["limits"]), **_millis(container["resources"]["requests"])}
    )


def _millis(resources: Tree) -> Counter[str]:
    return Counter({key: math.ceil(value.quantity() * MILLI) for key, value in resources.items()})


def account_for(imported: Imported) -> None:
    """Beside their nodes, pods become part of each node's description. Alone, they are adopted."""
    notes, holding = Notes(), []
    nodes = {node.name: node for node in imported.nodes}
    if imported.kubernetes_nodes and not imported.pods:
        note = f"With no pods ({KUBECTL} has them), these nodes show as wholly free"
        notes[note] += imported.kubernetes_nodes
    for pod in imported.pods:
        if pod.ended or not pod.task.nodeName:
            notes["Pods that have ended or still wait hold nothing"].append(pod.task.name)
        elif nodes and pod.task.nodeName not in nodes:
            notes["Pods on nodes that are not listed are left out"].append(pod.task.name)
        else:
            holding.append(pod)
    if nodes:
        by_node = defaultdict[str, list[Pod]](list)
        for pod in holding:
            by_node[pod.task.nodeName].append(pod)
        for name, pods in by_node.items():
            for task in charge(nodes[name], imported.kubernetes_nodes.get(name, {}), pods):
                notes["Their cards are not named, so the last are set aside"].append(task.name)
    elif holding:
        imported.events += map(_adoption, holding)
        imported.left_out.append(
            f"No nodes were given, so {counted(len(holding), 'pod')} will be adopted as "
            "running tasks, each until its finish. Send the nodes first."
        )
        for pod in filter(lambda pod: pod.shares, holding):
            note = f"Without their nodes ({KUBECTL} has both), these shares count as whole cards"
            notes[note].append(pod.task.name)
    imported.left_out += notes.lines()


def charge(
    node: Node, shared: SharedCards, pods: Iterable[Pod], among: Collection[int] | None = None
) -> list[Task]:
    """Adds the pods to the node's use. Gives those whose cards had to be guessed from `among`."""
    # The cards that are named go first, so that the guesses fall on the cards that they leave.
    unnamed = [pod.task for pod in pods if not _add_use(node, shared, pod)]
    for task in unnamed:
        # A share or a time slice may be on any card, so each sets a whole one aside.
        set_aside(node, task.gpu.count or 1, among)
    return unnamed


def _adoption(pod: Pod) -> Event:
    placement = Placement(node=pod.task.nodeName, gpus=pod.cards)
    return Event(adopt=Adopt(task=pod.task, placements=[placement]))


def _add_use(node: Node, shared: SharedCards, pod: Pod) -> bool:
    """Charges a pod to its node. False if it also holds cards that the listing does not name."""
    task = pod.task
    if task.gpu.count and (profile := slices.single_profile(node.labels)):
        task = copy.copy(task)
        task.extendedResources[mig.resource_of(profile)] = str(task.gpu.count)
        task.ClearField("gpu")
    for field in OWN_FIELDS.values():
        used = getattr(node.requestedResource, field) + getattr(task.requestedResource, field)
        setattr(node.requestedResource, field, min(used, INT64_MAX))
    for key, text in task.extendedResources.items():
        if key in node.extendedResources:
            left = quantity(key, node.extendedResources[key]) - quantity(key, text)
            node.extendedResources[key] = milli_quantity(max(math.floor(left * MILLI), 0))
    for index in pod.cards:
        node.cardsInUse.add(
            index=index, milli=MILLI * bool(task.gpu.count), memoryMiB=task.gpu.memoryMiB
        )
    if pod.shares and all(uuid in shared for uuid, _, _ in pod.shares):
        for uuid, mib, percent in pod.shares:
            index, card_mib = shared[uuid]
            # rackfit shares a card's memory and cores together, so the larger part counts.
            milli = max(ceil_div(MILLI * mib, card_mib or 1) or MILLI, 10 * percent)
            node.cardsInUse.add(index=index, milli=min(milli, MILLI))
        return True
    return bool(pod.cards) or not task.gpu.ByteSize()
