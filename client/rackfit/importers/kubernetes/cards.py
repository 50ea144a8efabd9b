"""The cards of a Kubernetes node, each counted once however it is shared."""

import json
import re
from typing import Final, NamedTuple

from rackfit.importers.kubernetes import slices
from rackfit.importers.listing import Notes, SharedCards
from rackfit.importers.nodes import add_cards, card_info
from rackfit.importers.trees import Tree
from rackfit_proto import Node, keys, mig
from rackfit_proto.errors import InvalidInputError, quoted

AMD_GPU: Final = "amd.com/gpu"
_RENAMED: Final = "nvidia.com/gpu.shared"
VGPU: Final = "volcano.sh/vgpu-number"
# The resources that count cards, or turns on a card.
COUNTS: Final = (keys.GPU_NUMBER, keys.NVIDIA_GPU, AMD_GPU, _RENAMED, VGPU)
# The resources that only give the size of a share, in HAMi and in Volcano's vGPU.
SHARE_SIZES: Final = re.compile(r"nvidia\.com/gpu(mem|cores)|volcano\.sh/vgpu-(memory|cores)")
_ACCELERATOR: Final = re.compile(r"gpu|cuda|gaudi|neuron|ascend|/tpu", re.IGNORECASE)
_MOST_CARDS_IN_A_HOST: Final = 16

# Labels, from NVIDIA's feature discovery, AMD's labeller, GKE, Karpenter and EKS.
_AWS: Final = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-")
_MODEL: Final = (
    *("nvidia.com/gpu.product", "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator"),
    *(f"{prefix}name" for prefix in _AWS),
    "k8s.amazonaws.com/accelerator",
)
_COUNT: Final = ("nvidia.com/gpu.count", *(f"{prefix}count" for prefix in _AWS))
_REPLICAS: Final = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
_STRATEGY: Final = ("nvidia.com/gpu.sharing-strategy", "cloud.google.com/gke-gpu-sharing-strategy")

# HAMi and Volcano's vGPU register each card in an annotation. Releases differ in the fields.
_REGISTERS: Final = (
    *("hami.io/node-nvidia-register", "4pd.io/node-nvidia-register"),
    "volcano.sh/node-vgpu-register",
)
_REGISTERED: Final = re.compile(
    r"(?P<id>[^,]+),\d+,(?P<devmem>\d+),(?:\d+,)?(?P<type>[^,]*),(?:-?\d+,)?"
    r"(?P<health>true|false)(?:,\d+)?(?:,(?P<mode>[^,]*))?"
)


class _Registered(NamedTuple):
    uuid: str
    model: str
    mib: int
    usable: bool


def add_to(node: Node, item: Tree, notes: Notes) -> SharedCards:
    """Gives the node its cards. Those that HAMi or Volcano share are returned, for their pods."""
    allocatable, labels = item["status"]["allocatable"], item["metadata"]["labels"]
    for key in sorted(node.extendedResources):
        if key in (*COUNTS, keys.GPU_MEMORY) or SHARE_SIZES.match(key):
            del node.extendedResources[key]
        elif mig.profile_of(key):
            slices.count_once(node, key, notes)
        elif _ACCELERATOR.search(key):
            note = f"{key} is kept as a counter, so cards in use through it may show as free"
            notes[note].append(node.name)
    offered = {key: allocatable[key].amount() for key in COUNTS if allocatable.has(key)}
    model, mib = labels.first(*_MODEL).text, labels["nvidia.com/gpu.memory"].amount()
    if not any(offered.values()):
        is_sliced = any(map(mig.profile_of, node.extendedResources))
        if (model or allocatable[keys.GPU_MEMORY].amount()) and not is_sliced:
            notes["They seem to have cards, but no device plugin offers any whole"].append(
                node.name
            )
        return {}
    key = VGPU if offered.get(VGPU) else next(key for key in COUNTS if offered.get(key))
    for other in COUNTS:
        if offered.get(other) and other not in (key, _RENAMED):
            notes[f"{other} is left out, since {key} counts their cards"].append(node.name)
    total = max(item["status"]["capacity"][key].amount(), offered[key])
    if total > offered[key]:
        notes["Some cards have failed, and the listing may not say which"].append(node.name)
    if registered := _register(item["metadata"]["annotations"]):
        working = len(registered) * offered[key] // total
        return _add_registered(node, registered, working, model, mib, notes)
    count = _real_count(node, labels, offered, key, total, notes)
    if key == keys.GPU_NUMBER and not mib:
        totals = item["status"]["capacity"] if item["status"]["capacity"][key] else allocatable
        mib = totals[keys.GPU_MEMORY].amount() // total
    model = model.removesuffix("-SHARED")
    if slices.single_profile(node.labels):
        slices.offer_single(node, model, count, notes)
        return {}
    if count > _MOST_CARDS_IN_A_HOST:
        notes[
            f"Over {_MOST_CARDS_IN_A_HOST} cards are listed. If they are shared ones, set the "
            f"label {_COUNT[0]} to the real number"
        ].append(node.name)
    if count and not (model and mib):
        note = "The cards' model or memory is not given; NVIDIA's GPU feature discovery adds both"
        notes[note].append(node.name)
    add_cards(node, card_info("amd" if key == AMD_GPU else "nvidia", model, mib), count)
    return {}


