"""Finding room for a task without taking the room or the quota that is reserved for another."""

import enum
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from rackfit_placer.core.fleet.columns import Mask
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.fleet.search import find_placements
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Request, Shape
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.limits import Breach, Verdict
from rackfit_placer.core.quota.quota import Quota
from rackfit_placer.core.quota.rules import Cap, Level, Measure
from rackfit_placer.core.quota.scopes import Charge, Scope, amounts_held
from rackfit_placer.core.reservations.guard import ReservedRoom
from rackfit_placer.core.tasks.task import Reservation, Task
from rackfit_proto.qos import NODE


class Reserved(enum.Enum):
    ROOM = enum.auto()
    QUOTA = enum.auto()
    GUARANTEE = enum.auto()  # To borrow the room would let a waiting task reclaim at once.
    LENDING = enum.auto()  # The same is taken for granted: see `borrowing`.


class Attempt(NamedTuple):
    """What came of trying to place one task."""

    verdict: Verdict
    placements: list[Placement] | None = None
    reserved: Reserved | None = None  # What it would have had, but for another task.
    passable_s: int = 0  # A time limit short enough to get past that.
    passes: Sequence[Task] = ()  # The heads whose quota the task would use for a while.
    spare: tuple[Cap, int] | None = None  # How much of a limit the head can do without.
    guarded: bool = False  # A reservation stood in the way of some evictions.


def find_room(pool: Pool, task: Task) -> Attempt:
    """Changes nothing. It prefers the nodes that have not already failed to start the task."""
    verdict = pool.quota.judge_task(task)
    if not verdict.may_start:
        return Attempt(verdict)
    attempt = _find_room(pool, task, verdict, None)
    if task.unstarted_on and any(p.node in task.unstarted_on for p in attempt.placements or ()):
        elsewhere = _find_room(pool, task, verdict, ~pool.bookings.fleet.only(task.unstarted_on))
        return elsewhere if elsewhere.placements else attempt
    return attempt


def _find_room(pool: Pool, task: Task, verdict: Verdict, within: Mask | None) -> Attempt:
    fleet, allowances = pool.bookings.fleet, verdict.allowances
    shape = pool.shape_for(task, verdict.time_limit_s)
    found = find_placements(fleet, shape, pool.policy, allowances, None, within)
    if not found or not (pool.queue.first_contender() or pool.reservations.preemptors):
        return Attempt(verdict, found)
    guard = guard_for(pool, task, verdict)
    # Best fit compares all domains, so even room that is reserved elsewhere can change its choice.
    compares = shape.closeness and (guard.is_bound or pool.reservations.preemptors)
    if compares or any(guard.touches(fleet.by_name[each.node]) for each in found):
        found = find_placements(fleet, shape, pool.policy, allowances, guard, within)
        if not found:
            return Attempt(verdict, None, Reserved.ROOM, guard.passable_s)
    return spare_quota(pool, task, verdict, found, guard)


def guard_for(pool: Pool, task: Task, verdict: Verdict) -> ReservedRoom:
    planned = pool.reservations.ahead_of(task)
    return ReservedRoom(pool.bookings.fleet, task, planned, pool.now_ns, verdict.time_limit_s)


def spare_quota(
    pool: Pool, task: Task, verdict: Verdict, found: list[Placement], guard: ReservedRoom
) -> Attempt:
    """A task may use a head's quota only if enough of it is back by the reserved start.

    Each head is judged as if those before it had started.
    """
    request, quota, heads = task.request, pool.quota, guard.planned.in_order
    sharing = [(h, scopes) for h in heads if (scopes := _shared_scopes(quota, request, h.task))]
    if task.reservation or not sharing:
        return Attempt(verdict, found)
    passed, before = [], list[tuple[Reservation, Charge]]()
    with ExitStack() as trials:
        own = trials.enter_context(quota.supposing(task, found, verdict.time_limit_s))
        for head, scopes in sharing:
            wants = head.task.request
            if not _within_limits(head, quota.judge(wants)):
                then = _then(quota, head, scopes, before) if guard.binds(head) else None
                # A later head may lack its quota whatever this task does.
                if then and (head is heads[0] or not _then(quota, head, scopes, before, own)):
                    breach = then.breach if request.qos == wants.qos else None
                    spare = _spare(request.shape, found, breach)
                    return Attempt(verdict, None, Reserved.QUOTA, spare=spare)
                passed.append(head.task)
            if head is not sharing[-1][0]:
                supposed = quota.supposing(head.task, head.placements, wants.time_limit_s)
                before.append((head, trials.enter_context(supposed)))
    return Attempt(verdict, found, passes=passed)


def _then(
    quota: Quota,
    head: Reservation,
    scopes: set[Scope],
    before: Iterable[tuple[Reservation, Charge]],
    *without: Charge,
) -> Verdict | None:
    """The verdict on the head at its start, unless that lets it have its reservation."""
    assert head.until
    gone = filter(head.outlasts, _tasks_in(quota, scopes, head.task.request))
    over = (charge for each, charge in before if each.is_over(head.until))
    verdict = quota.judge_without(head.task.request, gone, [*over, *without])
    return None if _within_limits(head, verdict) else verdict


def _shared_scopes(quota: Quota, request: Request, head: Task) -> set[Scope]:
    """Those of the head's scopes that have a limit. Empty if the request is in none of them."""
    rules = quota.rules_for(head.request)
    if not rules or (
        request.qos != head.request.qos and not (request.account and head.request.account)
    ):
        return set()
    scopes = quota.scopes_of(head.request)
    limited = {
        scopes[cap.index] for cap in rules.at_start if cap.account and cap.level is not Level.TASK
    }
    if quota.rules[head.request.qos].at_start:
        limited.add(scopes[0])
    return set() if limited.isdisjoint(quota.scopes_of(request)) else limited


def _tasks_in(quota: Quota, scopes: set[Scope], of_head: Request) -> Iterable[Task]:
    if scopes == {quota.scopes[of_head.qos]}:
        return quota.scopes[of_head.qos].on_nodes
    path = quota.accounts.named(of_head.account).path
    widest = next((each for each in reversed(path) if each in scopes), path[0])
    names = {each.name for each in widest.subtree()}
    qos = of_head.qos if quota.scopes[of_head.qos] in scopes else None
    related = (t for t in quota.charges if t.request.account in names or t.request.qos == qos)
    return (task for task in related if task.placements)


def _spare(shape: Shape, found: list[Placement], breach: Breach | None) -> tuple[Cap, int] | None:
    """Only for a limit that is a plain sum over the QoS's tasks. `breach` has the task counted."""
    if not breach:
        return None
    cap, _, used, asked = breach
    if cap.level is not Level.QOS or cap.measure is not Measure.HELD or cap.resource == NODE:
        return None
    taken = amounts_held(shape, found).get(cap.resource, 0)
    return cap, cap.value * cap.unit - asked - (used - taken)


def _within_limits(head: Reservation, verdict: Verdict) -> bool:
    plan = Plan(head.task.request.shape, verdict.allowances)
    for placement in head.placements:
        if not plan.affords(placement):
            return False
        plan.add(placement)
    return verdict.may_start
