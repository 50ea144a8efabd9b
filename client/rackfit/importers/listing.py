"""What every reader takes and gives."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

from rackfit.importers.trees import Tree
from rackfit.plumbing.files import at_line
from rackfit.plumbing.phrases import some_of
from rackfit_proto import Event, Node, Task
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.events_pb2 import Run

# The commands that give the fullest listings, for warnings and refusals to name.
KUBECTL: Final = "`kubectl get nodes,pods -A -o json`"
SCONTROL: Final = "`scontrol show nodes -d`"
_TOP_LINES: Final = 20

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
    lines: list[Line]  # Each has its number, since the blank ones are left out.
    options: Options

    @property
    def top(self) -> list[Line]:
        """The lines that may hold the listing's start, since a prompt or a title can come first."""
        return self.lines[:_TOP_LINES]

    def fault(self, number: int, cause: object) -> InvalidInputError:
        return at_line(self.path, number, cause)

    @contextmanager
    def at(self, number: int, subject: str = "") -> Iterator[None]:
        """Adds the file and the line to a fault that is raised inside."""
        try:
            yield
        except InvalidInputError as error:
            raise self.fault(number, f"{subject}{error}") from None


class Notes(defaultdict[str, list[str]]):
    """Warnings, each with the names of the nodes or pods that it is about."""

    def __init__(self) -> None:
        super().__init__(list)

    def lines(self) -> list[str]:
        return [f"{note}: {some_of(list(dict.fromkeys(names)))}." for note, names in self.items()]


class Pod(NamedTuple):
    task: Task  # It has no nodeName while it waits.
    cards: list[int]  # The indexes, if Volcano recorded them.
    shares: list[tuple[str, int, int]]  # From HAMi: a card's UUID, MiB, and percent of its cores.
    ended: bool


class Job(NamedTuple):
    name: str
    submit_s: int
    arrival_s: int  # From this time on, nothing but the scheduler held it up.
    cancel_s: int | None  # Set if it was withdrawn before it started.
    last_s: int  # The latest time in its record.
    cluster: str
    partition: str
    task: Task  # It has no name, since the jobs of an array share it.
    run: Run


class Network(NamedTuple):
    summary: str
    levels: list[str]
    labels: Mapping[str, Mapping[str, str]]  # By a node's name.
    warnings: list[str]


SharedCards = Mapping[str, tuple[int, int]]  # Each card's index and MiB, by its UUID.


@dataclass
class Imported:
    summary: str
    events: list[Event]
    left_out: list[str] = field(default_factory=list)
    # Pods and jobs become events later, since their nodes may be in another file.
    pods: list[Pod] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    queues: list[tuple[str, Tree]] = field(default_factory=list)  # Each with its kind.
    networks: list[Network] = field(default_factory=list)
    kubernetes_nodes: dict[str, SharedCards] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        return [event.node for event in self.events if event.HasField("node")]
