"""Blockers that come from a task's account."""

from collections.abc import Hashable, Iterable, Set

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import suits
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.model.changes import (
    ANYTHING,
    BORROWING_GREW,
    LENDING_CHANGED,
    RESERVATIONS_CHANGED,
)
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.model.why import INVALID_ACCOUNT, INVALID_QOS, PRIORITY, Fix, Why
from rackfit_placer.core.queue.blocker import Blocker, Wake
from rackfit_placer.core.queue.room_waiters import RoomFor, Size
from rackfit_placer.core.quota.quota import Quota
from rackfit_placer.core.scheduling.quota_blockers import AfterAttempt, QuotaLentToPassers
from rackfit_placer.core.scheduling.room_blockers import NoRoom
from rackfit_proto.errors import quoted
from rackfit_proto.scheduler_pb2 import STOPPING


class NotAllowed(AfterAttempt):
    """Its account is gone, or no longer takes its user or its QoS."""

    def why(self) -> Why:
        why = why_not_allowed(self.pool.quota, self.task.request)
        assert why
        return why

    def fixes(self) -> Set[Fix]:
        return set()

    def wakes_on(self) -> Iterable[Wake]:
        return ()

    def key(self) -> Hashable:
        return NotAllowed


def why_not_allowed(quota: Quota, request: Request) -> Why | None:
    name, accounts = quoted(request.account), quota.accounts
    if not request.account:
        return None
    if not accounts.admits(request.account, request.user):
        known = accounts.by_name.get(request.account)
        if known and known.record:
            return Why(INVALID_ACCOUNT, f"The account {name} has no member {quoted(request.user)}.")
        return Why(INVALID_ACCOUNT, f"There is no account {name}.")
    if (allowed := accounts.allowed_qos(request.account)) and request.qos not in allowed:
        choices = ", ".join(map(quoted, allowed[:8]))
        return Why(
            INVALID_QOS,
            f"The account {name} may not use the QoS {quoted(request.qos)}, only {choices}.",
        )
    return None


class NothingToReclaim(NoRoom):
    """It is within a guarantee, and the tasks that it may evict would not make room for it."""

    follows_order = True

    def key(self) -> Hashable:
        return (
            (NothingToReclaim, self.shape, self.rules.reserves)
            if self._is_plain
            else Blocker.key(self)
        )

    def wakes_on(self) -> Iterable[Wake]:
        if not self._is_plain:
            return RESERVATIONS_CHANGED, ANYTHING
        # A borrower beside the new room could give CPUs and memory. One with cards is announced.
        size = Size.of(self.shape)._replace(cpu=0, memory=0)
        return BORROWING_GREW, RoomFor(size, self._might_do)

    @property
    def _is_plain(self) -> bool:
        return not (
            self.verdict.allowances
            or self.attempt.reserved
            or self.attempt.guarded
            or self.shape.members > 1
            or self.pool.quota.rules.victims_of(self.task.request.qos)
        )

    def _might_do(self, node: Node) -> bool:
        quota = self.pool.quota
        leaving = (
            t
            for t in node.tasks
            if t.state == STOPPING or quota.sharing.may_borrow(quota.charges[t])
        )
        with Trial(self.pool.bookings.fleet) as trial:
            trial.evict(node, map(Victim, leaving))
            return suits(self.shape, (), node)


class NoHeadroomToReclaim(QuotaLentToPassers):
    """It is within a guarantee, and no borrower gives back enough of a limit that it shares."""


class WouldProvokeReclaim(AfterAttempt):
    """It would borrow, and that would let a waiting task evict one of its account's at once."""

    follows_order = True

    def why(self) -> Why:
        return Why(
            PRIORITY,
            "There is room, but borrowing it would let a waiting task reclaim from its account.",
        )

    def fixes(self) -> Set[Fix]:
        return super().fixes() | {Fix.RAISE_GUARANTEE}

    def wakes_on(self) -> Iterable[Wake]:
        return RESERVATIONS_CHANGED, ANYTHING


class LendingClosed(WouldProvokeReclaim):
    """The same in a large pool, where it holds for all of the account's borrowers at once."""

    follows_order = False

    def key(self) -> Hashable:
        return LendingClosed

    def wakes_on(self) -> Iterable[Wake]:
        return [LENDING_CHANGED]
