"""The tree of accounts, with what each is guaranteed, uses, borrows, lends and has spent."""

import copy
import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import attrgetter
from typing import Final, NamedTuple

from rackfit_placer.core.model.cards import ONE_WHOLE
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.account_rules import own_caps
from rackfit_placer.core.quota.accounts import AccountScope
from rackfit_placer.core.quota.budgets import period_bounds_ns
from rackfit_placer.core.quota.limits import asks_of
from rackfit_placer.core.quota.meter import FACTOR_UNIT, FOREVER_NS, Meter
from rackfit_placer.core.quota.rules import Cap, Level, Measure
from rackfit_placer.core.quota.sharing import beyond
from rackfit_proto.accounts import shares_of
from rackfit_proto.accounts_pb2 import Account
from rackfit_proto.qos import CARDS, CPU, JOB, MEMORY, NODE, UNITS, family
from rackfit_proto.units import INT64_MAX, MILLI, MINUTE_NS, ceil_div


class BudgetRow(NamedTuple):
    resource: str  # `job` for wall time.
    minutes: int
    left: float
    # When the pace since the period began would spend it. With no period, the present pace.
    spent_ns: int | None


class LimitUse(NamedTuple):
    limit: str
    resource: str
    value: int
    used: float | None  # None: it is a limit on each member or task, or has no end.


class MemberRow(NamedTuple):
    user: str
    shares: int
    usage: float  # In weighed CPU-hours, as it was last ranked.
    level_fs: float | None  # None: its shares are its parent's.
    fair_share: float


class AccountRow(NamedTuple):
    """Amounts are by resource, in CPUs, MiB and cards. They include all beneath the account."""

    name: str
    parent: str
    depth: int
    guaranteed: dict[str, float]
    used: dict[str, float]
    borrowed: dict[str, float]
    lent: dict[str, float]  # Its part of the idle guarantees that others are using.
    limits: list[LimitUse]
    budgets: list[BudgetRow]
    shares: int
    usage: float
    level_fs: float | None
    members: list[MemberRow]
    waiting: int


class Borrowing(NamedTuple):
    account: str  # Empty: the tasks of no account.
    cards: float
    cpus: float
    tasks: list[str]


_CPU_HOUR: Final = MILLI * 60 * MINUTE_NS * FACTOR_UNIT


