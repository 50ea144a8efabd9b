"""Letting time pass, and starting every waiting task that can start."""

from typing import Any

from rackfit_placer.core import accounting, admission, lifecycle, reasons
from rackfit_placer.core.changes import Kind
from rackfit_placer.core.deadlines import Due
from rackfit_placer.core.pool import Pool
from rackfit_proto.scheduler_pb2 import QUEUED, TIMEOUT
from rackfit_proto.units import SECOND_NS


def advance(pool: Pool, to_ns: int) -> None:
    """Each deadline fires at its own time."""
    while (due_ns := pool.deadlines.next_ns()) is not None and due_ns <= to_ns:
        accounting.move_clock(pool, max(due_ns, pool.now_ns))
        settle(pool)
    accounting.move_clock(pool, to_ns)
    settings = pool.settings
    ended_by_ns = to_ns - settings.rememberSeconds * SECOND_NS
    for name in pool.tasks.forget(ended_by_ns, settings.rememberTasks):
        pool.changes[Kind.TASK, name] = None


def settle(pool: Pool) -> None:
    """First all that frees room in this instant, then all that takes it."""
    while True:
        while due := pool.deadlines.pop_due(pool.now_ns):
            _fire(pool, *due)
        task = pool.queue.first_woken()
        if task is None:
            break
        verdict = admission.judge(pool, task.claim)
        search = admission.pool_search(pool, task.claim.shape)
        if not verdict.hold and (seats := search(verdict.allowances)):
            pool.queue.remove(task)
            lifecycle.place(pool, task, seats, verdict.assessment.time_limit_s)
        else:
            hold = verdict.hold or admission.hold_for_room(task.claim, verdict, search)
            pool.queue.hold(task.claim, hold)
    while pool.requeued:
        task, reply = pool.requeued.pop()
        if task.state == QUEUED:
            reply.reason, reply.error = reasons.why_waiting(pool, task.claim)


def _fire(pool: Pool, kind: Due, subject: Any) -> None:
    match kind:
        case Due.TASK:
            lifecycle.expire(pool, subject)
        case Due.BUDGET:
            for task in accounting.out_of_budget(pool, subject):
                lifecycle.stop(pool, task, TIMEOUT)
        case Due.DECAY:
            if accounting.decay(pool):
                accounting.arm_period(pool, kind)
        case Due.MIDNIGHT:
            pool.daily_use.close_day(pool.now_ns)
            if pool.daily_use.rows:
                accounting.arm_period(pool, kind)
        case Due.GATE:
            pool.queue.wake(subject)
