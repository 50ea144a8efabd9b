"""Starting one task if it can start, by preemption if it may, and else saying what stops it."""

from collections.abc import Hashable, Sequence
from functools import partial

from rackfit_placer.core import admission, backfill, lifecycle, numa, occupancy, reservation
from rackfit_placer.core.admission import Signal, Verdict, signals_for, suits
from rackfit_placer.core.backfill import Attempt, Kept, KeptRoom
from rackfit_placer.core.claims import Shape
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.queue import Hold
from rackfit_placer.core.room_waiters import Size, Want
from rackfit_placer.core.seating import Allowance, find_seats
from rackfit_placer.core.tasks import Keep, Task
from rackfit_placer.core.victims import Eviction, choose_victims
from rackfit_proto.qos import CARDS, NODE
from rackfit_proto.scheduler_pb2 import QUEUED, STOPPING
from rackfit_proto.units import SECOND_NS


def try_start(pool: Pool, task: Task, *, may_preempt: bool = True) -> Attempt | None:
    """None if it was placed, or has evicted and is in the queue again. The task may be new."""
    attempt = backfill.find_room(pool, task)
    if attempt.seats:
        _leave_queue(pool, task)
        _place(pool, task, attempt)
        return None
    if task.keep:
        if not attempt.verdict.hold and admission.fits_empty_fleet(pool, task.claim.shape):
            if any(each.state == STOPPING for each in task.keep.victims):
                return attempt
            # Those to be suspended are left. It goes on while the room is still its own.
            if pool.rules[task.claim.qos].victims and _preempt(pool, task, attempt) is None:
                return None
        # A limit was lowered, or the nodes changed: it waits as any other task does.
        occupancy.leave_queue(pool, task)
        pool.queue.add(task)
        return None
    if may_preempt and not attempt.verdict.hold and pool.rules[task.claim.qos].victims:
        return _preempt(pool, task, attempt)
    return attempt


def _leave_queue(pool: Pool, task: Task) -> None:
    if task.state == QUEUED:
        occupancy.leave_queue(pool, task)


def _place(pool: Pool, task: Task, attempt: Attempt) -> None:
    assert attempt.seats
    task.passed = attempt.passes.arrival if attempt.passes else 0
    lifecycle.place(pool, task, attempt.seats, attempt.verdict.assessment.time_limit_s)


def _preempt(pool: Pool, task: Task, attempt: Attempt) -> Attempt | None:
    verdict, shape = attempt.verdict, task.claim.shape
    time_limit_s, allowances = verdict.assessment.time_limit_s, verdict.allowances
    if not admission.fits_empty_fleet(pool, shape):
        return attempt
    # Nobody is evicted so that a task can get round the reservation of one ahead of it.
    beside_preemptors = KeptRoom(pool, task, time_limit_s, None)
    if attempt.kept and find_seats(pool.fleet, shape, pool.policy, allowances, beside_preemptors):
        return attempt
    reserved = reservation.ahead_of(pool, task)
    kept = KeptRoom(pool, task, time_limit_s, reserved)
    eviction = choose_victims(pool, task, allowances, kept)
    if eviction is None:
        return attempt._replace(passable_s=kept.passable_s)
    proven = backfill.spare_quota(pool, task, Attempt(verdict, eviction.seats), reserved, kept)
    if not proven.seats:
        return proven
    _leave_queue(pool, task)
    _evict(pool, task, eviction, proven)
    return None


def _evict(pool: Pool, task: Task, eviction: Eviction, attempt: Attempt) -> None:
    for victim, only_cpu in eviction.victims:
        if victim in pool.just_placed:
            lifecycle.unplace(pool, victim)
        elif not only_cpu and victim.state != STOPPING:
            lifecycle.evict(pool, victim)
    remaining = [victim for victim, _ in eviction.victims if victim.seats]
    if any(victim.state == STOPPING for victim in remaining):
        # A suspension needs no notice, so it waits until the others have gone.
        task.since_ns, task.time_limit_s = pool.now_ns, attempt.verdict.assessment.time_limit_s
        occupancy.keep_room(pool, Keep(task, eviction.seats, remaining))
        pool.queue.add(task)
        return
    lasts_ns = attempt.verdict.assessment.time_limit_s * SECOND_NS
    for victim in remaining:
        lifecycle.suspend(pool, victim, lasts_ns and pool.now_ns + lasts_ns)
    _place(pool, task, attempt)


