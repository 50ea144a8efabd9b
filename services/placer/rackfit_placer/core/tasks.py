"""The tasks that a pool knows: live ones, and ended ones until they are forgotten."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from rackfit_placer.core.claims import Claim
from rackfit_placer.core.nodes import Seat
from rackfit_proto.scheduler_pb2 import (
    PLACED,
    QUEUED,
    RUNNING,
    STATE_UNSPECIFIED,
    STOPPING,
    State,
)

HOLDING: Final = frozenset({PLACED, RUNNING, STOPPING})


@dataclass(slots=True, eq=False)
class Task:
    name: str
    request: bytes  # Serialized so that equal tasks have equal bytes. Empty once rejected.
    arrival: int
    live_claim: Claim | None = None
    state: State.ValueType = QUEUED
    reason: str = ""  # A waiting task's is worked out when asked for.
    rejection: str = ""
    attempt: int = 1
    revision: int = 0
    ending: int = 0  # How many tasks had ended once this one had.
    changed_ns: int = 0
    placed_ns: int = 0
    time_limit_s: int = 0
    deadline_ns: int = 0
    seats: Sequence[Seat] = ()
    fate: State.ValueType = STATE_UNSPECIFIED  # What it becomes after STOPPING.
    inline: bool = False

    @property
    def claim(self) -> Claim:
        assert self.live_claim, "an ended task claims nothing"
        return self.live_claim


class Tasks:
    def __init__(self) -> None:
        self.by_name: dict[str, Task] = {}
        self.ended: OrderedDict[str, Task] = OrderedDict()
        self.arrivals = 0
        self.endings = 0

    def add(self, name: str, request: bytes) -> Task:
        """A rejected task of the same name gives way, and its revisions go on."""
        self.arrivals += 1
        task = self.by_name[name] = Task(name, request, self.arrivals)
        if rejected := self.ended.pop(name, None):
            task.revision = rejected.revision
        return task

    def note_end(self, task: Task) -> None:
        self.endings += 1
        task.ending = self.endings
        task.live_claim = None
        self.ended[task.name] = task

    def forget(self, ended_by_ns: int, keep: int) -> list[str]:
        """Drop the tasks that ended long ago, or before `keep` others."""
        names = []
        for task in self.ended.values():
            if task.changed_ns > ended_by_ns and self.endings - task.ending < keep:
                break
            names.append(task.name)
        for name in names:
            del self.ended[name], self.by_name[name]
        return names
