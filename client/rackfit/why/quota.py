"""The limits that stand in a task's way, and who holds what they allow."""

import copy
from collections import defaultdict
from typing import Final

from rackfit.why.explanation import Holder, LimitUse
from rackfit_placer.core import limits
from rackfit_placer.core.accounts import FOREVER_NS, amounts_held
from rackfit_placer.core.claims import Claim
from rackfit_placer.core.limits import Breach
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Cap, Measure, Scope
from rackfit_proto import qos

_SHOWN: Final = 5
_MAX_HOLDERS: Final = 20
_NOUNS: Final = {
    qos.JOB: ("tasks", "minutes"),
    qos.CPU: ("CPUs", "CPU-minutes"),
    qos.MEMORY: ("MiB", "MiB-minutes"),
    qos.NODE: ("nodes", "node-minutes"),
    qos.CARDS: ("cards", "card-minutes"),
}


def limit_name(cap: Cap) -> str:
    return cap.limit.name if cap.resource == qos.JOB else f"{cap.limit.name} {cap.resource}"


def breaches(pool: Pool, claim: Claim, reason: str, *, unsent: bool) -> list[Breach]:
    """The placer stops at the first, so each limit is put to it alone."""
    if claim.qos not in pool.rules:
        return []
    rules, group = copy.copy(pool.rules[claim.qos]), pool.accounts[claim.qos]
    found: dict[str, Breach] = {}
    for cap in pool.rules[claim.qos].at_start:
        rules.at_start = [cap]
        seen = limits.assess_start(rules, group, claim, pool.now_ns, safe=pool.settings.safe)
        if seen.breach:
            found[limit_name(cap)] = seen.breach
        elif seen.narrowing and cap.limit.reason == reason:
            found[limit_name(cap)] = seen.narrowing[0][0]
    for cap in pool.rules[claim.qos].at_submit if unsent else ():
        rules.at_submit = [cap]
        if breach := limits.assess_submit(rules, group, claim, pool.now_ns):
            found.setdefault(limit_name(cap), breach)
    return sorted(found.values(), key=lambda breach: breach.cap.limit.reason != reason)


def limit_use(pool: Pool, claim: Claim, breach: Breach) -> LimitUse:
    cap = breach.cap
    spent = cap.measure is Measure.SPENT and breach.used >= cap.value * cap.unit
    return LimitUse(
        pool.rules[claim.qos].name,
        limit_name(cap),
        cap.limit.reason,
        _NOUNS[cap.limit.resource][cap.timed],
        cap.value,
        _amount(cap, breach.used),
        _amount(cap, breach.asked) if breach.asked and not spent else None,
        _holders(pool, claim, cap),
    )


def _amount(cap: Cap, amount: int) -> float | None:
    return None if amount > FOREVER_NS // 2 else round(amount / cap.unit, 3)


def _holders(pool: Pool, claim: Claim, cap: Cap) -> list[Holder]:
    """A budget has none: what was spent is held by nobody."""
    if cap.scope is Scope.TASK or cap.measure is Measure.SPENT:
        return []
    group = pool.accounts[claim.qos]
    tasks = [*group.holding, *pool.preemptors]
    if cap.measure is Measure.SUBMITTED:
        tasks = [task for task in pool.tasks.by_name.values() if task.live_claim]
    names = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.arrival):
        seats = task.keep.seats if task.keep else task.seats
        counts = cap.measure is Measure.SUBMITTED or amounts_held(task, seats).get(cap.resource)
        if task.claim.qos == claim.qos and counts:
            names[task.claim.user].append(task.name)
    used = {
        user: limits.used(cap, group, group.users[user], pool.now_ns)
        for user in names
        if cap.scope is Scope.GROUP or user == claim.user
    }
    largest = sorted(filter(used.get, used), key=lambda user: (-used[user], user))[:_MAX_HOLDERS]
    return [Holder(u, _amount(cap, used[u]), len(names[u]), names[u][:_SHOWN]) for u in largest]