def hold_for(pool: Pool, task: Task, attempt: Attempt) -> Hold:
    """What could let a task start that just could not."""
    claim, shape, verdict = task.claim, task.claim.shape, attempt.verdict
    if verdict.hold:
        return _hold_by_limit(pool, task, verdict.hold)
    if task.keep:
        return Hold(task, (Signal.KEPT_ROOM, Signal.ANY_CHANGE), _wants_seat(shape, ()))
    # Members choose cards and zones one by one, so even less room can lead to a way that works.
    signals: dict[Hashable, None] = {}
    if shape.members > 1 and (verdict.allowances or shape.topology != numa.NONE):
        signals[Signal.ANY_CHANGE] = None
    if not admission.fits_empty_fleet(pool, shape):
        return Hold((Kept, shape), wants_node=partial(suits, shape, ()))
    if attempt.kept is Kept.QUOTA:
        return _hold_by_kept_quota(pool, task, verdict)
    rules = pool.rules[claim.qos]
    key: Hashable = shape, rules.reserves, claim.qos if rules.victims else ""
    allowances, contends = verdict.allowances, rules.reserves
    if allowances:
        standing = allowances
        if task.arrival in pool.passers:
            standing = reservation.standing_verdict(pool, task).allowances
            signals[Signal.ANY_CHANGE] = None
        contends = contends and admission.fits_empty_fleet(pool, shape, standing)
        if contends and not rules.victims and not find_seats(pool.fleet, shape, pool.policy):
            allowances, signals = [], signals if shape.topology != numa.NONE else {}
        else:
            key = claim
            signals |= _narrowing_signals(task, verdict)
    by_order = bool(attempt.kept or rules.victims)
    if by_order:
        signals[Signal.KEPT_ROOM] = None
        if shape.members > 1 or (attempt.kept and rules.victims):
            signals[Signal.ANY_CHANGE] = None
    return Hold(
        key,
        tuple(signals),
        Want(Size(shape.filter), lambda node: node.passes(shape.filter))
        if rules.victims
        else _wants_seat(shape, allowances),
        wants_node=partial(suits, shape, ()) if allowances else None,
        contends=contends,
        passable_s=attempt.passable_s,
        by_order=by_order,
        time_limit_s=verdict.assessment.time_limit_s,
    )


def _wants_seat(shape: Shape, allowances: Sequence[Allowance]) -> Want:
    return Want(Size.of(shape), partial(suits, shape, allowances))


def _narrowing_signals(task: Task, verdict: Verdict) -> dict[Hashable, None]:
    breaches = (breach for breach, _ in verdict.assessment.narrowing)
    return {signal: None for breach in breaches for signal in signals_for(task.claim, breach)}


def _hold_by_limit(pool: Pool, task: Task, hold: Hold) -> Hold:
    if task.arrival not in pool.passers:
        return hold
    standing, rules = reservation.standing_verdict(pool, task), pool.rules.get(task.claim.qos)
    contends = not standing.hold and admission.fits_empty_fleet(
        pool, task.claim.shape, standing.allowances
    )
    times = [each for each in (hold.lifts_ns, standing.hold and standing.hold.lifts_ns) if each]
    return Hold(
        (Hold, task.claim),
        (Signal.ANY_CHANGE,),
        lifts_ns=min(times, default=None),
        contends=contends and bool(rules and rules.reserves),
    )


def _hold_by_kept_quota(pool: Pool, task: Task, verdict: Verdict) -> Hold:
    shape, caps = task.claim.shape, pool.rules[task.claim.qos].caps
    # With these, what it would take of the quota depends on where it would go, or on the time.
    varies = any(
        cap.timed or cap.resource == NODE or (shape.cards and cap.resource.startswith(CARDS))
        for cap in caps
    )
    signals = (
        Signal.KEPT_ROOM,
        Signal.ANY_CHANGE if varies or verdict.allowances else task.claim.qos,
    )
    return Hold((Kept.QUOTA, task.claim), signals)
