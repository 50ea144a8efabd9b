"""An array: one task that stands for it, and an element for each index.

The elements are tasks like any other, but share the array's message. The array holds no nodes and
is not in the queue. Its dependencies, its start time and its throttle bar its elements, and its
state follows from theirs.
"""

from collections.abc import Callable
from itertools import count

from rackfit_placer.core.model.changes import RecordKind
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.model.why import Why
from rackfit_placer.core.pool import lifecycle, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.tasks.outbox import Notice
from rackfit_placer.core.tasks.register import weight
from rackfit_placer.core.tasks.replies import reply_for
from rackfit_placer.core.tasks.task import Array, Task
from rackfit_placer.core.tasks.transitions import NEW, Cause
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.arrays import element_names, index_in
from rackfit_proto.scheduler_pb2 import CANCELLED, FAILED, FINISHED, QUEUED, RUNNING, ServerReply


def accept(pool: Pool, task: Task, wanted: wire.Task, request: Request) -> None:
    """Queues the elements. Nobody hears of them until `announce_new`, after a pass."""
    tasks, size = pool.tasks, wanted.array.count
    array = task.array = Array(wanted.array.maxRunning, {QUEUED: size, NEW: size})
    task.state, wait_s, now_ns = QUEUED, task.max_wait_s, pool.now_ns
    occupancy.accept(pool, task, request)
    elements = array.elements = [
        Task(name, b"", arrival, request, QUEUED, parent=task, max_wait_s=wait_s, queued_ns=now_ns)
        for name, arrival in zip(element_names(wanted), count(tasks.arrivals + 1), strict=False)
    ]
    tasks.add_all(elements, weight(elements[0], request))
    occupancy.count_submitted(pool, request, size)
    pool.queue.add_equals(elements)
    for each in elements if wait_s else ():
        lifecycle.limit_wait(pool, each)


def announce_new(pool: Pool, task: Task, explain: Callable[[Task], Why]) -> None:
    """Those that the pass left waiting. There may be 100,000, so one reply is copied for all."""
    assert task.array
    waiting = [each for each in task.array.elements if each.state == QUEUED]
    for each in waiting:
        each.revision, each.changed_ns = each.revision + 1, pool.now_ns
    pool.changes.records.update({(RecordKind.TASK, each.name): None for each in waiting})
    model = reply_for(waiting[-1], explain(waiting[-1])).SerializeToString() if waiting else b""
    for each in waiting:
        reply = (
            reply_for(each, explain(each)) if each.reservation else ServerReply.FromString(model)
        )
        reply.task, reply.element.index, reply.revision = (
            each.name,
            index_in(each.name),
            each.revision,
        )
        pool.outbox.notices.append(Notice(reply, Cause.SUBMIT))
    if task.state == QUEUED:
        lifecycle.announce(pool, task, Cause.SUBMIT, explain(task))


def members(pool: Pool, task: Task) -> list[Task]:
    """The tasks that an event under this name acts on."""
    return pool.tasks.elements_of(task) if task.array else [task]


def to_cancel(pool: Pool, task: Task, by_other: str, reason: str = "") -> list[Task]:
    """The same, last first, so that none comes to the front only to be cancelled."""
    if task.array and not task.ending and task.fate != CANCELLED:
        task.fate, task.controlled_by, task.reason = CANCELLED, by_other, reason
        pool.changes.store(RecordKind.TASK, task.name)
    return members(pool, task)[::-1]


def first_waiting(task: Task) -> Task | None:
    assert task.array
    return next((each for each in task.array.elements if each.state == QUEUED), None)


def element_moved(pool: Pool, element: Task) -> None:
    task = element.parent
    assert task
    assert task.array
    array = task.array
    pool.changes.store(RecordKind.TASK, task.name)
    pool.changes.announce(array.changed)
    if not element.has_begun and (element.started or element.ending):
        element.has_begun, array.not_begun = True, array.not_begun - 1
        if not array.not_begun:
            pool.outbox.moved.append(task)
    if task.ending:
        return
    if array.counts[QUEUED] or array.on_nodes:
        if task.state == QUEUED:
            pool.outbox.arrays_under_way[task] = None
        return
    succeeded = array.counts[FINISHED] == array.counts.total()
    task.state = FINISHED if succeeded else task.fate or FAILED
    task.fate = NEW
    lifecycle.end(pool, task, Cause.ELEMENTS)


def note_running(pool: Pool) -> None:
    """At the end of a pass, since until then a placement can be undone."""
    under_way = pool.outbox.arrays_under_way
    for task in sorted(under_way, key=lambda each: each.arrival):
        if task.state == QUEUED and task.array and task.array.on_nodes:
            task.state = RUNNING
            lifecycle.announce(pool, task, Cause.ELEMENTS)
    under_way.clear()
