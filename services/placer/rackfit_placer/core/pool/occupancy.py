"""Keeping every room in step as a task enters or leaves the queue or its nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from rackfit_placer.core.model.changes import RecordKind
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.meter import FACTOR_UNIT
from rackfit_placer.core.tasks.clock import Due
from rackfit_placer.core.tasks.task import NEVER, Task
from rackfit_proto.scheduler_pb2 import PLACED, STOPPING, SUSPENDED
from rackfit_proto.units import INT64_MAX, SECOND_NS, ceil_div

# With so few, it costs little to put the queue in order whenever a task ends.
_FEW_USERS: Final = 32


def accept(pool: Pool, task: Task, request: Request) -> None:
    pool.tasks.accept(task, request)
    if not task.array:
        count_submitted(pool, request, 1)


def count_submitted(pool: Pool, request: Request, count: int) -> None:
    pool.quota.count_submitted(request, count)
    if request.reservation:
        pool.windows.named_by[request.reservation] += count


def set_begin(pool: Pool, task: Task, begin_ns: int) -> None:
    """For a task that is out of the queue, since its class changes with this."""
    task.begin_ns = begin_ns if begin_ns > pool.now_ns else 0
    pool.clock.set(Due.BEGIN, task.arrival, task.begin_ns or None, task)


def join_queue(pool: Pool, task: Task) -> None:
    pool.queue.add(task)
    if task.retry_ns:
        pool.clock.set(Due.BACK_OFF, task.arrival, task.retry_ns, task)


def leave_queue(pool: Pool, task: Task) -> None:
    pool.queue.remove(task)
    pool.reservations.note_dequeued(task)
    if task.retry_ns:
        pool.clock.set(Due.BACK_OFF, task.arrival, None)


@contextmanager
def requeueing(pool: Pool, task: Task) -> Iterator[None]:
    """Goes around a change to a waiting task. It loses any reservation, and is tried again."""
    if task.array:  # Its elements wait in its stead.
        yield
        pool.changes.announce(task.array.changed)
        return
    leave_queue(pool, task)
    yield
    join_queue(pool, task)


def drop_reservation(pool: Pool, task: Task) -> None:
    leave_queue(pool, task)
    join_queue(pool, task)


def occupy(pool: Pool, task: Task) -> None:
    _enter_state(pool, task)
    pool.bookings.book(task)
    pool.reservations.note_placed(task)


def vacate(pool: Pool, task: Task) -> None:
    _leave_state(pool, task)
    set_deadline(pool, task, 0)
    pool.clock.set(Due.EXEMPTION, task.arrival, None)
    pool.reservations.note_vacated(task)
    pool.bookings.release(task)


@contextmanager
def changing_state(pool: Pool, task: Task) -> Iterator[None]:
    """Goes around a change between two of the states that hold nodes, which are charged apart."""
    _leave_state(pool, task)
    if task.state != SUSPENDED:
        task.ran_ns += pool.now_ns - task.since_ns
    task.since_ns = pool.now_ns
    yield
    _enter_state(pool, task)
    pool.bookings.note_task_changed(task)


def _enter_state(pool: Pool, task: Task) -> None:
    pool.quota.charge(task)
    if task.state == SUSPENDED:
        pool.suspended[task] = None
    set_times(pool, task)


def _leave_state(pool: Pool, task: Task) -> None:
    pool.quota.refund(task)
    pool.suspended.pop(task, None)
    if len(pool.quota.fair_share.users) <= _FEW_USERS:
        pool.rank_users(pool.now_ns)


def limit_ns(pool: Pool, task: Task) -> int:
    """It runs until its time limit, its reservation's end, or its use of `Max_cpu_mins_pj`."""
    shape, rules = task.request.shape, pool.quota.rules_for(task.request)
    lasts_ns = task.time_limit_s * SECOND_NS or NEVER
    if rules and (cap := rules.cpu_minutes_per_task) and shape.cpu:
        lasts_ns = min(
            lasts_ns, ceil_div(cap.value * cap.unit, shape.cpu * shape.members * FACTOR_UNIT)
        )
    last_ns = pool.windows.end_ns(task.request) if task.request.reservation else NEVER
    # 0 would mean no deadline.
    return min(
        max(task.since_ns - task.ran_ns + lasts_ns, 1) if lasts_ns < NEVER else NEVER, last_ns
    )


def exempt_until_ns(pool: Pool, task: Task) -> int:
    """Until then, nobody may evict it."""
    rules = pool.quota.rules.get(task.request.qos)
    return task.placed_ns + rules.exempt_ns if rules else 0


def set_times(pool: Pool, task: Task) -> bool:
    """Sets the deadline and the expected end of a task on nodes. True if the deadline moved."""
    if task.state == STOPPING:
        end_ns = deadline_ns = task.deadline_ns
    elif task.state == SUSPENDED:
        end_ns = deadline_ns = NEVER
        if task.resumes_ns:
            end_ns = min(limit_ns(pool, task) + task.resumes_ns - task.since_ns, NEVER)
    else:
        end_ns = deadline_ns = limit_ns(pool, task)
        if task.state == PLACED and pool.settings.startSeconds and not task.inline:
            since_ns = max(task.since_ns, pool.clock.active_since_ns)
            lease_s = pool.settings.startSeconds + task.extended_s
            deadline_ns = min(end_ns, since_ns + lease_s * SECOND_NS)
    moved = set_deadline(pool, task, deadline_ns if deadline_ns < NEVER else 0)
    if not task.inline:
        pool.bookings.set_end(task, (end_ns, task.placed_ns, task.arrival))
        if (until_ns := exempt_until_ns(pool, task)) > pool.clock.now_ns:
            pool.clock.set(Due.EXEMPTION, task.arrival, until_ns, task)
    return moved


def extend_lease(pool: Pool, task: Task) -> bool:
    """If its executor's report may still wait its turn. In steps, since a backlog can end soon."""
    more_s = min(pool.clock.backlog_s - task.extended_s, task.extended_s + 1)
    if more_s <= 0:
        return False
    task.extended_s, task.revision = task.extended_s + more_s, task.revision + 1
    if task.state == STOPPING:
        set_deadline(pool, task, min(task.deadline_ns + more_s * SECOND_NS, INT64_MAX))
    set_times(pool, task)
    return True


def set_deadline(pool: Pool, task: Task, deadline_ns: int) -> bool:
    pool.clock.set(Due.TASK, task.arrival, deadline_ns or None, task)
    if moved := deadline_ns != task.deadline_ns:
        task.deadline_ns = deadline_ns
        pool.changes.store(RecordKind.TASK, task.name)
    return moved
