"""The lines of Slurm's configuration files."""

import re
from collections.abc import Iterator
from typing import Final

from rackfit.importers.listing import Line, Listing
from rackfit_proto.errors import InvalidInputError, quoted

_PAIR: Final = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s"]+))(?:\s+|$)')


def statements(listing: Listing) -> Iterator[Line]:
    """The lines without their comments. One that ends in a backslash goes on in the next."""
    start, parts = 0, list[str]()
    for number, line in listing.lines:
        if parts and number != start + len(parts):
            yield start, "".join(parts)  # It went on in a blank line.
            parts = []
        start = start if parts else number
        text = re.split(r"(?<!\\)#", line, maxsplit=1)[0].rstrip()
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\") or number == listing.lines[-1][0]:
            yield start, "".join(parts)
            parts = []


def pairs(text: str) -> Iterator[tuple[str, str]]:
    """The keys are in lower case."""
    position = 0
    while position < len(text):
        if not (pair := _PAIR.match(text, position)):
            raise InvalidInputError(f"{quoted(text[position:])} is not like Key=value.")
        yield pair[1].lower(), pair[2] or pair[3] or ""
        position = pair.end()
