"""MIG profiles: their spellings, and how much of a card each is."""

import re
from functools import lru_cache
from typing import Final

from rackfit_proto.bounds import MAX_SLICE_NAME_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.gpu_models import model_name
from rackfit_proto.qos import CARD_PARTS

RESOURCE_PREFIX: Final = "nvidia.com/mig-"
# A compute instance, such as 1c.3g.20gb, has the share that its first number says.
_PROFILE: Final = re.compile(r"((?:[1-9]c\.)?[1-9]g\.[0-9]{1,4}gb)([+.-][a-z0-9+.-]+)?")
_USUAL_UNITS: Final = 7
_UNITS: Final = {"a30": 4, "rtxpro6000": 4, "rtxpro4500": 2, "rtxpro5000": 2}


def is_profile(text: str) -> bool:
    return len(text) <= MAX_SLICE_NAME_BYTES and _PROFILE.fullmatch(text) is not None


def check_profile(field: str, text: str) -> None:
    if not is_profile(text):
        raise InvalidInputError(
            f"{field} is {quoted(text)}, not a MIG profile like 1g.10gb or 1g.10gb+me."
        )


def resource_of(profile: str) -> str:
    """The extended resource, whose name can have no plus sign."""
    return RESOURCE_PREFIX + profile.replace("+", ".")


@lru_cache(maxsize=1024)
def profile_of(resource: str) -> str:
    """Empty for an extended resource that is not MIG slices."""
    name = resource.removeprefix(RESOURCE_PREFIX)
    if name == resource or not is_profile(name):
        return ""
    return name.replace("gb.", "gb+", 1)


def units_of(model: str) -> int:
    """How many of the smallest slices make a whole card."""
    return _UNITS.get(model_name(model), _USUAL_UNITS)


def parts_of(profile: str, units: int) -> int:
    """One slice of a card that has so many units, in 7000ths of the card."""
    return CARD_PARTS * min(int(profile[0]), units) // units


def range_of_parts(profile: str) -> tuple[int, int]:
    """The least and the most that one slice is, on any model."""
    return parts_of(profile, _USUAL_UNITS), parts_of(profile, min(_UNITS.values()))
