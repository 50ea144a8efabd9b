"""Which blocker stops a task, and a task's status with that explained."""

from typing import Final

from rackfit_placer.core.model.why import Why
from rackfit_placer.core.pool import arrays
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.queue.blocker import Blocker
from rackfit_placer.core.scheduling.account_blockers import (
    LendingClosed,
    NoHeadroomToReclaim,
    NotAllowed,
    NothingToReclaim,
    WouldProvokeReclaim,
)
from rackfit_placer.core.scheduling.backfill import Attempt, Reserved
from rackfit_placer.core.scheduling.borrowing import attempt_to_place
from rackfit_placer.core.scheduling.evicting import covers_of, may_evict
from rackfit_placer.core.scheduling.own_blockers import Barred, is_barred
from rackfit_placer.core.scheduling.quota_blockers import (
    AfterAttempt,
    NoSuchQos,
    OverLimit,
    OverThreshold,
    QuotaLentToPassers,
    QuotaReserved,
)
from rackfit_placer.core.scheduling.room_blockers import (
    AwaitingVictims,
    NodesSetAside,
    NoNodeFits,
    NoRoom,
    NoVictims,
    RoomReserved,
)
from rackfit_placer.core.tasks.attempts import describe_attempt
from rackfit_placer.core.tasks.replies import reply_for, reply_without_task
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.scheduler_pb2 import QUEUED, UNKNOWN, ServerReply
from rackfit_proto.units import set_ns

_UNKNOWN: Final = Why("", "There is no such task, or it ended long enough ago to be forgotten.")


def diagnose(pool: Pool, task: Task) -> Blocker:
    """For a task that waits. Changes nothing."""
    if task.array:
        task = arrays.first_waiting(task) or task
    if is_barred(pool, task):
        return Barred(pool, task, lambda: blocker_for(pool, task, attempt_to_place(pool, task)))
    return blocker_for(pool, task, attempt_to_place(pool, task))


def blocker_for(pool: Pool, task: Task, attempt: Attempt) -> Blocker:
    return _kind_of(pool, task, attempt)(pool, task, attempt)


def _kind_of(pool: Pool, task: Task, attempt: Attempt) -> type[AfterAttempt]:
    request, verdict = task.request, attempt.verdict
    if request.qos not in pool.quota.rules:
        return NoSuchQos
    if task.reservation:
        return AwaitingVictims
    if request.account and not pool.quota.allows(request):
        return NotAllowed
    if verdict.breach and may_evict(pool, task, verdict):
        return NoHeadroomToReclaim
    if verdict.breach:
        return QuotaLentToPassers if task.arrival in pool.reservations.passers else OverLimit
    if not verdict.may_start:
        return OverThreshold
    if attempt.reserved is Reserved.GUARANTEE:
        return WouldProvokeReclaim
    if attempt.reserved is Reserved.LENDING:
        return LendingClosed
    if attempt.reserved is Reserved.QUOTA:
        return QuotaReserved
    shape = pool.shape_for(task, verdict.time_limit_s)
    if not attempt.reserved and not pool.bookings.fits_when_idle(shape):
        return NodesSetAside if pool.bookings.fits_when_idle(request.shape) else NoNodeFits
    if covers_of(pool, task):
        return NothingToReclaim
    if pool.quota.rules.victims_of(request.qos):
        return NoVictims
    return RoomReserved if attempt.reserved else NoRoom


def status_of(pool: Pool, name: str) -> ServerReply:
    task = pool.tasks.by_name.get(name)
    if task is None:
        return reply_without_task(name, UNKNOWN, pool.now_ns, _UNKNOWN)
    return reply_for(task, diagnose(pool, task).explain() if task.state == QUEUED else None)


def add_outlook(pool: Pool, reply: ServerReply) -> None:
    """Tells a live task its attempt so far, and one that waits its position and reserved start."""
    task = pool.tasks.by_name.get(reply.task)
    if task and not task.ending and not reply.HasField("record"):
        describe_attempt(task, pool.now_ns, reply.record)
    if task and reply.state == QUEUED:
        task = (arrays.first_waiting(task) if task.array else None) or task
        reply.queuePosition = pool.queue.position_of(task)
        reservation = pool.reservations.of(task)
        if reservation and reservation.start_ns:
            set_ns(reply.expectedStart, reservation.start_ns)