def _real_count(
    node: Node, labels: Tree, offered: dict[str, int], key: str, total: int, notes: Notes
) -> int:
    """The cards behind a resource that may count each of them several times."""
    replicas = max(labels[label].amount() for label in _REPLICAS)
    physical = labels.first(*_COUNT).amount()
    is_shared = (
        key in (_RENAMED, VGPU)
        or labels.first(*_MODEL).text.endswith("-SHARED")
        or any(labels[label].text not in ("", "none") for label in _STRATEGY)
    )
    if replicas > 1 and key not in (keys.GPU_NUMBER, VGPU):
        # Where the shared cards have a resource of their own, those under the usual one are whole.
        shared = _RENAMED if offered.get(_RENAMED) else key
        count = offered[shared] // replicas + (offered[key] if key != shared else 0)
    elif 0 < physical < total:
        count = physical * offered[key] // total
    elif is_shared and physical != total:
        notes[
            f"Their cards are shared and the listing does not say how many there are, so none is "
            f"offered. Set the label {_COUNT[0]}, or run `rackfit agent` there"
        ].append(node.name)
        return 0
    else:
        return offered[key]
    notes["Shared cards are counted once each"].append(node.name)
    return count


def _register(annotations: Tree) -> list[_Registered]:
    annotation = annotations.first(*_REGISTERS)
    try:
        if annotation.text.startswith("["):
            entries = json.loads(annotation.text, parse_int=str)
        else:
            matches = map(_REGISTERED.fullmatch, filter(None, annotation.text.split(":")))
            entries = [match.groupdict() if match else None for match in matches]
    except (ValueError, RecursionError):
        entries = [None]
    if not all(entries):
        raise InvalidInputError(
            f"{annotation.where} is {quoted(annotation.text)}, not a list of cards as HAMi or "
            "Volcano writes it. `rackfit agent` on that node reads the cards themselves."
        )
    return [
        _Registered(
            each["id"].text,
            each["type"].text.removeprefix("NVIDIA-"),
            each["devmem"].amount(),
            each["health"].text == "true" and each["mode"].text != "mig",
        )
        for each in Tree(entries, annotation.where)
    ]


def _add_registered(
    node: Node, cards: list[_Registered], working: int, model: str, mib: int, notes: Notes
) -> SharedCards:
    # The plugins can scale a card's memory, so the labels are better where they fit every card.
    if len({(card.model, card.mib) for card in cards}) > 1:
        model, mib = "", 0
    for card in cards:
        add_cards(node, card_info("nvidia", model or card.model, mib or card.mib), 1)
    notes["Shared cards are counted once each"].append(node.name)
    usable = [index for index, card in enumerate(cards) if card.usable][:working]
    if withheld := [str(index) for index in range(len(cards)) if index not in usable]:
        node.annotations[keys.GPU_UNHEALTHY_IDS] = ",".join(withheld)
        notes["Cards that are unhealthy or in MIG mode are not offered"].append(node.name)
    return {card.uuid: (i, min(card.mib, mib or card.mib)) for i, card in enumerate(cards)}
