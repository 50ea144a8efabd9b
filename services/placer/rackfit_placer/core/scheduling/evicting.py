"""Whom a task may evict: by its account's guarantee first, and then by its QoS's preempt list."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import combinations

from rackfit_placer.core.fleet.plan import Guard
from rackfit_placer.core.fleet.search import SEARCH_STEPS, can_place
from rackfit_placer.core.fleet.trial import Victim
from rackfit_placer.core.fleet.victim_index import BORROWED
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.accounts import AccountScope
from rackfit_placer.core.quota.limits import Verdict
from rackfit_placer.core.quota.rules import Cap, Level
from rackfit_placer.core.quota.sharing import Amounts, Cover, amounts_on
from rackfit_placer.core.reservations.guard import ReservedRoom
from rackfit_placer.core.scheduling.backfill import (
    Attempt,
    guard_for,
    spare_quota,
)
from rackfit_placer.core.scheduling.own_blockers import is_barred
from rackfit_placer.core.scheduling.victims import (
    NO_MORE_VICTIMS,
    SETS_TRIED,
    Eviction,
    VictimRule,
    VictimSearch,
    candidate,
    cost_of,
    victim_tables,
)
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.qos import CARDS, CPU, MEMORY, NODE


def could_reclaim(pool: Pool, task: Task) -> bool:
    if task.reservation or is_barred(pool, task):
        return False
    verdict = pool.quota.judge(task.request)
    guard = ReservedRoom(pool.bookings.fleet, task)
    return may_evict(pool, task, verdict) and any(
        _Reclaim(pool, task, verdict, cover, guard).eviction() for cover in covers_of(pool, task)
    )


def plan_eviction(pool: Pool, task: Task, attempt: Attempt) -> tuple[Eviction | None, Attempt]:
    """Changes nothing. The attempt is the one that the eviction makes good, or that failed."""
    fleet, verdict = pool.bookings.fleet, attempt.verdict
    shape = pool.shape_for(task, verdict.time_limit_s)
    if not pool.bookings.fits_when_idle(shape):
        return None, attempt
    # Nobody is evicted so that a task can get round the reservation of a head.
    beside_preemptors = ReservedRoom(fleet, task)
    if attempt.reserved and can_place(
        fleet, shape, pool.policy, verdict.allowances, beside_preemptors
    ):
        return None, attempt
    guard = guard_for(pool, task, verdict)
    binds = guard.is_bound or pool.reservations.preemptors
    eviction = _find_eviction(pool, task, verdict, guard if binds else None)
    if eviction is None:
        return None, attempt._replace(passable_s=guard.passable_s, guarded=guard.has_refused)
    if not verdict.may_start:  # It takes no more of the limit than its victims give back.
        return eviction, Attempt(verdict, eviction.placements)
    proven = spare_quota(pool, task, verdict, eviction.placements, guard)
    return eviction if proven.placements else None, proven


def may_evict(pool: Pool, task: Task, verdict: Verdict) -> bool:
    if verdict.may_start and pool.quota.rules.victims_of(task.request.qos):
        return True
    lacks_headroom = verdict.breach and _is_headroom(verdict.breach.cap)
    return bool((verdict.may_start or lacks_headroom) and covers_of(pool, task))


def covers_of(pool: Pool, task: Task) -> tuple[Cover, ...]:
    cohort = pool.quota.sharing.cohort_of(task)
    return pool.quota.sharing.covers(cohort) if cohort else ()


def _find_eviction(
    pool: Pool, task: Task, verdict: Verdict, guard: Guard | None
) -> Eviction | None:
    """It stops at the first kind of victim that suffices."""
    for cover in covers_of(pool, task):
        if eviction := _Reclaim(pool, task, verdict, cover, guard).eviction():
            return eviction
    if not verdict.may_start:
        return None
    last_step = pool.bookings.fleet.steps + SEARCH_STEPS
    shape = pool.shape_for(task, verdict.time_limit_s)
    for rule in _preemption_rules(pool, task):
        search = VictimSearch(pool, task, shape, rule, verdict.allowances, guard)
        if eviction := search.cheapest(last_step):
            return eviction
    return None


def _is_headroom(cap: Cap) -> bool:
    return cap.level is Level.ACCOUNT and cap.limit.name == "GrpTRES" and cap.resource != NODE


def _preemption_rules(pool: Pool, task: Task) -> Iterator[VictimRule]:
    """One for each priority among the QoS that it may preempt, lowest first."""
    rules, names = pool.quota.rules, pool.quota.rules.victims_of(task.request.qos)
    priorities = sorted({rules[name].priority for name in names})
    for priority in priorities:
        allowed = [name for name in names if rules[name].priority <= priority]
        victim = partial(_preempted, pool, set(allowed))
        yield VictimRule(allowed, priorities[0], victim, _guarantees_allow(pool, task, {}))


def _preempted(pool: Pool, names: Container[str], task: Task) -> Victim | None:
    if task.request.qos not in names:
        return None
    suspends = pool.quota.rules[task.request.qos].suspends
    return Victim(task, suspends and task not in pool.outbox.just_placed)


def _guarantees_allow(
    pool: Pool, task: Task, claim: Amounts, *, any_cover: bool = False
) -> Callable[[Iterable[Victim]], bool] | None:
    quota = pool.quota

    def allow(victims: Iterable[Victim]) -> bool:
        charges = [quota.charges[victim.task] for victim in victims]
        return not quota.sharing.spares_any(
            task.request.account, claim, charges, any_cover=any_cover
        )

    return allow if quota.sharing.is_on else None


class _Reclaim:
    """One task taking back what its cover has lent."""

    def __init__(
        self, pool: Pool, task: Task, verdict: Verdict, cover: Cover, guard: Guard | None
    ) -> None:
        self._pool, self._task, self._cover, self._guard = pool, task, cover.account, guard
        shape, cohort = (
            pool.shape_for(task, verdict.time_limit_s),
            pool.quota.sharing.cohort_of(task),
        )
        assert cohort
        self._shape = shape
        if shape.gpu and (others := set(pool.bookings.fleet.usable_kinds(shape.gpu)) - cover.kinds):
            self._shape = shape.barring(others)
        # The least that it takes of each resource, on any of the kinds that cover it.
        on_each = [amounts_on(cohort, kind) for kind in cover.kinds]
        self._takes = {key: min(each.get(key, 0) for each in on_each) for key in on_each[0]}
        self._takes |= {CPU: shape.cpu * shape.members, MEMORY: shape.memory * shape.members}
        self._claim = {} if task.reservation else self._takes
        self._own = [task] if task.reservation else []

    def eviction(self) -> Eviction | None:
        last_step = self._pool.bookings.fleet.steps + SEARCH_STEPS
        for rule in self._rules():
            if eviction := self._under(rule, last_step):
                return eviction._replace(cover=self._cover)
        return None

    def _rules(self) -> Iterator[VictimRule]:
        """Tasks with no cover, nearest kin first; then all borrowers; then the QoS's victims."""
        pool, task = self._pool, self._task
        borrowed = sorted(name for name in victim_tables(pool) if name.startswith(BORROWED))
        levels = sorted(int(name.removeprefix(BORROWED)) for name in borrowed) or [0]
        uncovered = _guarantees_allow(pool, task, self._claim, any_cover=True)
        allowed = _guarantees_allow(pool, task, {})
        steps = [(above, uncovered) for above in (*self._cover.path[1:], None)]
        # With no account above the cover, no account holds both the claimant and a victim.
        for above, allows in steps + [(None, allowed)] * (len(self._cover.path) > 1):
            for priority in levels:
                tables = [f"{BORROWED}{each}" for each in levels if each <= priority]
                yield VictimRule(
                    tables, levels[0], partial(self._reclaimed, above, priority), allows
                )
        for rule in _preemption_rules(pool, task):
            either = partial(self._reclaimed_or, rule.victim)
            yield VictimRule([*borrowed, *rule.tables], 0, either, allowed)

    def _reclaimed(self, above: AccountScope | None, priority: float, task: Task) -> Victim | None:
        quota = self._pool.quota
        path = quota.accounts.named(task.request.account).path
        if self._cover in path or (above and above not in path) or task.inline:
            return None
        eligible = quota.priority_of(task) <= priority and quota.sharing.may_borrow(
            quota.charges[task]
        )
        return Victim(task) if eligible else None

    def _reclaimed_or(
        self, preempted: Callable[[Task], Victim | None], task: Task
    ) -> Victim | None:
        return self._reclaimed(None, math.inf, task) or preempted(task)

    def _under(self, rule: VictimRule, last_step: int) -> Eviction | None:
        for_headroom = self._for_headroom(rule)
        eviction = None if for_headroom is None else self._with(for_headroom, rule, last_step)
        if not eviction or not for_headroom:
            return eviction
        # The victims that make room may give back enough of the limit as well.
        for victim in for_headroom if len(eviction.victims) > len(for_headroom) else ():
            others = [each for each in eviction.victims if each != victim]
            eviction = self._with(others, NO_MORE_VICTIMS, last_step) or eviction
        return eviction

    def _with(self, chosen: list[Victim], rule: VictimRule, last_step: int) -> Eviction | None:
        """With these evicted, and as many more as the room needs."""
        pool, task, cover = self._pool, self._task, self._cover
        verdict = pool.quota.judge_without(task.request, [*self._own, *(v.task for v in chosen)])
        if not verdict.may_start:
            return None
        allowances = list(verdict.allowances)
        if (
            self._shape.gpu
            and self._shape.members > 1
            and not (self._own or task.request.never_borrow)
        ):
            # Members on several models must not add up to more than the cover has left.
            named = ((r, n) for r, n in cover.guarantee.items() if r.startswith(CARDS))
            allowances += (Allowance(r, max(n - cover.use[r], 0)) for r, n in named)
        search = VictimSearch(pool, task, self._shape, rule, allowances, self._guard, chosen)
        return search.cheapest(last_step)

    def _for_headroom(self, rule: VictimRule) -> list[Victim] | None:
        """Those that must go for it to stay within the GrpTRES of the accounts above its cover."""
        pool, quota, request = self._pool, self._pool.quota, self._task.request
        rules, scopes, chosen = quota.rules_for(request), quota.scopes_of(request), list[Victim]()
        assert rules
        for cap in filter(_is_headroom, rules.at_start):
            scope, resource = scopes[cap.index], cap.resource
            gone = (
                quota.charges[t].amounts.get(resource, 0)
                for t in (*self._own, *(v.task for v in chosen))
                if scope in quota.scopes_of(t.request)
            )
            excess = (
                scope.holds(resource)
                - sum(gone)
                + self._takes.get(resource, 0)
                - cap.value * cap.unit
            )
            if excess <= 0 or not self._takes.get(resource):
                continue
            frees = {
                victim: charge.amounts[resource]
                for task, charge in quota.charges.items()
                if task.placements
                and charge.amounts.get(resource)
                and scope in quota.accounts.named(task.request.account).path
                and (victim := candidate(pool, rule, task))
                and not victim.only_cpu
                and victim not in chosen
            }
            if (more := _cheapest_cover(pool, rule, chosen, frees, excess)) is None:
                return None
            chosen += more
        return chosen


