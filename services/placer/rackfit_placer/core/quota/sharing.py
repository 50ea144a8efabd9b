"""Guarantees: who is within one, who borrows, and whose tasks may be taken back.

A task's cover is the nearest account, from its own upwards, that stays within its guarantee with
the task counted. One test both entitles a task to reclaim and protects it from being reclaimed. A
victim's cover is wider than its claimant's, or absent, so no victim can strike back.
"""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.model.cards import CardKind, CardNeed, card_resources
from rackfit_placer.core.model.changes import BORROWING_GREW, Changes
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.quota.accounts import Accounts, AccountScope
from rackfit_placer.core.quota.rules import Cap, guarantee_cap
from rackfit_placer.core.quota.scopes import Charge
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.accounts import PARENT_SHARES, shares_of
from rackfit_proto.qos import CARDS, CPU, JOB, MEMORY, NODE

Amounts = Mapping[str, int]
OWN_COVER, ANCESTORS_COVER, NO_COVER = range(3)
_SHARE_UNIT: Final = 10**12
_NO_SHARES: Final = 2**200
_NOT_FOR_CARDS: Final = CPU, MEMORY


class Lending(enum.Enum):
    """How a pool keeps a borrower from provoking a reclaim."""

    SEARCHED = enum.auto()
    CLOSED = enum.auto()
    OPEN = enum.auto()


class Cohort(NamedTuple):
    """Waiting tasks that always have the same cover, and so move in the queue together."""

    account: str
    cards: CardNeed | None
    members: int
    cpu: int  # These two are 0 for a task with cards, which is judged by its cards alone.
    memory: int
    never_borrow: bool
    counted: bool  # It awaits its victims, so its account's use has it already.


class Cover(NamedTuple):
    account: AccountScope
    kinds: frozenset[CardKind]  # Those on which it is the nearest cover.


