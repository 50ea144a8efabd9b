"""Executors for a replay: each reports what its script says, counted from the task's placement."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from rackfit_proto import Event, Finish, ServerReply, State
from rackfit_proto.events_pb2 import Run
from rackfit_proto.roles import SIMULATOR
from rackfit_proto.states import ON_NODES
from rackfit_proto.units import SECOND_NS, set_ns, to_ns

HOLDING: Final = frozenset(ON_NODES)
_QUEUED, _STOPPING, _SUSPENDED = State.QUEUED, State.STOPPING, State.SUSPENDED


class Report(NamedTuple):
    after_ns: int  # Of running, which a suspension interrupts.
    order: int  # Among the events of one instant.
    kind: Literal["started", "finish", "cancel"]
    result: Finish.Result.ValueType = Finish.SUCCEEDED
    member: int | None = None  # Only this one has ended.
    paused_ns: int = 0  # How long the task had been suspended by then.


@dataclass(slots=True)
class Script:
    """For one attempt."""

    reports: list[Report] = field(default_factory=list)
    # Counted from when it is told to stop. None: it stops at once.
    on_stop: list[Report] | None = None


# By attempt. The one under `ANY_ATTEMPT` serves for the rest.
Scripts = Mapping[int, Script]
Casting = Callable[[str], Scripts]  # By the name of a task, or of each element of an array.
ANY_ATTEMPT: Final = 0
STARTS: Final = Report(0, 0, "started")
_STOPS: Final = Report(0, 0, "finish", Finish.STOPPED)


def casting_for(run: Run) -> Casting:
    ends = Report(run.seconds * SECOND_NS, 0, "finish", run.result)
    scripts = {ANY_ATTEMPT: Script([STARTS, ends] if run.HasField("seconds") else [STARTS])}
    return lambda _: scripts


class Stint:
    """One attempt's time on its nodes, as its replies tell it."""

    __slots__ = ("nodes", "paused_ns", "placed_ns", "stopped_after_ns", "suspended_ns")

    def __init__(self, reply: ServerReply) -> None:
        self.nodes = [placement.node for placement in reply.placements]
        self.placed_ns = to_ns(reply.time)
        self.paused_ns = 0
        self.suspended_ns: int | None = None
        self.stopped_after_ns: int | None = None

    def ran_ns(self, now_ns: int) -> int:
        until_ns = now_ns if self.suspended_ns is None else self.suspended_ns
        return until_ns - self.placed_ns - self.paused_ns

    def see(self, reply: ServerReply) -> bool:
        """True if it was suspended, resumed or told to stop."""
        state, changed = reply.state, False
        if (state == _SUSPENDED) != (self.suspended_ns is not None):
            now_ns, changed = to_ns(reply.time), True
            if self.suspended_ns is not None:
                self.paused_ns += now_ns - self.suspended_ns
            self.suspended_ns = now_ns if state == _SUSPENDED else None
        if state == _STOPPING and self.stopped_after_ns is None:
            self.stopped_after_ns, changed = self.ran_ns(to_ns(reply.time)), True
        return changed

    def due_ns(self, report: Report) -> int | None:
        """A suspended task makes only the reports that it made while suspended before."""
        if self.suspended_ns is None:
            return self.placed_ns + self.paused_ns + report.after_ns
        if report.after_ns == self.ran_ns(0) and report.paused_ns >= self.paused_ns:
            return self.placed_ns + report.paused_ns + report.after_ns
        return None


@dataclass(slots=True)
class _Playing:
    stint: Stint
    script: Script
    left: list[Report]
    ticket: int = -1  # Of its one entry in the heap that counts.
    ended_members: frozenset[int | None] = frozenset()


class StandIns:
    def __init__(self) -> None:
        self.scripts: dict[str, Scripts] = {}  # By task.
        self._playing: dict[str, _Playing] = {}
        self._heap: list[tuple[int, int, int, str]] = []
        self._tickets = 0

    def cast(self, name: str, scripts: Scripts | None) -> None:
        """For a new task. With no scripts, the log has its executor's reports."""
        self.scripts.pop(name, None)
        if scripts:
            self.scripts[name] = scripts

    def see(self, reply: ServerReply) -> None:
        name = reply.task
        if name not in self.scripts or not reply.revision:
            return
        if reply.state not in HOLDING:
            self._playing.pop(name, None)  # It keeps its scripts, since it may be requeued.
            return
        playing = self._playing.get(name)
        if playing is None:
            script = self.scripts[name].get(reply.attempt) or self.scripts[name][ANY_ATTEMPT]
            playing = self._playing[name] = _Playing(Stint(reply), script, list(script.reports))
            self._schedule(name, playing)
        was_stopping = playing.stint.stopped_after_ns is not None
        if playing.stint.see(reply):
            if (since_ns := playing.stint.stopped_after_ns) is not None and not was_stopping:
                on_stop = playing.script.on_stop
                for each in [_STOPS] if on_stop is None else on_stop:
                    playing.left.append(each._replace(after_ns=since_ns + each.after_ns))
                playing.left.sort(key=lambda report: report[:2])
            self._schedule(name, playing)

    def next_due(self) -> tuple[int, int] | None:
        """The time and the order of the next report."""
        while self._heap:
            due_ns, order, ticket, name = self._heap[0]
            if name in self._playing and self._playing[name].ticket == ticket:
                return due_ns, order
            heapq.heappop(self._heap)
        return None

    def take(self) -> Event:
        """The report that `next_due` told of."""
        due_ns, _, _, name = heapq.heappop(self._heap)
        playing, event = self._playing[name], Event(by=SIMULATOR)
        report = playing.left.pop(0)
        self._schedule(name, playing)
        set_ns(event.time, due_ns)
        getattr(event, report.kind).task = name
        if report.result:
            event.finish.result = report.result
        if report.member is not None:
            nodes = playing.stint.nodes
            event.finish.node = nodes[report.member]
            playing.ended_members |= {report.member}
            beside = {index for index, node in enumerate(nodes) if node == event.finish.node}
            # A report ends every member on its node, so it waits for the last of them.
            if not report.result and not beside <= playing.ended_members:
                event.tick.SetInParent()
        return event

    def _schedule(self, name: str, playing: _Playing) -> None:
        playing.ticket = self._tickets = self._tickets + 1
        if playing.left and (due_ns := playing.stint.due_ns(playing.left[0])) is not None:
            heapq.heappush(self._heap, (due_ns, playing.left[0].order, playing.ticket, name))
