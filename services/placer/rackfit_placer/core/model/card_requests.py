"""Reading what a task asks of GPUs, in any of its spellings."""

import re
from collections.abc import Mapping
from typing import Final

from rackfit_placer.core.model.cards import CardFilter, CardKind, CardNeed
from rackfit_proto import keys, mig
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.scheduler_pb2 import GpuRequest
from rackfit_proto.units import MIB, MILLI, whole_quantity

_ANY_CARD: Final = CardFilter()
_AKASH: Final = re.compile(r"vendor/[^/]+/model/", re.IGNORECASE)


def card_need(
    gpu: GpuRequest, gpu_keys: Mapping[str, int], annotations: Mapping[str, str]
) -> CardNeed | None:
    fields = {"gpu.count": gpu.count, "gpu.milli": gpu.milli, "gpu.memoryMiB": gpu.memoryMiB}
    given = [(way, amount) for way, amount in (fields | dict(gpu_keys)).items() if amount]
    card_filter = _card_filter(gpu, annotations)
    if len(given) > 1:
        raise InvalidInputError(f"{given[0][0]} and {given[1][0]} are both set; give only one.")
    if not given:
        if card_filter != _ANY_CARD:
            raise InvalidInputError("gpu has filters but no amount: set count, milli or memoryMiB.")
        return None
    way, amount = given[0]
    if way == "gpu.milli":
        if amount > MILLI:
            raise InvalidInputError(f"gpu.milli is {amount}; a share is 1 to {MILLI}.")
        return CardNeed(1, amount, 0, card_filter)
    if way in ("gpu.memoryMiB", keys.GPU_MEMORY):
        large_enough = max(card_filter.min_memory, amount * MIB)
        return CardNeed(1, 0, amount * MIB, card_filter._replace(min_memory=large_enough))
    return CardNeed(amount, MILLI, 0, card_filter)


def slice_need(
    gpu: GpuRequest,
    gpu_keys: Mapping[str, int],
    mig_keys: Mapping[str, int],
    annotations: Mapping[str, str],
) -> CardNeed:
    """For a task that names a profile. `mig_keys` are in thousandths, as all counters are."""
    others = {"gpu.milli": gpu.milli, "gpu.memoryMiB": gpu.memoryMiB, **gpu_keys}
    ways = [*(["gpu.profile"] if gpu.profile else []), *mig_keys]
    ways += (way for way, amount in others.items() if amount)
    ways += ["gpu.count"] if gpu.count and not gpu.profile else []
    if len(ways) > 1:
        raise InvalidInputError(
            f"{ways[0]} and {ways[1]} are both set; ask for one MIG profile, with a count."
        )
    profile, milli = gpu.profile, gpu.count * MILLI
    for key, amount in mig_keys.items():
        profile, milli = mig.profile_of(key), amount
    mig.check_profile("gpu.profile", profile)
    if not milli or milli % MILLI:
        raise InvalidInputError(f"{ways[0]} needs a count of slices, which is a whole number.")
    card_filter = _card_filter(gpu, annotations)._replace(profile=profile)
    return CardNeed(milli // MILLI, MILLI, 0, card_filter)


def _card_filter(gpu: GpuRequest, annotations: Mapping[str, str]) -> CardFilter:
    """Akash's spelling may stand for a model, or be an annotation's key with the value `true`."""
    attributes = sorted(
        k for k, value in annotations.items() if value == "true" and _AKASH.match(k)
    )
    spelt = [*gpu.models, *attributes]
    models = frozenset(model.lower() for model in spelt)
    any_of: frozenset[CardKind] = frozenset()
    if any(model.startswith("vendor/") for model in models):
        any_of = frozenset(map(_akash_kind, filter(None, spelt)))
        models = frozenset(kind.model for kind in any_of)
        if "" in models:
            models = frozenset()
    smallest = gpu.minCardMemoryMiB * MIB
    return CardFilter(models, gpu.vendor.lower(), gpu.interface.lower(), smallest, any_of)


def _akash_kind(text: str) -> CardKind:
    if not text.lower().startswith("vendor/"):
        return CardKind(model=text.lower())
    parts = text.split("/")
    given = {key.lower(): value for key, value in zip(parts[::2], parts[1::2], strict=False)}
    known = given.keys() <= {"vendor", "model", "ram", "interface"}
    if not known or 2 * len(given) != len(parts) or not all(parts) or "model" not in given:
        raise InvalidInputError(
            f"gpu.models has {quoted(text)}, which is not like "
            "vendor/nvidia/model/a100[/ram/80Gi][/interface/sxm]."
        )
    return CardKind(
        given["vendor"].lower(),
        "" if given["model"] == "*" else given["model"].lower(),
        given.get("interface", "").lower(),
        whole_quantity(f"The ram of {quoted(text)}", given.get("ram", "0")),
    )
