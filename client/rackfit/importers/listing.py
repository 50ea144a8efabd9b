"""What every importer takes and gives."""

from dataclasses import dataclass, field
from pathlib import Path

from rackfit.files import at_line
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError

Line = tuple[int, str]


@dataclass(frozen=True)
class Listing:
    path: Path
    lines: list[Line]  # With their numbers, and without the blank ones.

    def fault(self, number: int, cause: object) -> InvalidInputError:
        return at_line(self.path, number, cause)


@dataclass
class Imported:
    summary: str
    events: list[Event]
    left_out: list[str] = field(default_factory=list)
