"""The only way to look at a pool from outside the core. Nothing here changes it."""

import copy
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Final, NamedTuple

from rackfit_placer.core.handlers.arrivals import conflict, read_with_defaults
from rackfit_placer.core.handlers.permissions import denial
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.placer import TASK_EVENTS, Placer
from rackfit_placer.core.pool.arrays import first_waiting
from rackfit_placer.core.scheduling.diagnosis import add_outlook, diagnose, status_of
from rackfit_placer.core.storage.records import records_of
from rackfit_placer.core.tasks.attempts import describe_attempt
from rackfit_placer.core.tasks.replies import reply_for
from rackfit_placer.core.tasks.task import NEVER, Task
from rackfit_placer.core.view.accounts import AccountsView
from rackfit_placer.core.view.clearings import Clearing, Clearings, may_move
from rackfit_placer.core.view.estimates import Estimates, estimate_starts
from rackfit_placer.core.view.nodes import FleetView
from rackfit_placer.core.view.obstacles import Obstacles
from rackfit_placer.core.view.relations import RelationsView
from rackfit_placer.core.view.usage import QuotaView
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.arrays import element_names
from rackfit_proto.events_pb2 import Event, Reservation, Settings
from rackfit_proto.qos import NORMAL
from rackfit_proto.scheduler_pb2 import ServerReply, State


class TaskState(NamedTuple):
    name: str
    request: Request
    state: State.ValueType
    revision: int
    changed_ns: int
    placements: Sequence[Placement]
    inline: bool
    message: bytes  # The `Task` as it now stands, with its defaults and updates.
    array_name: str  # Of an element.


class KnownTask(NamedTuple):
    name: str
    state: State.ValueType
    user: str
    account: str
    qos: str
    array_name: str
    is_array: bool


