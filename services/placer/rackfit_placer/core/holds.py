"""What could let a task start that just could not, in terms that many tasks can share."""

from collections.abc import Hashable, Sequence
from functools import partial

from rackfit_placer.core import admission, limits, numa, reservation
from rackfit_placer.core.admission import Signal, Verdict, signals_for, suits
from rackfit_placer.core.backfill import Attempt, Kept
from rackfit_placer.core.barred_cards import shape_within_quota
from rackfit_placer.core.claims import Shape
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.queue import Hold
from rackfit_placer.core.quota_waiters import Lack
from rackfit_placer.core.room_waiters import Size, Want
from rackfit_placer.core.seating import Allowance, find_seats
from rackfit_placer.core.tasks import Task
from rackfit_proto.qos import CARDS, NODE, model_resource


def hold_for(pool: Pool, task: Task, attempt: Attempt) -> Hold:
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
        return _hold_by_kept_sum(pool, task, attempt) or _hold_by_kept_quota(pool, task, verdict)
    rules = pool.rules[claim.qos]
    allowances, contends, is_passed = (
        verdict.allowances,
        rules.reserves,
        task.arrival in pool.passers,
    )
    lacks: tuple[Lack, ...] = ()
    wants_node = None
    plainly_narrowed = allowances and not rules.victims and not is_passed
    if plainly_narrowed and (within := shape_within_quota(pool, claim, verdict)):
        (shape, lacks), allowances = within, []
        if not admission.fits_empty_fleet(pool, shape):
            contends, wants_node = False, partial(suits, shape, ())
    key: Hashable = shape, rules.reserves, claim.qos if rules.victims else ""
    if allowances:
        standing = allowances
        if is_passed:
            standing = reservation.standing_verdict(pool, task).allowances
            signals[Signal.ANY_CHANGE] = None
        contends = contends and admission.fits_empty_fleet(pool, shape, standing)
        if contends and not rules.victims and not find_seats(pool.fleet, shape, pool.policy):
            allowances, signals = [], signals if shape.topology != numa.NONE else {}
        else:
            key, wants_node = claim, partial(suits, shape, ())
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
        wants_node=wants_node,
        contends=contends,
        passable_s=attempt.passable_s,
        by_order=by_order,
        time_limit_s=verdict.assessment.time_limit_s,
        lacks=lacks,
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


def _hold_by_kept_sum(pool: Pool, task: Task, attempt: Attempt) -> Hold | None:
    """If it takes too much wherever it goes, so do all behind it that take as much for as long."""
    if not attempt.spare:
        return None
    (cap, spare), (shape, qos, _, _) = attempt.spare, task.claim
    least = _least_taken(pool, shape, cap.resource)
    if least <= spare:
        return None
    key = Kept.QUOTA, qos, cap, least, shape.cards, attempt.verdict.assessment.time_limit_s
    # A new node can have a kind of card that costs less.
    return Hold(key, (Signal.KEPT_ROOM, qos), wants_node=lambda _: True, by_order=True)


def _least_taken(pool: Pool, shape: Shape, resource: str) -> int:
    if not (need := shape.cards) or not resource.startswith(CARDS):
        return limits.asks_of(shape)[resource][0]
    kinds = filter(need.filter.accepts, pool.fleet.card_kinds)
    counted = (need.charge(k) * (resource in (CARDS, model_resource(k.model))) for k in kinds)
    return shape.members * min(counted)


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
