"""Waiting tasks, kept so that a change looks only at those that it could let start.

Tasks with equal claims form a line. A line that cannot start is parked at the gate of whatever
stopped it, with all other lines that the same thing stops. A change wakes the gates that it could
lift, and the first line to be stopped again closes its gate for all behind it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from operator import attrgetter
from typing import Final, NamedTuple

from sortedcontainers import SortedKeyList, SortedList

from rackfit_placer.core.claims import Claim
from rackfit_placer.core.deadlines import Deadlines, Due
from rackfit_placer.core.nodes import Node
from rackfit_placer.core.tasks import Task

# Lower goes first. The task's arrival follows it, so no two lines tie.
Standing = tuple[int, int]
Place = tuple[int, int, int]


class Hold(NamedTuple):
    """Why a claim cannot start, in terms of what could change that."""

    key: Hashable  # Equal for claims that stay stopped as long as this one does.
    signals: tuple[Hashable, ...] = ()
    wants_room_on: Callable[[Node], bool] | None = None
    lifts_ns: int | None = None


_NOT_JUDGED: Final = Hold(None)


class Gate:
    __slots__ = ("hold", "lines", "listed", "number")

    def __init__(self, number: int, hold: Hold) -> None:
        self.number = number
        self.hold = hold
        self.lines: SortedList[tuple[Place, Line]] = SortedList()
        self.listed: Place | None = None  # Its place among the woken gates.


class Line:
    __slots__ = ("claim", "gate", "place", "tasks")
    gate: Gate
    place: Place

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.tasks: SortedKeyList[Task, int] = SortedKeyList(key=attrgetter("arrival"))


class Queue:
    def __init__(self, deadlines: Deadlines, standing: Callable[[Claim], Standing]) -> None:
        self.lines: dict[Claim, Line] = {}
        self._deadlines = deadlines
        self._standing = standing
        self._lines_by_user: dict[str, dict[Line, None]] = {}
        self._gates: dict[Hashable, Gate] = {}
        self._numbers = count()
        self._listeners: defaultdict[Hashable, dict[Gate, None]] = defaultdict(dict)
        self._wanting_room: dict[Gate, Callable[[Node], bool]] = {}
        self._woken: SortedList[tuple[Place, Gate]] = SortedList()

    def add(self, task: Task, hold: Hold = _NOT_JUDGED) -> None:
        line = self.lines.get(task.claim)
        if line:
            task.live_claim = line.claim  # One copy serves the line.
            line.tasks.add(task)
            self._reorder(line)
        else:
            line = self.lines[task.claim] = Line(task.claim)
            self._lines_by_user.setdefault(line.claim.user, {})[line] = None
            line.tasks.add(task)
            self._park(line, hold)

    def remove(self, task: Task) -> None:
        line = self.lines[task.claim]
        line.tasks.remove(task)
        if line.tasks:
            self._reorder(line)
            return
        self._unpark(line)
        del self.lines[line.claim], self._lines_by_user[line.claim.user][line]
        if not self._lines_by_user[line.claim.user]:
            del self._lines_by_user[line.claim.user]

    def first_woken(self) -> Task | None:
        """The next task to judge. Follow with `remove` or `hold`."""
        return self._woken[0][1].lines[0][1].tasks[0] if self._woken else None

    def hold(self, claim: Claim, hold: Hold) -> None:
        line = self.lines[claim]
        if line.gate.hold.key == hold.key:
            self._close(line.gate, hold)
        else:
            self._unpark(line)
            self._park(line, hold)

    def signal(self, signal: Hashable) -> None:
        for gate in self._listeners.get(signal, ()):
            self.wake(gate)

    def room_gained(self, node: Node) -> None:
        for gate, wants_room_on in self._wanting_room.items():
            if gate.listed is None and wants_room_on(node):
                self.wake(gate)

    def wake(self, gate: Gate) -> None:
        self._list(gate, gate.lines[0][0])

    def judge_again(self, qos: str | None = None) -> None:
        """For when the rules changed: those of one QoS, or all."""
        for line in self.lines.values():
            if qos in (None, line.claim.qos):
                self._unpark(line)
                self._park(line, _NOT_JUDGED)

    def reorder(self, users: Iterable[str]) -> None:
        for user in users:
            for line in self._lines_by_user.get(user, ()):
                self._reorder(line)

    def _place_of(self, line: Line) -> Place:
        return *self._standing(line.claim), line.tasks[0].arrival

    def _reorder(self, line: Line) -> None:
        place, gate = self._place_of(line), line.gate
        if place != line.place:
            gate.lines.remove((line.place, line))
            line.place = place
            gate.lines.add((place, line))
            if gate.listed:
                self.wake(gate)

    def _park(self, line: Line, hold: Hold) -> None:
        gate = self._gates.get(hold.key)
        if gate is None:
            gate = self._gates[hold.key] = Gate(next(self._numbers), _NOT_JUDGED)
        line.gate, line.place = gate, self._place_of(line)
        gate.lines.add((line.place, line))
        if hold is _NOT_JUDGED:
            self.wake(gate)
        else:
            self._close(gate, hold)

    def _unpark(self, line: Line) -> None:
        gate = line.gate
        gate.lines.remove((line.place, line))
        if not gate.lines:
            del self._gates[gate.hold.key]
            self._close(gate, _NOT_JUDGED)
        elif gate.listed:
            self.wake(gate)

    def _close(self, gate: Gate, hold: Hold) -> None:
        self._list(gate, None)
        for signal in gate.hold.signals:
            del self._listeners[signal][gate]
            if not self._listeners[signal]:
                del self._listeners[signal]
        gate.hold = hold
        for signal in hold.signals:
            self._listeners[signal][gate] = None
        if hold.wants_room_on:
            self._wanting_room[gate] = hold.wants_room_on
        else:
            self._wanting_room.pop(gate, None)
        self._deadlines.set(Due.GATE, gate.number, hold.lifts_ns, gate)

    def _list(self, gate: Gate, place: Place | None) -> None:
        if gate.listed == place:
            return
        if gate.listed:
            self._woken.remove((gate.listed, gate))
        gate.listed = place
        if place:
            self._woken.add((place, gate))