def _cheapest_cover(
    pool: Pool, rule: VictimRule, chosen: list[Victim], frees: Mapping[Victim, int], excess: int
) -> list[Victim] | None:
    """The fewest victims that free `excess` between them, and of those the cheapest."""

    def allowed(some: Iterable[Victim]) -> bool:
        return not rule.allows or rule.allows([*chosen, *some])

    victims = sorted(frees, key=lambda each: (cost_of(pool, [each]), -each.task.arrival))
    if sum(frees.values()) < excess:
        return None
    for size in range(1, len(victims) + 1):
        if size > 1 and math.comb(len(victims), size) > SETS_TRIED:
            break
        enough = (
            s for s in combinations(victims, size) if sum(map(frees.__getitem__, s)) >= excess
        )
        if found := next(filter(allowed, sorted(enough, key=partial(cost_of, pool))), None):
            return list(found)
    # There are too many sets, so take the largest first, and then put back what is not needed.
    taken: list[Victim] = []
    for victim in sorted(victims, key=lambda each: -frees[each]):
        if excess > 0 and allowed([*taken, victim]):
            taken.append(victim)
            excess -= frees[victim]
    for victim in list(taken):
        if excess + frees[victim] <= 0:
            taken.remove(victim)
            excess += frees[victim]
    return taken if excess <= 0 else None
