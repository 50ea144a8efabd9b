"""The MIG slices of one host, from `nvidia-smi -L`."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Final

from rackfit.importers.listing import Listing
from rackfit_proto import mig
from rackfit_proto.akash_pb2 import Slice
from rackfit_proto.errors import quoted

_CARD: Final = re.compile(r"\s*GPU\s+([0-9]{1,4}): .*\(UUID:\s*([^\s)]+)\)\s*", re.IGNORECASE)
_SLICE: Final = re.compile(
    r"\s*MIG\s+(\S+)\s+Device\s+[0-9]+:\s*\(UUID:\s*([^\s)]+)\)\s*", re.IGNORECASE
)

Slices = dict[tuple[int, str], list[Slice]]  # By the index and the UUID of their card.


def take_slices(listing: Listing) -> tuple[Slices, Listing]:
    """With the listing that is left when those lines are taken out."""
    slices, rest, card = defaultdict[tuple[int, str], list[Slice]](list), [], None
    for number, line in listing.lines:
        if found := _CARD.fullmatch(line):
            slices[card := (int(found[1]), found[2])] = []
        elif (found := _SLICE.fullmatch(line)) and card and mig.is_profile(found[1].lower()):
            slices[card].append(Slice(profile=found[1].lower(), uuid=found[2]))
        elif card and re.match(r"(?i)\s*MIG\s.*Device", line):
            raise listing.fault(number, f"{quoted(line.strip())} is no slice that rackfit knows.")
        else:
            rest.append((number, line))
    return slices, replace(listing, lines=rest)
