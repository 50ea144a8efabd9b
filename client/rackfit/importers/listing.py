"""What every importer takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rackfit.files import at_line
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError

if TYPE_CHECKING:
    from rackfit.importers.history import Job
    from rackfit.importers.pods import Pod

Line = tuple[int, str]


@dataclass(frozen=True)
class Options:
    """What a listing lacks, or leaves open."""

    node: str | None = None
    cpus: str | None = None
    memory: str | None = None
    columns: Sequence[str] = ()
    models: Mapping[str, str] = field(default_factory=dict)  # New names, by old in lower case.
    cordon_tainted: bool = False
    departures: bool = False


@dataclass(frozen=True)
class Listing:
    path: Path
    lines: list[Line]  # With their numbers, and without the blank ones.
    options: Options

    def fault(self, number: int, cause: object) -> InvalidInputError:
        return at_line(self.path, number, cause)


@dataclass
class Imported:
    summary: str
    events: list[Event]
    left_out: list[str] = field(default_factory=list)
    pods: list["Pod"] = field(default_factory=list)  # They become events once the nodes are known.
    jobs: list["Job"] = field(default_factory=list)  # So do these.
