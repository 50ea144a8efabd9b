"""The tasks that a pool knows: live ones, and ended ones until they are forgotten."""

import hashlib
from collections import OrderedDict
from typing import Final

from rackfit_placer.core.model.changes import Changes, RecordKind
from rackfit_placer.core.model.request import NO_REQUEST, Request
from rackfit_placer.core.tasks.task import Task
from rackfit_proto import scheduler_pb2
from rackfit_proto.bounds import MAX_ENDED_TASK_BYTES, MEMBER_BYTES

_REMEMBERED_BYTES: Final = 512


def abridged(message: bytes) -> bytes:
    """Enough of a large message to tell a repeat from a conflict. It has no name."""
    if len(message) <= _REMEMBERED_BYTES:
        return message
    return scheduler_pb2.Task(command=[hashlib.sha256(message).hexdigest()]).SerializeToString()


def weight(task: Task, request: Request) -> int:
    """About how many bytes a reply that places the task has."""
    return len(task.message) + MEMBER_BYTES * request.shape.members


def _kept_bytes(task: Task) -> int:
    return len(task.message) + len(task.record)


class Tasks:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.by_name: dict[str, Task] = {}
        self.ended: OrderedDict[str, Task] = OrderedDict()
        self.arrivals = 0
        self.endings = 0
        self.live_bytes = self.ended_bytes = 0
        self.live_bytes_of: dict[str, int] = {}  # By user.
        self.live_arrays = 0

    @property
    def live(self) -> int:
        return len(self.by_name) - len(self.ended)

    def add(self, name: str, message: bytes, now_ns: int) -> Task:
        """A rejected task of the same name gives way, and its revisions go on."""
        self.arrivals += 1
        task = self.by_name[name] = Task(name, message, self.arrivals, queued_ns=now_ns)
        if rejected := self.ended.pop(name, None):  # It kept no message.
            task.revision = rejected.revision
        return task

    def add_all(self, elements: list[Task], weight_of_each: int) -> None:
        """As `add` and `accept`, for an array's. They have the next arrivals already."""
        for each in elements if self.ended else ():
            if rejected := self.ended.pop(each.name, None):
                each.revision = rejected.revision
        self.by_name.update({each.name: each for each in elements})
        self.arrivals += len(elements)
        self._weigh(elements[0].request, weight_of_each * len(elements))

    def accept(self, task: Task, request: Request) -> None:
        task.request = request
        self._weigh(request, weight(task, request))
        self.live_arrays += task.array is not None

    def _weigh(self, request: Request, more_bytes: int) -> None:
        self.live_bytes += more_bytes
        if total := self.live_bytes_of.pop(request.user, 0) + more_bytes:
            self.live_bytes_of[request.user] = total

    def note_end(self, task: Task) -> None:
        if task.request is not NO_REQUEST:
            self._weigh(task.request, -weight(task, task.request))
            self.live_arrays -= task.array is not None
            task.user, task.account = task.owner
        self.endings += 1
        task.ending = self.endings
        task.request = NO_REQUEST
        if self.ended_bytes + _kept_bytes(task) > MAX_ENDED_TASK_BYTES:
            task.message = abridged(task.message)
            if len(task.record) > _REMEMBERED_BYTES:
                task.record = b""  # The history has it.
        self.remember(task)

    def remember(self, task: Task) -> None:
        self.ended[task.name] = task
        self.ended_bytes += _kept_bytes(task)

    def revive(self, task: Task) -> None:
        """An ended task arrives again, behind all others."""
        self.ended_bytes -= _kept_bytes(self.ended.pop(task.name))
        self.arrivals += 1
        task.first_arrival, task.arrival = task.original_arrival, self.arrivals
        task.ending, task.user, task.account, task.record = 0, "", "", b""

    def elements_of(self, array: Task) -> list[Task]:
        """Those that are not forgotten, by their indexes."""
        assert array.array
        return [each for each in array.array.elements if self.by_name.get(each.name) is each]

    def forget(self, ended_by_ns: int, most: int) -> None:
        """Drop the tasks that ended long ago, or before `most` others."""
        names = []
        for task in self.ended.values():
            if task.changed_ns > ended_by_ns and self.endings - task.ending < most:
                break
            names.append(task.name)
        for name in names:
            self.ended_bytes -= _kept_bytes(task := self.ended.pop(name))
            if task.array:  # The collector may never see this cycle.
                task.array.elements.clear()
            del self.by_name[name]
            self._changes.store(RecordKind.TASK, name)
