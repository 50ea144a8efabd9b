"""Turning a cluster's or a catalogue's own listing into events."""

from pathlib import Path
from typing import Final

from rackfit.files import numbered_lines
from rackfit.importers import sacctmgr
from rackfit.importers.listing import Imported, Listing
from rackfit_proto.errors import InvalidInputError

MAX_LISTING_CHARS: Final = 256 << 20


def import_file(path: Path) -> Imported:
    lines, size = [], 0
    for line in numbered_lines(path):
        size += len(line[1])
        if size > MAX_LISTING_CHARS:
            raise InvalidInputError(f"{path} is longer than {MAX_LISTING_CHARS} characters.")
        lines.append(line)
    if not lines:
        raise InvalidInputError(f"{path} is empty.")
    if imported := sacctmgr.read(Listing(path, lines)):
        return imported
    raise InvalidInputError(
        f"{path} is not a listing that rackfit reads. It reads `sacctmgr show qos`, as a table or "
        "with -p or -P, with its headings and a Name column."
    )