class AccountsView:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._quota, self._tree = pool, pool.quota, pool.quota.accounts

    def __len__(self) -> int:
        return self._tree.count

    def records(self) -> list[Account]:
        """Each after its parent."""
        return [copy.copy(each.record) for each in self._tree.root.subtree() if each.record]

    def path(self, name: str) -> list[Account]:
        """From the account upwards."""
        account = self._tree.by_name.get(name, self._tree.root)
        return [copy.copy(each.record) for each in account.path if each.record]

    def subtree(self, name: str) -> set[str]:
        account = self._tree.by_name.get(name)
        return {each.name for each in account.subtree()} if account else {name}

    def budget_period_ns(self) -> tuple[int, int] | None:
        """When the present period began, and when it ends. None if budgets never start afresh."""
        period = self._pool.settings.budgetPeriod
        return period_bounds_ns(period, self._pool.now_ns) if period else None

    def total_guarantee(self) -> dict[str, float]:
        return _in_units(self._tree.root.guarantee)

    def guarantee_needed(self, request: Request) -> tuple[str, int, int] | None:
        """A resource, how much of it the task's account is guaranteed, and how much it needs."""
        account, shape = self._tree.by_name.get(request.account), request.shape
        if not account or not account.record or not (shape.gpu or shape.cpu):
            return None
        resource = CARDS if shape.gpu else CPU
        if shape.gpu and CARDS not in account.guarantee:
            kinds = self._pool.bookings.fleet.usable_kinds(shape.gpu)
            counted = {each for kind in kinds for each in shape.gpu.amounts(kind)}
            resource = min(counted & account.guarantee.keys(), default=CARDS)
        asks, unit = asks_of(shape), UNITS[family(resource)]
        needed = account.holds(resource) + max(asks[resource][1], asks[family(resource)][1])
        return resource, account.guarantee.get(resource, 0) // unit, ceil_div(needed, unit)

    def borrowers(self) -> list[Borrowing]:
        """Who holds more than they are guaranteed, most first. Nobody, where nobody is."""
        quota, tasks = self._quota, defaultdict(list)
        for task, charge in quota.charges.items() if quota.sharing.is_on else ():
            if task.placements and quota.sharing.may_borrow(charge):
                tasks[task.request.account].append(task)
        found = []
        for name, own in tasks.items():
            account = self._tree.named(name)
            cards, cpus = beyond(account.own_use, {} if account.children else account.guarantee)
            names = [task.name for task in sorted(own, key=attrgetter("arrival"), reverse=True)]
            found.append(Borrowing(account.shown_name, cards / UNITS[CARDS], cpus / MILLI, names))
        return sorted(found, key=lambda each: (-each.cards, -each.cpus, each.account))

    def brief_rows(self, most: int) -> list[AccountRow]:
        """Those nearest to the root, with no members and no count of what waits."""
        accounts = (each for each in self._tree.by_name.values() if each.record)
        nearest = heapq.nsmallest(most, accounts, lambda each: (len(each.path), each.name))
        lent = self._lent_fractions()
        return [self._row(each, {}, lent, 0) for each in nearest]

    def rows(self) -> list[AccountRow]:
        """Depth first."""
        accounts = [each for each in self._tree.root.subtree() if each.record]
        waiting = Counter[AccountScope]()
        for equals in self._pool.queue.classes.values():
            for each in self._tree.named(equals.tasks[0].request.account).path:
                waiting[each] += len(equals.tasks)
        ranks, lent = self._fair_shares(), self._lent_fractions()
        return [self._row(each, ranks, lent, waiting[each]) for each in accounts]

    def _row(
        self,
        account: AccountScope,
        ranks: Mapping[tuple[str, str], float],
        lent: Mapping[str, float],
        waiting: int,
    ) -> AccountRow:
        record, guarantee = account.record, account.guarantee
        assert record
        use = self._use(account)
        borrowed = {r: max(use.get(r, 0) - amount, 0) for r, amount in guarantee.items()}
        if self._quota.sharing.is_on and not any(r.startswith(CARDS) for r in guarantee):
            borrowed[CARDS] = use.get(CARDS, 0)
        idle = {r: max(amount - use.get(r, 0), 0) * lent[r] for r, amount in guarantee.items()}
        caps = own_caps(record.limits, record.name, 0)
        usage, _ = self._quota.fair_tree.totals(account)
        return AccountRow(
            record.name,
            record.parent,
            len(account.path) - 1,
            _in_units(guarantee),
            _in_units({r: n for r, n in use.items() if n and r not in (JOB, NODE, f"{CARDS}:")}),
            _in_units({r: n for r, n in borrowed.items() if n}),
            _in_units({r: n for r, n in idle.items() if n}),
            [self._limit(account, cap) for cap in caps if cap.measure is not Measure.SPENT],
            [self._budget(account, cap) for cap in account.budgets],
            shares_of(record),
            usage / _CPU_HOUR,
            self._quota.fair_tree.level_fs(account, None),
            [self._member(account, user, ranks) for user in _users(account)] if ranks else [],
            waiting,
        )

    def _use(self, account: AccountScope) -> Mapping[str, int]:
        return account.use if self._quota.sharing.is_on else account.held

    def _limit(self, account: AccountScope, cap: Cap) -> LimitUse:
        used = account.used(cap, self._pool.now_ns) if cap.level is Level.ACCOUNT else FOREVER_NS
        shown = round(used / cap.unit, 3) if used < FOREVER_NS // 2 else None
        return LimitUse(cap.limit.name, cap.resource, cap.value, shown)

    def _budget(self, account: AccountScope, cap: Cap) -> BudgetRow:
        now_ns, period = self._pool.now_ns, self._pool.settings.budgetPeriod
        spent = account.used(cap, now_ns)
        left, pace = (
            max(cap.value * cap.unit - spent, 0),
            account.spent.get(cap.resource, Meter()).rate,
        )
        end_ns = INT64_MAX
        if period:
            start_ns, end_ns = period_bounds_ns(period, now_ns)
            pace = spent // max(now_ns - start_ns, 1)
        spent_ns = now_ns + left // pace if pace else end_ns if left else now_ns
        left_minutes = round(left / cap.unit, 3)
        return BudgetRow(
            cap.resource, cap.value, left_minutes, spent_ns if spent_ns < end_ns else None
        )

    def _member(
        self, account: AccountScope, user: str, ranks: Mapping[tuple[str, str], float]
    ) -> MemberRow:
        member, shares = account.members.get(user), shares_of(account.listed.get(user))
        usage, level_fs = (
            member.ranked if member else 0,
            self._quota.fair_tree.level_fs(account, user),
        )
        return MemberRow(user, shares, usage / _CPU_HOUR, level_fs, ranks[account.name, user])

    def _fair_shares(self) -> dict[tuple[str, str], float]:
        """Slurm's FairShare: a member's rank from the back, over the number of members."""
        accounts = (each for each in self._tree.by_name.values() if each.record)
        keys = {
            (a.name, u): self._quota.fair_tree.key(a.name, u) for a in accounts for u in _users(a)
        }
        ordered = sorted(keys.values())
        return {each: 1 - bisect_left(ordered, key) / len(keys) for each, key in keys.items()}

    def _lent_fractions(self) -> dict[str, float]:
        """Borrowers use what nobody is guaranteed first, and then all idle guarantees alike."""
        root, fractions = self._tree.root, {}
        leaves = [each for each in root.subtree() if not each.children]
        for resource, guaranteed in root.guarantee.items():
            idle = sum(max(a.guarantee.get(resource, 0) - a.use[resource], 0) for a in leaves)
            used = root.own_use[resource] + sum(a.use[resource] for a in root.children.values())
            nobodys = max(fleet_total(self._pool, resource) - guaranteed, 0)
            borrowed = used - (guaranteed - idle)
            fractions[resource] = min(max(borrowed - nobodys, 0) / idle, 1) if idle else 0
        return fractions


def fleet_total(pool: Pool, resource: str) -> int:
    fleet = pool.bookings.fleet
    if resource.startswith(CARDS):
        kinds = *fleet.card_kinds.items(), *fleet.census.slice_kinds.items()
        return sum(count * ONE_WHOLE.cost(kind, resource) for kind, count in kinds)
    return sum(node.description.capacity[resource == MEMORY] for node in fleet.nodes)


def _users(account: AccountScope) -> list[str]:
    return sorted({*account.listed, *account.members})


def _in_units(amounts: Mapping[str, float]) -> dict[str, float]:
    return {r: round(n / UNITS[family(r)], 3) for r, n in sorted(amounts.items())}
