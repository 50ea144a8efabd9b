"""Every change of a task's state. Each gives one reply."""

from typing import Final

from rackfit_placer.core import accounting
from rackfit_placer.core.accounts import FACTOR_UNIT
from rackfit_placer.core.changes import Kind
from rackfit_placer.core.deadlines import Due
from rackfit_placer.core.nodes import Seat
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.reasons import Why
from rackfit_placer.core.replies import reply_for
from rackfit_placer.core.tasks import HOLDING, Task
from rackfit_proto.events_pb2 import Finish
from rackfit_proto.scheduler_pb2 import (
    CANCELLED,
    FAILED,
    FINISHED,
    PLACED,
    QUEUED,
    REJECTED,
    RUNNING,
    STATE_UNSPECIFIED,
    STOPPING,
    TIMEOUT,
    State,
)
from rackfit_proto.units import INT64_MAX, SECOND_NS, ceil_div

STOP_WAIT_NS: Final = 30 * SECOND_NS
# What a STOPPING task is to become, and the reason that its executor is given.
_STOP_REASONS: Final = {CANCELLED: "Cancelled", TIMEOUT: "TimeLimit", QUEUED: "NodeRemoved"}
_NODE_REMOVED: Final = Why("NodeRemoved", "The task's node was removed, so it is queued again.")


def announce(pool: Pool, task: Task, state: State.ValueType, why: Why | None = None) -> None:
    task.state = state
    task.revision += 1
    task.changed_ns = pool.now_ns
    pool.changes[Kind.TASK, task.name] = None
    pool.replies.append(reply_for(task, why))


def set_deadline(pool: Pool, task: Task, deadline_ns: int) -> None:
    if deadline_ns != task.deadline_ns:
        task.deadline_ns = deadline_ns
        pool.deadlines.set(Due.TASK, task.arrival, deadline_ns or None, task)
        pool.changes[Kind.TASK, task.name] = None


def limit_time(pool: Pool, task: Task) -> None:
    """It runs until its time limit, or until its own use reaches `Max_cpu_mins_pj`."""
    shape, qos, _, _ = task.claim
    ends = [task.placed_ns + task.time_limit_s * SECOND_NS] if task.time_limit_s else []
    rules = pool.rules.get(qos)
    if rules and (cap := rules.cpu_minutes_per_task) and shape.cpu:
        lasts_ns = ceil_div(cap.value * cap.unit, shape.cpu * shape.members * FACTOR_UNIT)
        # 0 would mean no deadline.
        ends.append(max(task.placed_ns + lasts_ns, pool.now_ns, 1))
    set_deadline(pool, task, min((end for end in ends if end <= INT64_MAX), default=0))


def occupy(pool: Pool, task: Task) -> None:
    if not task.inline:
        for seat in task.seats:
            if not seat.lost:
                pool.fleet.book(task.claim.shape, seat)
                pool.tasks_on[seat.node][task] = None
    accounting.take(pool, task)


def place(
    pool: Pool, task: Task, seats: list[Seat], time_limit_s: int, state: State.ValueType = PLACED
) -> None:
    task.seats, task.placed_ns, task.time_limit_s = seats, pool.now_ns, time_limit_s
    occupy(pool, task)
    limit_time(pool, task)
    announce(pool, task, state)


def reject(pool: Pool, task: Task, why: Why) -> None:
    if task.live_claim:
        accounting.count_submitted(pool, task.live_claim, -1)
    task.request = b""
    task.reason, task.rejection = why
    pool.tasks.note_end(task)
    announce(pool, task, REJECTED)


def started(pool: Pool, task: Task) -> None:
    if task.state == PLACED:
        announce(pool, task, RUNNING)


def finish(pool: Pool, task: Task, result: Finish.Result.ValueType) -> None:
    if task.state == STOPPING:
        _leave_nodes(pool, task, task.fate)
    elif task.state in HOLDING:
        _leave_nodes(pool, task, FINISHED if result == Finish.SUCCEEDED else FAILED)


def cancel(pool: Pool, task: Task) -> None:
    if task.state == QUEUED:
        pool.queue.remove(task)
        _end(pool, task, CANCELLED)
    elif task.state == STOPPING and task.fate != CANCELLED:
        task.fate, task.reason = CANCELLED, _STOP_REASONS[CANCELLED]
        announce(pool, task, STOPPING)
    else:
        stop(pool, task, CANCELLED)


def stop(pool: Pool, task: Task, fate: State.ValueType) -> None:
    """An executor launches only on RUNNING, so the nodes of a task that is PLACED are idle."""
    if task.state == PLACED:
        _leave_nodes(pool, task, fate)
    elif task.state == RUNNING:
        accounting.withdraw_promise(pool, task)
        task.fate, task.reason = fate, _STOP_REASONS[fate]
        set_deadline(pool, task, max(pool.now_ns, pool.active_since_ns) + STOP_WAIT_NS)
        announce(pool, task, STOPPING)


def expire(pool: Pool, task: Task) -> None:
    if task.state == STOPPING:
        _leave_nodes(pool, task, task.fate)
    else:
        stop(pool, task, TIMEOUT)


def lose_node(pool: Pool, task: Task, node: str) -> None:
    task.seats = [seat._replace(lost=True) if seat.node == node else seat for seat in task.seats]
    pool.changes[Kind.TASK, task.name] = None
    if all(seat.lost for seat in task.seats):
        _leave_nodes(pool, task, task.fate or QUEUED)
    else:
        stop(pool, task, QUEUED)


def _leave_nodes(pool: Pool, task: Task, state: State.ValueType) -> None:
    if not task.inline:
        freed = {s.node: pool.fleet.book(task.claim.shape, s, -1) for s in task.seats if not s.lost}
        for name, node in freed.items():
            del pool.tasks_on[name][task]
            pool.queue.room_gained(node)
    accounting.give_back(pool, task)
    set_deadline(pool, task, 0)
    task.seats, task.placed_ns, task.time_limit_s = (), 0, 0
    task.fate, task.reason = STATE_UNSPECIFIED, ""
    if state == QUEUED:
        task.attempt += 1
        pool.queue.add(task)
        announce(pool, task, QUEUED, _NODE_REMOVED)
        pool.requeued.append((task, pool.replies[-1]))
    else:
        _end(pool, task, state)


def _end(pool: Pool, task: Task, state: State.ValueType) -> None:
    accounting.count_submitted(pool, task.claim, -1)
    pool.tasks.note_end(task)
    announce(pool, task, state)
