"""A pool's quota. Every change to what a scope holds or has spent is a method here."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Final

from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.model.changes import (
    ANYTHING,
    BORROWING_GREW,
    BUDGETS_EASED,
    Changes,
    RecordKind,
)
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.quota.account_rules import own_caps, with_account
from rackfit_placer.core.quota.accounts import USAGE, Accounts, AccountScope, MemberScope
from rackfit_placer.core.quota.budgets import Budgets, decayed_budget, period_bounds_ns
from rackfit_placer.core.quota.catalogue import Catalogue
from rackfit_placer.core.quota.daily_use import DailyUse
from rackfit_placer.core.quota.fair_tree import FairTree, TreeKey
from rackfit_placer.core.quota.fairshare import DECAY_STEPS, FairShare, faded
from rackfit_placer.core.quota.limits import Breach, Headroom, Verdict, asks_of, check_limits
from rackfit_placer.core.quota.meter import FACTOR_UNIT, FOREVER_NS, add_rates
from rackfit_placer.core.quota.rules import Cap, Level, Measure, Rules
from rackfit_placer.core.quota.scopes import (
    BudgetScope,
    Charge,
    QosScope,
    QosScopes,
    Scope,
    amounts_held,
)
from rackfit_placer.core.quota.sharing import Sharing
from rackfit_placer.core.tasks.clock import Clock, Due
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.accounts_pb2 import Account
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.qos import CARDS, CPU, PARTS_A_MILLI, Flag
from rackfit_proto.scheduler_pb2 import STOPPING, SUSPENDED
from rackfit_proto.units import DAY_NS, SECOND_NS

_NOT_RANKED: Final = (0,)


class Stamp:
    """How the quota stood when it gave a verdict."""

    def __init__(self, edition: int, scopes: Sequence[Scope], until_ns: int) -> None:
        self.edition, self.scopes, self.until_ns = edition, list(scopes), until_ns


class Quota:
    def __init__(
        self,
        changes: Changes,
        clock: Clock,
        settings: Settings,
        fleet: Fleet,
        on_spread: Callable[[Sequence[Placement]], None],
    ) -> None:
        self._on_spread = on_spread
        self._changes, self._clock, self._settings = changes, clock, settings
        self.rules = Catalogue()
        self.scopes = QosScopes()
        self.accounts = Accounts(changes)
        self.charges: dict[Task, Charge] = {}  # Of the tasks on nodes, and of the preemptors.
        self.sharing = Sharing(changes, self.accounts, fleet)
        self.fair_share = FairShare(changes)
        self.fair_tree = FairTree(self.accounts)
        self.daily_use = DailyUse(changes)
        self._budgets = Budgets(changes, clock)
        # It counts every lasting change. A scope has its last one's number, and so have the rules.
        self._edition = self._rules_edition = 0
        # By QoS, account, and the user if they have limits of their own there.
        self._merged_rules: dict[tuple[str, str, str], Rules] = {}

    def scopes_of(self, request: Request) -> Sequence[Scope]:
        """All that a task is charged to: its QoS and its user there, then its accounts upwards."""
        scope = self.scopes[request.qos]
        user = scope.users.get(request.user) or Scope()
        if not request.account:
            return scope, user
        account = self.accounts.by_name[request.account]
        member = account.members.get(request.user) or MemberScope(account.name, request.user)
        return scope, user, member, *account.path

    def rules_for(self, request: Request) -> Rules | None:
        """Its QoS's rules, with the limits of its account."""
        rules = self.rules.get(request.qos)
        if not rules or not (account := self.accounts.by_name.get(request.account)):
            return rules
        member = account.listed.get(request.user)
        key = request.qos, request.account, request.user if member and member.limits else ""
        if key not in self._merged_rules:
            self._merged_rules[key] = with_account(rules, account, key[2])
        return self._merged_rules[key]

    def priority_of(self, task: Task) -> int:
        rules = self.rules.get(task.request.qos)
        return rules.priority if rules else 0

    def fair_key(self, request: Request) -> TreeKey:
        if not self._settings.fairShare:
            return _NOT_RANKED
        if request.account:
            return self.fair_tree.key(request.account, request.user)
        return (self.fair_share.rank_of(request.user),)

    def allows(self, request: Request) -> bool:
        """Whether its account exists, and takes its user and its QoS."""
        if not self.accounts.admits(request.account, request.user):
            return False
        return request.qos in (self.accounts.allowed_qos(request.account) or [request.qos])

    def start_caps(self, request: Request, rules: Rules) -> Sequence[Cap]:
        if request.never_borrow and self.sharing.is_on:
            return [*rules.at_start, *self.sharing.never_borrow_caps(request)]
        return rules.at_start

    def judge(self, request: Request, caps: Sequence[Cap] | None = None) -> Verdict:
        """Whether the request may start now. Given `caps`, only those limits are checked."""
        rules, now_ns, turns_ns = self.rules_for(request), self._clock.now_ns, None
        if rules is None or (request.account and not self.allows(request)):
            return Verdict(False)
        if rules.threshold and caps is None:
            if rules.threshold > 1:
                return Verdict(False)
            over, turns_ns = self.fair_share.over_share(request.user, rules.share_allowed, now_ns)
            if over:
                return Verdict(False, turns_ns=turns_ns)
        if not (caps := caps or self.start_caps(request, rules)):
            return Verdict(True, request.time_limit_s, turns_ns=turns_ns)
        scopes: Sequence[Scope] = self.scopes_of(request)
        if request.never_borrow:
            scopes = *scopes, self.accounts.named(request.account).never_borrowing
        factor, safe = rules.request_factor, self._settings.safe
        verdict = check_limits(rules, caps, scopes, request, now_ns, factor=factor, safe=safe)
        return verdict._replace(turns_ns=turns_ns) if turns_ns and verdict.may_start else verdict

    def stamp(self, request: Request, verdict: Verdict) -> Stamp | None:
        """None for a verdict that time alone, or other scopes, could change unseen."""
        rules, now_ns = self.rules_for(request), self._clock.now_ns
        if not rules or rules.threshold or request.never_borrow or self._settings.safe:
            return None
        if verdict.breach.cap.timed if verdict.breach else not verdict.may_start:
            return None
        if any(each.cap.timed for each in verdict.narrowing):
            return None
        scopes, until_ns = self.scopes_of(request), FOREVER_NS
        for cap in rules.budgets:
            scope = scopes[cap.index]
            if isinstance(scope, BudgetScope) and (meter := scope.spent.get(cap.resource)):
                left = cap.value * cap.unit - meter.at(now_ns)
                until_ns = min(until_ns, now_ns + left // meter.rate) if meter.rate else until_ns
        return Stamp(self._edition, scopes, until_ns)

    def is_as_stamped(self, stamp: Stamp) -> bool:
        return (
            self._rules_edition <= stamp.edition
            and self._clock.now_ns < stamp.until_ns
            and all(scope.edition <= stamp.edition for scope in stamp.scopes)
        )

    def judge_submit(
        self, request: Request, rules: Rules, caps: Sequence[Cap], count: int = 1
    ) -> Breach | None:
        """For so many equal tasks, which are not yet counted as submitted."""
        scopes, now_ns = self.scopes_of(request), self._clock.now_ns
        for cap in caps if count > 1 else ():
            if cap.measure is Measure.SUBMITTED:
                used = scopes[cap.index].used(cap, now_ns)
                if used + count > cap.value * cap.unit:
                    return Breach(cap, scopes[cap.index], used, count)
        return check_limits(rules, caps, scopes, request, now_ns).breach

    def judge_without(
        self, request: Request, tasks: Iterable[Task], supposed: Iterable[Charge] = ()
    ) -> Verdict:
        """As if those tasks, and those that are only supposed to have started, held nothing."""
        charges = [*[self.charges[task] for task in tasks], *supposed]
        if request.never_borrow or not charges:
            with self._trial(charges, -1):
                return _fixed(self.judge(request))
        # Only its own scopes matter, and to set their counts aside is less work than to undo.
        own = self.scopes_of(request)
        counts = [scope.set_counts_aside() for scope in own]
        for charge in charges:
            factor = self.scopes[charge.request.qos].factor
            for scope in self.scopes_of(charge.request):
                if scope in own:
                    scope.count(charge, -1, factor)
        verdict = _fixed(self.judge(request))
        for index, scope in enumerate(own):
            scope.held, scope.nodes, scope.promised = counts[index]
        return verdict

    def judge_time_limit(self, task: Task, request: Request) -> Verdict:
        """Of a live task with a new time limit. Only the limits on time are checked."""
        rules, now_ns = self.rules_for(request), self._clock.now_ns
        if not rules:
            return Verdict(True, request.time_limit_s)
        timed, scopes = [cap for cap in rules.at_start if cap.timed], self.scopes_of(request)
        alone = [cap for cap in timed if cap.level is Level.TASK]
        check = partial(
            check_limits, rules, scopes=scopes, now_ns=now_ns, factor=rules.request_factor
        )
        verdict = check(alone, request=request)
        limit_s = verdict.time_limit_s
        if verdict.breach or not task.placements or 0 < limit_s <= (task.time_limit_s or limit_s):
            return verdict
        ran_s = task.ran_until(now_ns) // SECOND_NS
        rest = request._replace(time_limit_s=limit_s and max(limit_s - ran_s, 1))
        with self._trial([self.charges[task]], -1):
            shared = check(
                [c for c in timed if c not in alone], request=rest, safe=self._settings.safe
            )
        return shared if shared.breach else verdict

    def headroom(self, request: Request, without: Collection[Task]) -> list[Headroom]:
        """Under each of its limits that is a plain sum of what tasks hold."""
        rules, found = self.rules_for(request), list[Headroom]()
        scopes, asks = self.scopes_of(request), asks_of(request.shape)
        for cap in rules.on_sums if rules else ():
            scope, resource = scopes[cap.index], cap.resource
            if least := asks[resource][0]:
                left = cap.value * cap.unit - scope.held.get(resource, 0)
                for task in without:
                    if scope in self.scopes_of(task.request):
                        left += self.charges[task].amounts.get(resource, 0)
                found.append(Headroom((scope, resource), least, left))
        return found

    def judge_task(self, task: Task) -> Verdict:
        """A preemptor is charged already, and must not count twice."""
        if task.reservation:
            return self.judge_without(task.request, [task])
        return self.judge(task.request)

    @contextmanager
    def supposing(
        self, task: Task, placements: Sequence[Placement], time_limit_s: int
    ) -> Iterator[Charge]:
        """A trial in which the task has just started."""
        end_ns = self._clock.now_ns + (time_limit_s * SECOND_NS or FOREVER_NS)
        amounts = amounts_held(task.request.shape, placements)
        charge = Charge(task.request, placements, amounts, end_ns, not task.inline)
        with self._trial([charge], 1):
            yield charge

    def count_submitted(self, request: Request, sign: int) -> None:
        """`sign` is how many tasks have come, or with a minus gone."""
        users = self.scopes[request.qos].users
        own = users[request.user]
        if request.account and request.user not in self.accounts.named(request.account).members:
            self._set_member_budgets(self.accounts.named(request.account), request.user)
        for scope in self.scopes_of(request):
            scope.submitted += sign
        if not own.submitted:
            del users[request.user]
        self.fair_share.count_task(request.user, sign)
        if sign < 0:
            self._changes.announce(ANYTHING)
            if request.account:
                self.accounts.drop_if_idle(self.accounts.named(request.account), request.user)

    def charge(self, task: Task) -> None:
        """Counts a task as its state calls for, from its `since_ns`, until it is refunded.

        A preemptor is charged from when it evicts, or its victims might have gone for nothing.
        """
        request, scopes = task.request, self.scopes_of(task.request)
        placements = task.reservation.placements if task.reservation else task.placements
        end_ns = None
        if task.state not in (STOPPING, SUSPENDED):
            end_ns = task.since_ns - task.ran_ns + (task.time_limit_s * SECOND_NS or FOREVER_NS)
        amounts, shared = amounts_held(request.shape, placements), not task.inline
        charge = Charge(request, placements, amounts, end_ns, shared and task.state != STOPPING)
        self.charges[task], self.scopes[task.request.qos].tasks[task] = charge, None
        factor = self.scopes[charge.request.qos].factor
        self._edition += 1
        for scope in scopes:
            scope.edition, node_count = self._edition, len(scope.nodes)
            scope.count(charge, 1, factor)
            if len(scope.nodes) > node_count:
                self._changes.announce(scope.spread)
                self._on_spread(placements)
        self._share(task, charge, 1)
        self._changes.announce(ANYTHING)
        if task.placements:
            self._run_meters(task, charge, scopes, 1, task.since_ns)
            if not (self._clock.is_set(Due.MIDNIGHT, 0) and self._clock.is_set(Due.DECAY, 0)):
                self.arm_periods()

    def refund(self, task: Task) -> None:
        scopes, charge = self.scopes_of(task.request), self.charges.pop(task)
        del self.scopes[task.request.qos].tasks[task]
        factor = self.scopes[charge.request.qos].factor
        self._edition += 1
        for scope in scopes:
            scope.edition = self._edition
            scope.count(charge, -1, factor)
            self._changes.announce(scope.freed)
        self._share(task, charge, -1)
        if task.placements:
            self._run_meters(task, charge, scopes, -1, self._clock.now_ns)

    def set_rules(self, qos: str, rules: Rules | None) -> bool:
        """None withdraws the QoS, and its budgets with it. True if its users' usage was reset."""
        old, scope = self.rules.get(qos), self.scopes[qos]
        self.rules.put(qos, rules)
        self._note_new_rules()
        self._changes.store(RecordKind.QOS, qos)
        factor = rules.factor if rules else FACTOR_UNIT
        if factor != scope.factor:
            with self._repricing(list(scope.tasks)):
                scope.factor = factor
        reset = bool(old and rules and old.record.usage_resets != rules.record.usage_resets)
        if reset:
            self.fair_share.reset(qos, self._clock.now_ns)
        afresh = reset or not old or not rules
        scope.budgets = rules.budgets if rules else ()
        self._budgets.rescale(scope, lambda _, spent: 0 if afresh else spent)
        # The QoS may have stopped replacing an account's budget that is spent.
        for each in {s for t in scope.tasks for s in _spending(self.scopes_of(t.request))}:
            self._budgets.rearm(each)
        self.arm_periods()
        self._changes.announce(ANYTHING)
        return reset

    def set_account(self, name: str, record: Account | None, parent: str) -> None:
        """With no record it is removed, and stays under its parent while its use counts."""
        account = self.accounts.named(name)
        before, had_children = (
            account.path,
            [bool(a.children) for a in self.accounts.named(parent).path],
        )
        moved = self.accounts.put(name, record, parent)
        account.budgets = _budgets_among(own_caps(record.limits, record.name, 0) if record else ())
        for user in account.members:
            self._set_member_budgets(account, user)
        for each in *before, *account.path, *account.members.values():
            self._budgets.rearm(each)
            self._changes.announce(each.freed)
        self._note_new_rules()
        self.fair_tree.forget()
        is_on = bool(self.accounts.root.guarantee)
        if is_on != self.sharing.is_on or (is_on and (moved or not all(had_children))):
            self.sharing.recount(self.charges)
        self.sharing.note_guarantees_changed((*before, *account.path))
        self._changes.announce(BORROWING_GREW)

    def use_settings(self, settings: Settings) -> None:
        with self._repricing(list(self.charges)):
            self._settings = settings
        self._note_new_rules()
        self.arm_periods()

    def rank(self, at_ns: int) -> set[str] | None:
        """Takes all usage as it is then. Gives the users who moved, or None if any may have."""
        moved, tree_changed = self.fair_share.rank_all(at_ns), False
        for account, user, member in self.accounts.all_members():
            if (usage := member.spent[USAGE].at(at_ns)) != member.ranked:
                member.ranked, tree_changed = usage, True
                self._changes.store(*member.key)
                self.accounts.drop_if_idle(account, user)
        if tree_changed:
            self.fair_tree.forget()
        return None if tree_changed else set(moved)

    def arm_all(self) -> None:
        for account, user, member in self.accounts.all_members():
            self._set_member_budgets(account, user)
            self._budgets.arm(member)
        for scope in *self.scopes.values(), *self.accounts.by_name.values():
            self._budgets.arm(scope)
        self.fair_tree.forget()
        self.arm_periods()

    def arm_periods(self, kinds: Iterable[Due] = (Due.DECAY, Due.MIDNIGHT, Due.PERIOD)) -> None:
        """Each falls at fixed times, so it does not matter when it was armed."""
        now_ns, period = self._clock.now_ns, self._settings.budgetPeriod
        decay_ns = self._settings.halfLifeSeconds * SECOND_NS // DECAY_STEPS
        for kind in kinds:
            if kind is Due.PERIOD:
                next_ns = period_bounds_ns(period, now_ns)[1] if period else None
            else:
                every_ns = decay_ns if kind is Due.DECAY else DAY_NS
                next_ns = (now_ns // every_ns + 1) * every_ns if every_ns else None
            self._clock.set(kind, 0, next_ns)

    def enforce_budgets(self, scope: BudgetScope) -> Iterator[tuple[Task, Cap]]:
        """The tasks that use a resource whose budget is spent, oldest first."""
        spent = self._budgets.spent(scope)
        tasks = scope.tasks if isinstance(scope, QosScope) else self.charges
        for task in sorted((t for t in tasks if t.placements), key=attrgetter("arrival")):
            rules, scopes = self.rules_for(task.request), self.scopes_of(task.request)
            for cap in rules.budgets if rules else ():
                used = cap.resource in spent and self.charges[task].amounts.get(cap.resource)
                if used and scopes[cap.index] is scope:
                    yield task, cap
                    break

    def decay(self) -> None:
        """One step. The next is armed only if there is usage left for it to change."""

        def decays(qos: str) -> bool:
            return qos not in self.rules or Flag.NoDecay not in self.rules[qos].flags

        now_ns = self._clock.now_ns
        budgets_decay = self._settings.fairShare and not self._settings.budgetPeriod
        self.fair_share.decay(decays, now_ns)
        more = any(decays(qos) for user in self.fair_share.users.values() for qos in user.parts)
        for qos, scope in self.scopes.items():
            if budgets_decay and decays(qos):
                more = more or any(m.rate > 0 or m.at(now_ns) > 0 for m in scope.spent.values())
                self._budgets.rescale(scope, decayed_budget)
        more |= self._budgets.rescale_accounts(
            self.accounts,
            lambda key, spent: (
                faded(spent)
                if key == USAGE
                else decayed_budget(key, spent)
                if budgets_decay
                else spent
            ),
        )
        self._changes.announce(BUDGETS_EASED)
        if more:
            self.arm_periods([Due.DECAY])

    def start_period(self) -> None:
        for scope in self.scopes.values():
            self._budgets.rescale(scope, lambda *_: 0)
        self._budgets.rescale_accounts(self.accounts, lambda key, spent: spent * (key == USAGE))
        self._changes.announce(BUDGETS_EASED)
        self.arm_periods([Due.PERIOD])

    def close_day(self) -> None:
        self.daily_use.close_day(self._clock.now_ns)
        if self.daily_use.rows:
            self.arm_periods([Due.MIDNIGHT])

    def _note_new_rules(self) -> None:
        self._merged_rules.clear()
        self._rules_edition = self._edition = self._edition + 1

    def _set_member_budgets(self, account: AccountScope, user: str) -> None:
        listed = account.listed.get(user)
        caps = own_caps(listed.limits, account.shown_name) if listed and listed.limits else ()
        self.accounts.member(account.name, user).budgets = _budgets_among(caps)

    @contextmanager
    def _trial(self, charges: Sequence[Charge], sign: int) -> Iterator[None]:
        self._count(charges, sign)
        try:
            yield
        finally:
            self._count(charges, -sign)

    def _count(self, charges: Iterable[Charge], sign: int) -> None:
        for charge in charges:
            scopes = self.scopes_of(charge.request)
            factor = self.scopes[charge.request.qos].factor
            for scope in scopes:
                scope.count(charge, sign, factor)
            if self.sharing.is_on:
                self.sharing.count(charge, sign)

    def _share(self, task: Task, charge: Charge, sign: int) -> None:
        if self.sharing.is_on:
            self.sharing.count(charge, sign)
            self.sharing.note(task, charge, sign)

    def _run_meters(
        self, task: Task, charge: Charge, scopes: Sequence[Scope], sign: int, at_ns: int
    ) -> None:
        spending = _spending(scopes)
        self._spend(task, charge, spending, sign, at_ns)
        self.daily_use.add(task, sign, at_ns)
        for scope in spending:
            if scope.budgets:
                if scope.enforced and sign > 0 and charge.end_ns is not None:
                    scope.enforced.difference_update(charge.amounts)
                self._budgets.arm(scope)

    def _spend(
        self, task: Task, charge: Charge, scopes: Sequence[BudgetScope], sign: int, at_ns: int
    ) -> None:
        """Starts or stops the meters that the QoS's usage factor scales."""
        if sign < 0:
            for scope in scopes[:2]:  # An account has no record of what it has spent.
                self._changes.records[scope.key] = None
        if task.state == SUSPENDED:
            return
        request, amounts = charge.request, charge.amounts
        price = sign * self.scopes[request.qos].factor
        weighed = amounts[CPU] + self._settings.cardWeight * amounts.get(CARDS, 0) // PARTS_A_MILLI
        add_rates(scopes[0].spent, amounts, price, task.since_ns, at_ns)
        if request.account:
            amounts = {**amounts, USAGE: weighed}
            for scope in scopes[1:]:
                add_rates(scope.spent, amounts, price, task.since_ns, at_ns)
        self.fair_share.add_rate(request.user, request.qos, price * weighed, task.since_ns, at_ns)

    @contextmanager
    def _repricing(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Goes around a change of prices, so that the time so far is charged at the old ones."""

        def count_all(sign: int) -> None:
            for task in tasks:
                self._count([charge := self.charges[task]], sign)
                if task.placements:
                    spending = _spending(self.scopes_of(task.request))
                    self._spend(task, charge, spending, sign, self._clock.now_ns)

        count_all(-1)
        yield
        count_all(1)


def _fixed(verdict: Verdict) -> Verdict:
    if not verdict.allowances:
        return verdict
    return verdict._replace(allowances=[each.fixed() for each in verdict.allowances])


def _spending(scopes: Sequence[Scope]) -> list[BudgetScope]:
    return [scope for scope in scopes if isinstance(scope, BudgetScope)]


def _budgets_among(caps: Iterable[Cap]) -> list[Cap]:
    return [cap for cap in caps if cap.measure is Measure.SPENT]
