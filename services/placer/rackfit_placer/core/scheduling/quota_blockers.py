"""Blockers that come from a task's QoS."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from functools import partial
from typing import Final

from rackfit_placer.core.fleet.search import can_place
from rackfit_placer.core.model.changes import (
    ANYTHING,
    BUDGETS_EASED,
    NODE_DESCRIBED,
    RESERVATIONS_CHANGED,
)
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.why import PRIORITY, Fix, Why
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.queue.blocker import At, Blocker, Wake
from rackfit_placer.core.quota.limits import Breach, Verdict, asks_of
from rackfit_placer.core.quota.rules import Cap, Level, Measure, Rules
from rackfit_placer.core.scheduling.backfill import Attempt
from rackfit_placer.core.scheduling.sentences import no_such_qos, why_breached
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.errors import quoted
from rackfit_proto.qos import CARDS

QUOTA_RESERVED: Final = Why(PRIORITY, "The quota that it needs is kept for a task ahead of it.")


class AfterAttempt(Blocker):
    """A blocker that was found by trying to place the task."""

    def __init__(self, pool: Pool, task: Task, attempt: Attempt) -> None:
        self.pool, self.task, self.attempt = pool, task, attempt
        self.passable_s, self.time_limit_s = attempt.passable_s, attempt.verdict.time_limit_s
        self.shape, self.verdict = pool.shape_for(task, self.time_limit_s), attempt.verdict
        self.expires_ns = pool.windows.narrows_ns(self.time_limit_s)

    def explain(self) -> Why:
        """A limit that narrows where the task may go takes the blame, if it leaves nowhere."""
        if self.verdict.narrowing:
            bookings, shape = self.pool.bookings, self.shape
            now = partial(can_place, bookings.fleet, shape, self.pool.policy)
            if breach := to_blame(self.verdict, now, partial(bookings.fits_when_idle, shape)):
                return why_breached(self.rules.name, self.task.request.user, breach)
        return self.why()

    @abstractmethod
    def why(self) -> Why: ...

    def changes_that_ease(self, standing: Verdict) -> list[Wake]:
        """All that could ease its limits, with or without its passers. Empty: anything could."""
        quota, request = self.pool.quota, self.task.request
        stamp = quota.stamp(request, standing) and quota.stamp(request, self.verdict)
        if not stamp or quota.sharing.is_on:
            return []
        return [NODE_DESCRIBED, *[each for s in stamp.scopes for each in (s.freed, s.spread)]]

    @property
    def rules(self) -> Rules:
        rules = self.pool.quota.rules_for(self.task.request)
        assert rules
        return rules


def to_blame(verdict: Verdict, *searches: Callable[[Sequence[Allowance]], object]) -> Breach | None:
    """The limit that spoils the first of the searches that would succeed without limits."""
    if verdict.narrowing and (search := next((each for each in searches if each(())), None)):
        for count, breach in enumerate(verdict.narrowing, 1):
            if not search(verdict.allowances[:count]):
                return breach
    return None


class NoSuchQos(AfterAttempt):
    def why(self) -> Why:
        return no_such_qos(self.task.request.qos)

    def fixes(self) -> Set[Fix]:
        return {Fix.ASK_FOR_LESS, Fix.ADD_QOS}

    def wakes_on(self) -> Iterable[Wake]:
        return ()

    def key(self) -> Hashable:
        return NoSuchQos


class OverThreshold(AfterAttempt):
    """The user's fair-share factor is below the QoS's usage threshold."""

    def why(self) -> Why:
        factor = self.pool.quota.fair_share.factor(self.task.request.user, self.pool.now_ns)
        return Why(
            "QOSUsageThreshold",
            f"QoS {quoted(self.rules.name)} has UsageThreshold={self.rules.threshold:g}, and the "
            f"user's fair-share factor is {factor:.3f}.",
        )

    def fixes(self) -> Set[Fix]:
        return super().fixes() | {Fix.LOWER_THRESHOLD}

    def wakes_on(self) -> Iterable[Wake]:
        """No factor is above 1."""
        return [ANYTHING, At(self.verdict.turns_ns)] if self.rules.threshold <= 1 else ()

    def key(self) -> Hashable:
        return OverThreshold, self.task.request.qos, self.task.request.user


class OverLimit(AfterAttempt):
    """A limit has less left than the task asks for, wherever the task would go."""

    @property
    def breach(self) -> Breach:
        assert self.verdict.breach
        return self.verdict.breach

    def why(self) -> Why:
        return why_breached(self.rules.name, self.task.request.user, self.breach)

    def wakes_on(self) -> Iterable[Wake]:
        yield from (self.breach.scope.freed, At(self.verdict.turns_ns))
        if self.breach.cap.measure is Measure.SPENT:
            yield BUDGETS_EASED
        if self.breach.cap.level is Level.GUARANTEE:
            yield NODE_DESCRIBED  # Which models the guarantee leaves out depends on the fleet.

    def key(self) -> Hashable:
        cap, scope, _, asked = self.breach
        return OverLimit, scope, cap, asked


class QuotaLentToPassers(OverLimit):
    """Tasks that were let past it use its quota for now. It may still be the head."""

    def __init__(self, pool: Pool, task: Task, attempt: Attempt) -> None:
        super().__init__(pool, task, attempt)
        self._standing = pool.reservations.standing_verdict(task)

    def wakes_on(self) -> Iterable[Wake]:
        if changes := self.changes_that_ease(self._standing):
            return changes
        times = [each.turns_ns for each in (self.verdict, self._standing) if not each.may_start]
        return ANYTHING, At(min(filter(None, times), default=None))

    def key(self) -> Hashable:
        return Blocker.key(self)

    def contends(self) -> bool:
        return (
            self.rules.reserves
            and self._standing.may_start
            and self.pool.bookings.fits_when_idle(self.shape, self._standing.allowances)
        )


class QuotaReserved(AfterAttempt):
    """There is room and quota, but the head will need that quota before the task would end."""

    follows_order = True

    def __init__(self, pool: Pool, task: Task, attempt: Attempt) -> None:
        super().__init__(pool, task, attempt)
        self._too_much = self._least_not_spared()

    def why(self) -> Why:
        return QUOTA_RESERVED

    def fixes(self) -> Set[Fix]:
        return super().fixes() | {Fix.RAISE_ANY_LIMIT, Fix.RAISE_PRIORITY, Fix.LOWER_NICE}

    def wakes_on(self) -> Iterable[Wake]:
        if self._too_much is None:
            return RESERVATIONS_CHANGED, ANYTHING
        # A new node can have a kind of card that costs less.
        scope = self.pool.quota.scopes[self.task.request.qos]
        return RESERVATIONS_CHANGED, NODE_DESCRIBED, scope.freed

    def key(self) -> Hashable:
        """If it takes too much wherever it goes, so do all behind it that take as much as long."""
        if self._too_much is None:
            return super().key()
        qos = self.task.request.qos
        return QuotaReserved, qos, self._too_much, self.shape.gpu, self.time_limit_s

    def _least_not_spared(self) -> tuple[Cap, int] | None:
        """The limit, and the least that the task takes of it, if the head cannot spare that."""
        if not self.attempt.spare:
            return None
        (cap, spare), need = self.attempt.spare, self.shape.gpu
        least, _ = asks_of(self.shape)[cap.resource]
        if need and cap.resource.startswith(CARDS):
            kinds = self.pool.bookings.fleet.usable_kinds(need)
            least = self.shape.members * min(need.cost(kind, cap.resource) for kind in kinds)
        return (cap, least) if least > spare else None
