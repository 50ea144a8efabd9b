"""The MIG slices that a node offers."""

from collections.abc import Container, Mapping, Sequence
from typing import Final, NamedTuple

from rackfit_placer.core.model import validation
from rackfit_placer.core.model.cards import CardKind
from rackfit_proto import mig
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.bounds import MAX_MODEL_BYTES, MAX_NODE_SLICES, MAX_SLICE_NAME_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.gpu_models import model_name
from rackfit_proto.units import MILLI

NO_CARD: Final = -1


class Slice(NamedTuple):
    """Those with no uuid cannot be told apart, so one value stands for any of them on its card."""

    card: int  # NO_CARD for one that only an extended resource tells of.
    profile: str
    uuid: str = ""


# In the order that they are given out: each with its kind, and how many there are of it.
Layout = Mapping[Slice, tuple[CardKind, int]]


def listed_slices(
    node: wire.Node, cards: Sequence[CardKind | None], in_use: Container[int]
) -> Layout:
    """Where some use is not ours, nothing says which slices it has, so the card gives none."""
    if (count := sum(len(info.slices) for info in node.gpu.info)) > MAX_NODE_SLICES:
        raise InvalidInputError(f"gpu has {count} slices; the limit is {MAX_NODE_SLICES}.")
    layout: dict[Slice, tuple[CardKind, int]] = {}
    uuids = set[str]()
    for index, info in enumerate(node.gpu.info):
        kind = cards[index] if index < len(cards) and index not in in_use else None
        for number, given in enumerate(info.slices):
            field = f"gpu.info[{index}].slices[{number}]"
            mig.check_profile(f"{field}.profile", given.profile)
            validation.check_length(f"{field}.uuid", given.uuid, MAX_SLICE_NAME_BYTES)
            if given.uuid and given.uuid in uuids:
                raise InvalidInputError(f"{field}.uuid is {quoted(given.uuid)}, as another's is.")
            uuids.add(given.uuid)
            if kind:
                each = Slice(index, given.profile, given.uuid)
                _, before = layout.get(each, (None, 0))
                layout[each] = kind._replace(profile=given.profile), before + 1
    return layout


def unnamed_slices(counters: Mapping[str, int], labels: Mapping[str, str]) -> Layout:
    """From the extended resources. GPU feature discovery's labels may say what model they are."""
    layout = {}
    for key, milli in counters.items():
        if (profile := mig.profile_of(key)) and milli >= MILLI:
            named = labels.get(f"{key}.product") or labels.get("nvidia.com/gpu.product", "")
            product = named.lower().partition("-mig-")[0]
            product = product if len(product.encode()) <= MAX_MODEL_BYTES else ""
            kind = CardKind("nvidia", model_name(product), product=product, profile=profile)
            layout[Slice(NO_CARD, profile)] = kind, min(milli // MILLI, MAX_NODE_SLICES)
    return layout