class View:
    """It follows its placer. What it gives out is frozen, and stays as it was."""

    def __init__(self, placer: Placer) -> None:
        self._pool = placer.pool
        self.fleet = FleetView(placer.pool)
        self.quota = QuotaView(placer.pool)
        self.accounts = AccountsView(placer.pool)
        self.relations = RelationsView(placer.pool)

    @property
    def now_ns(self) -> int:
        return self._pool.clock.now_ns

    @property
    def settings(self) -> Settings:
        return copy.copy(self._pool.settings)

    @property
    def task_count(self) -> int:
        """With the ended tasks that are still remembered."""
        return len(self._pool.tasks.by_name)

    @property
    def live_task_count(self) -> int:
        """Not counting the tasks that only stand for arrays."""
        return self._pool.tasks.live - self._pool.tasks.live_arrays

    @property
    def has_live_arrays(self) -> bool:
        return bool(self._pool.tasks.live_arrays)

    @property
    def next_end_ns(self) -> int | None:
        """When the first task on nodes is expected to leave them."""
        ends = self._pool.bookings.ends
        return ends[0][0][0] if ends and ends[0][0][0] < NEVER else None

    def records(self, *, ended_tasks: bool = True) -> dict[str, bytes]:
        """What the state topic would hold. `Placer(records)` is a copy of the pool."""
        return records_of(self._pool, ended_tasks=ended_tasks)

    def fork(self, *, ended_tasks: bool = False) -> Placer:
        """A copy to try events on."""
        return Placer(self.records(ended_tasks=ended_tasks))

    def estimates(self, names: Collection[str], most_steps: int = 100_000) -> Estimates:
        """When these waiting tasks would start. It costs a copy of the pool, run forward."""
        return estimate_starts(self.fork(), names, most_steps)

    def reservations(self) -> list[Reservation]:
        """Those that have not ended, by their starts."""
        return [copy.copy(window.record) for window in self._pool.windows.unended]

    def known_tasks(self) -> Iterator[KnownTask]:
        """With those that have ended and are remembered, oldest first."""
        for task in sorted(self._pool.tasks.by_name.values(), key=attrgetter("arrival")):
            qos = task.request.qos
            if task.ending and task.state != wire.REJECTED:
                qos = task.fill(wire.Task()).qos.lower() or NORMAL
            is_array = task.array is not None
            yield KnownTask(task.name, task.state, *task.owner, qos, task.array_name, is_array)

    def runnable_under(self, wanted: wire.Task) -> Iterable[str]:
        """Of a task that has just arrived: its elements' names if it is an array, else its own."""
        return element_names(wanted) if self.is_array(wanted.name) else [wanted.name]

    def array_of(self, name: str) -> str:
        return self._pool.tasks.by_name[name].array_name

    def is_array(self, name: str) -> bool:
        return self._pool.tasks.by_name[name].array is not None

    def rest_of_array(self, name: str) -> list[str]:
        """The remembered elements of an array that has lost some. Otherwise the name itself."""
        task = self._pool.tasks.by_name.get(name)
        if not (task and task.array):
            return [name]
        kept = [each.name for each in self._pool.tasks.elements_of(task)]
        return kept if len(kept) < len(task.array.elements) else [name]

    def first_waiting(self, name: str) -> str:
        """An array's first element that waits, if it has one. Otherwise the name itself."""
        task = self._pool.tasks.by_name.get(name)
        element = first_waiting(task) if task and task.array else None
        return element.name if element else name

    def task(self, name: str) -> TaskState | None:
        """None unless the task is live."""
        task = self._pool.tasks.by_name.get(name)
        if not task or task.ending:
            return None
        message = task.fill(wire.Task()).SerializeToString(deterministic=True)
        return TaskState(*_state_of(task))._replace(message=message)

    def request_of(self, name: str) -> Request:
        return self._pool.tasks.by_name[name].request

    def attempt_so_far(self, name: str) -> wire.Attempt:
        """Of a live task, as the answer to its `status` has it."""
        return describe_attempt(self._pool.tasks.by_name[name], self.now_ns, wire.Attempt())

    def user_of(self, name: str) -> str:
        """Of a task that has ended, too."""
        return self._pool.tasks.by_name[name].owner[0]

    def denial(self, event: Event) -> ServerReply | None:
        """The answer, if the event's sender may not send it."""
        kind = event.WhichOneof("kind") or ""
        return denial(self._pool, kind, event) if kind in TASK_EVENTS else None

    def attempt_of(self, name: str) -> int:
        """0 for a task that is not known."""
        task = self._pool.tasks.by_name.get(name)
        return task.attempt if task else 0

    def live_tasks(self) -> list[str]:
        """Their names, oldest first. Arrays are among them, as well as their elements."""
        live = (task for task in self._pool.tasks.by_name.values() if not task.ending)
        return [task.name for task in sorted(live, key=attrgetter("arrival"))]

    def waiting_tasks(self) -> list[str]:
        """Their names, in the queue's order."""
        return [task.name for task in self._pool.queue.in_order()]

    def tasks_on_nodes(self) -> list[str]:
        """Their names, newest first."""
        tasks = (task for scope in self._pool.quota.scopes.values() for task in scope.on_nodes)
        return [task.name for task in sorted(tasks, key=attrgetter("arrival"), reverse=True)]

    def waiting_by_reason(self, most_lists: int) -> Counter[str]:
        """Each wait list has its first task's reason. Those past the largest few count under ""."""
        lists = self._pool.queue.wait_lists
        sizes = Counter({each: sum(len(c.tasks) for _, c in each.classes) for each in lists})
        by_reason = Counter[str]()
        for wait_list, size in sizes.most_common(most_lists):
            by_reason[diagnose(self._pool, wait_list.first.tasks[0]).explain().reason] += size
        by_reason[""] = sizes.total() - by_reason.total()
        return by_reason

    def reply(self, name: str) -> ServerReply:
        """The task's state. It does not say why the task waits, which costs a search."""
        return reply_for(self._pool.tasks.by_name[name])

    def status(self, name: str, *, outlook: bool = True) -> ServerReply:
        """What a `status` event would be answered with. The outlook costs a walk of the queue."""
        reply = status_of(self._pool, name)
        if outlook:
            add_outlook(self._pool, reply)
        return reply

    def reserved_start_ns(self, name: str) -> int:
        """As the outlook has it, with no walk of the queue. 0 if it is not known."""
        reservation = self._pool.reservations.of(self._pool.tasks.by_name[name])
        return reservation.start_ns if reservation else 0

    def conflict(self, wanted: wire.Task) -> ServerReply | None:
        """For a task whose name is taken: the answer, unless sending it is a mere repeat."""
        known = self._pool.tasks.by_name[wanted.name]
        return conflict(self._pool, known, wanted.SerializeToString(deterministic=True))

    def obstacles(self, name: str) -> Obstacles:
        """Of a task that waits."""
        return Obstacles(self._pool, self._pool.tasks.by_name[name])

    def clearings(self, name: str, staying: Container[str] = ()) -> Iterator[Clearing]:
        """The ways to make room for a waiting task by moving others, cheapest first."""
        return iter(Clearings(self._pool, self._pool.tasks.by_name[name], staying))

    def may_move(self, name: str) -> bool:
        """Whether its QoS lets it be requeued now."""
        return may_move(self._pool, self._pool.tasks.by_name[name])

    def obstacles_if_sent(self, wanted: wire.Task) -> Obstacles:
        newcomer = Task(wanted.name, b"", self._pool.tasks.arrivals + 1)
        newcomer.request = read_with_defaults(self._pool, newcomer, wanted)
        return Obstacles(self._pool, newcomer)


_state_of: Final = attrgetter(*TaskState._fields)