class Sharing:
    """In a pool with no guarantee it counts nothing."""

    def __init__(self, changes: Changes, accounts: Accounts, fleet: Fleet) -> None:
        self._changes, self._accounts, self._fleet = changes, accounts, fleet
        self.is_on = False
        self.lending = Lending.SEARCHED  # As the last scheduling pass found it.
        # The tasks of one account that are judged by the same keys either all borrow, or none does.
        self._groups: dict[AccountScope, dict[tuple[str, ...], dict[Task, None]]] = {}
        self._recounted: dict[AccountScope, None] = {}
        self.borrowing: set[tuple[AccountScope, tuple[str, ...]]] = set()

    def recount(self, charges: Mapping[Task, Charge]) -> None:
        """For when the first guarantee came, the last went, or an account moved."""
        self.is_on = bool(self._accounts.root.guarantee)
        self._groups.clear()
        self.borrowing.clear()
        for account in self._accounts.root.subtree():
            for tally in account.use, account.own_use, account.never_borrowing.held:
                tally.clear()
        for task, charge in charges.items() if self.is_on else ():
            self.count(charge, 1)
            self.note(task, charge, 1)

    def count(self, charge: Charge, sign: int) -> None:
        """It announces nothing, so a trial may call it."""
        if not charge.shared:
            return
        own = self._accounts.named(charge.request.account)
        self._recounted[own] = None
        tallies: list[dict[str, int]] = [own.own_use, *(each.use for each in own.path)]
        if charge.request.never_borrow:
            tallies += (each.never_borrowing.held for each in own.path)
        for resource, amount in charge.amounts.items():
            if resource != JOB and resource != NODE:
                for tally in tallies:
                    tally[resource] = tally.get(resource, 0) + sign * amount

    def note(self, task: Task, charge: Charge, sign: int) -> None:
        """Follows a `count` that lasts."""
        if not charge.shared:
            return
        own = self._accounts.named(charge.request.account)
        self._changes.reordered[own.path[-1].name if own.path else ""] = None
        if group := self.group_of(charge):
            tasks = self._groups.setdefault(own, {}).setdefault(group[1], {})
            if sign > 0:
                tasks[task] = None
            else:
                tasks.pop(task, None)
        if sign > 0 and self.is_over(charge):
            self._changes.announce(BORROWING_GREW)
        for each in own.path if sign < 0 and charge.request.never_borrow else ():
            self._changes.announce(each.never_borrowing.freed)

    def is_over(self, charge: Charge) -> bool:
        """Whether a charge that is counted takes part in passing some guarantee."""
        return any(
            each.use[resource] > amount and charge.amounts.get(resource)
            for each in self._accounts.named(charge.request.account).path
            for resource, amount in each.guarantee.items()
        )

    def may_borrow(self, charge: Charge) -> bool:
        """False only for a task that nobody outside its account could evict."""
        group = self.group_of(charge)
        return group is not None and self._group_borrows(*group)

    def group_of(self, charge: Charge) -> tuple[AccountScope, tuple[str, ...]] | None:
        """None for a task that never borrows."""
        own = self._accounts.named(charge.request.account)
        if not charge.shared or (charge.request.never_borrow and own.path and not own.children):
            return None
        return own, judged_by(charge.amounts)

    def turned(self) -> Iterator[Task]:
        """The tasks whose `may_borrow` has changed since this was last asked."""
        while self._recounted:
            own = self._recounted.popitem()[0]
            for keys, tasks in self._groups.get(own, {}).items():
                if self._group_borrows(own, keys) != ((own, keys) in self.borrowing):
                    self.borrowing ^= {(own, keys)}
                    yield from tasks

    def note_guarantees_changed(self, accounts: Iterable[AccountScope]) -> None:
        self._recounted.update(dict.fromkeys(accounts))

    def cohort_of(self, task: Task) -> Cohort | None:
        if not self.is_on:
            return None
        request, shape = task.request, task.request.shape
        cpu, memory = (0, 0) if shape.gpu else (shape.cpu, shape.memory)
        counted = task.reservation is not None
        return Cohort(
            request.account, shape.gpu, shape.members, cpu, memory, request.never_borrow, counted
        )

    def covers(self, cohort: Cohort) -> tuple[Cover, ...]:
        """Of a waiting task, nearest first. Each kind of card that it accepts has its own."""
        own = self._accounts.by_name.get(cohort.account)
        if not own:
            return ()
        found: dict[AccountScope, set[CardKind]] = {}
        for kind in self._fleet.usable_kinds(cohort.cards) if cohort.cards else [CardKind()]:
            amounts = amounts_on(cohort, kind)
            keys, more = tuple(amounts), {} if cohort.counted else amounts
            if cohort.never_borrow:
                cover = own if _within(own, own.never_borrowing.held, keys, more) else None
            else:
                cover = next((a for a in own.path if _within(a, a.use, keys, more)), None)
            if cover:
                found.setdefault(cover, set()).add(kind)
        return tuple(Cover(each, frozenset(found[each])) for each in own.path if each in found)

    def shares_key(self, name: str) -> tuple[int, ...]:
        """Lower goes first. From the top down: cards, then CPUs, beyond the guarantee per share."""
        own, key = self._accounts.by_name.get(name, self._accounts.root), list[int]()
        for each in reversed(own.path):
            if (shares := shares_of(each.record)) != PARENT_SHARES:
                key += (_per_share(amount, shares) for amount in beyond(each.use, each.guarantee))
        if not own.path or any(child.record for child in own.children.values()):
            key += (_per_share(amount, 1) for amount in beyond(own.own_use, {}))
        while key and not key[-1]:
            key.pop()  # So that accounts that borrow nothing tie, however deep they are.
        return tuple(key)

    def spares_any(
        self, name: str, claim: Amounts, victims: Sequence[Charge], *, any_cover: bool
    ) -> bool:
        """Imagine the claimant placed and all victims gone. Has one, put back alone, a cover?

        A cover that also holds the claimant protects nobody, unless `any_cover` is asked for.
        """
        holding = self._accounts.named(name).path
        shared = [(self._accounts.named(v.request.account), v) for v in victims if v.shared]
        more: defaultdict[AccountScope, Counter[str]] = defaultdict(Counter)
        for each in holding if any_cover else ():
            more[each].update(claim)
        for own, victim in shared:
            for each in own.path:
                more[each].subtract(victim.amounts)
        for own, victim in shared:
            keys = judged_by(victim.amounts)
            for each in own.path:
                if each in holding and not any_cover:
                    break
                back = {key: more[each][key] + victim.amounts[key] for key in keys}
                if victim.request.never_borrow or _within(each, each.use, keys, back):
                    return True
        return False

    def never_borrow_caps(self, request: Request) -> list[Cap]:
        """The guarantee, as limits on the account's tasks that never borrow."""
        own, need = self._accounts.by_name.get(request.account), request.shape.gpu
        guarantee = own.guarantee if own else {}
        named = {r: n for r, n in guarantee.items() if r.startswith(CARDS) == bool(need)}
        for kind in self._fleet.usable_kinds(need) if need and named else ():
            if need and guarantee.keys().isdisjoint(need.amounts(kind)):
                named[card_resources(kind.names)[-1]] = 0
        return [
            guarantee_cap(resource, amount, own.shown_name if own else "")
            for resource, amount in sorted(named.items()) or [(JOB, 0)]
        ]

    def _group_borrows(self, own: AccountScope, keys: tuple[str, ...]) -> bool:
        # An inner account's own tasks are not safe from the accounts beneath it.
        return bool(own.children) or not _within(own, own.use, keys, {})


def judged_by(amounts: Amounts) -> tuple[str, ...]:
    if CARDS not in amounts:
        return _NOT_FOR_CARDS
    return tuple(sorted(resource for resource in amounts if resource.startswith(CARDS)))


def amounts_on(cohort: Cohort, kind: CardKind) -> dict[str, int]:
    """What a task would be judged by, with all of its members on this kind of card."""
    if not cohort.cards:
        return {CPU: cohort.cpu * cohort.members, MEMORY: cohort.memory * cohort.members}
    return {key: each * cohort.members for key, each in cohort.cards.amounts(kind).items()}


def beyond(use: Amounts, guarantee: Amounts) -> tuple[int, int]:
    """The cards and the CPUs that are borrowed."""
    models = {r: n for r, n in guarantee.items() if r.startswith(f"{CARDS}:")}
    within_models = sum(min(use.get(resource, 0), amount) for resource, amount in models.items())
    over_models = sum(max(use.get(resource, 0) - amount, 0) for resource, amount in models.items())
    cards = max(use.get(CARDS, 0) - guarantee.get(CARDS, within_models), over_models)
    return cards, max(use.get(CPU, 0) - guarantee.get(CPU, 0), 0)


def _within(account: AccountScope, use: Amounts, keys: Iterable[str], more: Amounts) -> bool:
    """The guarantee must name one of the keys, and each that it names must hold."""
    guarantee, named = account.guarantee, False
    for key in keys:
        if key in guarantee:
            if use.get(key, 0) + more.get(key, 0) > guarantee[key]:
                return False
            named = True
    return named


def _per_share(amount: int, shares: int) -> int:
    return amount * _SHARE_UNIT // shares if shares else amount and _NO_SHARES
