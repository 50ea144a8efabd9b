"""Kubernetes pods, as use that is already there."""

import math
from collections import Counter
from fractions import Fraction
from typing import Final, NamedTuple

from rackfit.importers.documents import Tree
from rackfit.importers.listing import Imported
from rackfit.phrases import counted, some_of
from rackfit_placer.core import keys
from rackfit_proto import Event, Node, Task
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.events_pb2 import Adopt
from rackfit_proto.scheduler_pb2 import Placement
from rackfit_proto.units import INT64_MAX, MILLI, milli_quantity, quantity

AMD_GPU: Final = "amd.com/gpu"
REPLICAS: Final = "nvidia.com/gpu.replicas"
CARD_COUNTS: Final = (keys.GPU_NUMBER, keys.NVIDIA_GPU, AMD_GPU)
OWN_FIELDS: Final = {"cpu": "milliCPU", "memory": "memory", "ephemeral-storage": "storage"}


class Pod(NamedTuple):
    task: Task  # With no nodeName while it waits.
    cards: list[int]  # Where Volcano recorded them.
    ended: bool


def read_pod(item: Tree) -> Pod:
    metadata, spec = item["metadata"], item["spec"]
    namespace = metadata["namespace"].text or "default"
    task = Task(
        name=f"{namespace}/{metadata['name'].required().text}",
        user=namespace,
        nodeName=spec["nodeName"].text,
    )
    for key, milli in _held(spec).items():
        amount = milli if key == "cpu" else math.ceil(Fraction(milli, MILLI))
        if amount > (2**31 if key in CARD_COUNTS else INT64_MAX):
            raise InvalidInputError(f"{spec.where} asks for too much of {quoted(key)}.")
        if key in OWN_FIELDS:
            setattr(task.requestedResource, OWN_FIELDS[key], amount)
        elif key in CARD_COUNTS:
            task.gpu.count = amount
        elif key == keys.GPU_MEMORY:
            task.gpu.memoryMiB = amount
        else:
            task.extendedResources[key] = milli_quantity(milli)
    if task.gpu.count:
        task.gpu.memoryMiB = 0  # A pod that asks both ways holds the cards whole.
    if level := metadata["annotations"][keys.QOS_LEVEL].text:
        task.annotations[keys.QOS_LEVEL] = level
    listed = metadata["annotations"][keys.GPU_INDEX].text.split(",")
    cards = sorted(
        {int(index) for index in listed if index.isascii() and index.isdigit() and len(index) < 5}
    )
    known = len(cards) == len(listed) == (task.gpu.count or bool(task.gpu.memoryMiB))
    return Pod(
        task, cards if known else [], item["status"]["phase"].text in ("Succeeded", "Failed")
    )


def _held(spec: Tree) -> Counter[str]:
    """In thousandths. Init containers run one by one, beside the sidecars before them."""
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
    holding = [pod for pod in imported.pods if pod.task.nodeName and not pod.ended]
    if idle := [pod.task.name for pod in imported.pods if pod.ended or not pod.task.nodeName]:
        imported.left_out.append(
            f"Pods that have ended or still wait hold nothing: {some_of(idle)}."
        )
    nodes = {event.node.name: event.node for event in imported.events if event.HasField("node")}
    if not nodes:
        for pod in holding:
            placement = Placement(node=pod.task.nodeName, gpus=pod.cards)
            imported.events.append(Event(adopt=Adopt(task=pod.task, placements=[placement])))
        if holding:
            imported.left_out.append(
                f"No nodes were given, so {counted(len(holding), 'pod')} will be adopted as "
                "running tasks, each until its finish. Send the nodes first."
            )
        return
    if astray := [pod.task.name for pod in holding if pod.task.nodeName not in nodes]:
        imported.left_out.append(
            f"Pods on nodes that are not listed are left out: {some_of(astray)}."
        )
    # Cards that are known go first, so that the others are put on what those leave.
    for pod in sorted(holding, key=lambda pod: not pod.cards):
        if pod.task.nodeName in nodes:
            _add_use(nodes[pod.task.nodeName], pod)
    if guessed := [p.task.name for p in holding if p.task.gpu.ByteSize() and not p.cards]:
        imported.left_out.append(
            f"Their cards are not named, so the last are set aside: {some_of(guessed)}."
        )


def _add_use(node: Node, pod: Pod) -> None:
    task = pod.task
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
    if pod.cards or not task.gpu.ByteSize():
        return
    # A share on an unknown card, or a time slice, may be on any: it sets a whole one aside.
    count = task.gpu.count or 1
    unhealthy = node.annotations.get(keys.GPU_UNHEALTHY_IDS, "").split(",")
    if node.cardsInUse or any(unhealthy):
        taken = {*unhealthy, *(str(use.index) for use in node.cardsInUse)}
        for index in [i for i in range(len(node.gpu.info)) if str(i) not in taken][-count:]:
            node.cardsInUse.add(index=index, milli=MILLI)
    elif node.gpu.info:
        node.gpu.quantity.allocated.string = str(
            int(node.gpu.quantity.allocated.string or 0) + count
        )
