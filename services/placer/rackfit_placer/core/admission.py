"""Whether a claim can start now, and if not, what could change that."""

import enum
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Final, NamedTuple

from rackfit_placer.core import limits
from rackfit_placer.core.accounts import amounts_held
from rackfit_placer.core.claims import Claim, Shape
from rackfit_placer.core.fleet import Policy
from rackfit_placer.core.limits import Assessment, Breach
from rackfit_placer.core.nodes import Node, Seat
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.queue import Hold
from rackfit_placer.core.rules import Measure, Scope
from rackfit_placer.core.seating import Allowance, Trial, find_seats
from rackfit_placer.core.tasks import Task
from rackfit_proto.qos import NODE
from rackfit_proto.scheduler_pb2 import STOPPING, SUSPENDED

Search = Callable[[Sequence[Allowance]], list[Seat] | None]
_CACHED_SHAPES: Final = 4096


class Signal(enum.Enum):
    """Besides these, a QoS's name, and that with a user's, signal that it holds less."""

    ANY_CHANGE = enum.auto()
    DECAY = enum.auto()
    KEPT_ROOM = enum.auto()  # What is kept, or for whom, has changed.
    NODES = enum.auto()  # With a QoS's name: it is on other nodes.


class Obstacle(enum.Enum):
    NO_QOS = enum.auto()
    THRESHOLD = enum.auto()


class Verdict(NamedTuple):
    assessment: Assessment
    obstacle: Obstacle | None = None
    hold: Hold | None = None  # Set if it is stopped wherever it would go.
    closes_ns: int | None = None  # When time alone would stop it.

    @property
    def allowances(self) -> list[Allowance]:
        return [allowance for _, allowance in self.assessment.narrowing]


def pool_search(pool: Pool, shape: Shape) -> Search:
    return partial(find_seats, pool.fleet, shape, pool.policy)


def judge(pool: Pool, claim: Claim) -> Verdict:
    """All that can be said without looking at any node."""
    rules = pool.rules.get(claim.qos)
    if rules is None:
        return Verdict(Assessment(0), Obstacle.NO_QOS, Hold((Obstacle.NO_QOS, claim.qos)))
    if rules.threshold > 1:
        return Verdict(Assessment(0), Obstacle.THRESHOLD, Hold((Obstacle.THRESHOLD, claim.qos)))
    turns_ns = None
    if rules.threshold:
        over, turns_ns = pool.fair_share.over_share(claim.user, rules.share_allowed, pool.now_ns)
        if over:
            key = Obstacle.THRESHOLD, claim.qos, claim.user
            hold = Hold(key, (Signal.ANY_CHANGE,), lifts_ns=turns_ns)
            return Verdict(Assessment(0), Obstacle.THRESHOLD, hold)
    account = pool.accounts[claim.qos]
    assessment = limits.assess_start(rules, account, claim, pool.now_ns, safe=pool.settings.safe)
    if breach := assessment.breach:
        user = claim.user if breach.cap.scope is Scope.USER else None
        limit_key = claim.qos, user, breach.cap, breach.asked
        hold = Hold(limit_key, signals_for(claim, breach), lifts_ns=breach.lifts_ns)
        return Verdict(assessment, None, hold)
    return Verdict(assessment, None, None, turns_ns)


def suppose(pool: Pool, task: Task, seats: Sequence[Seat], sign: int) -> None:
    """Count a task against its limits on these seats, or take it out, and charge nothing."""
    account, amounts = pool.accounts[task.claim.qos], amounts_held(task, seats)
    account.count(task, seats, amounts, sign)
    if task.state not in (STOPPING, SUSPENDED):
        account.promise(task, amounts, sign)


def judge_without(pool: Pool, claim: Claim, tasks: Iterable[Task]) -> Verdict:
    seated = [(task, task.keep.seats if task.keep else task.seats) for task in tasks]
    for task, seats in seated:
        suppose(pool, task, seats, -1)
    verdict = judge(pool, claim)
    # The allowances would otherwise see the nodes come back.
    narrowing = [
        (b, a._replace(free_nodes=frozenset(a.free_nodes))) for b, a in verdict.assessment.narrowing
    ]
    for task, seats in seated:
        suppose(pool, task, seats, 1)
    return verdict._replace(assessment=verdict.assessment._replace(narrowing=narrowing))


def judge_task(pool: Pool, task: Task) -> Verdict:
    """A preemptor is counted already."""
    return judge_without(pool, task.claim, [task]) if task.keep else judge(pool, task.claim)


def fits_empty_fleet(pool: Pool, shape: Shape, allowances: Sequence[Allowance] = ()) -> bool:
    if allowances:
        return find_seats(pool.empty_fleet, shape, Policy(), allowances) is not None
    known = pool.fits_empty_fleet
    if shape not in known:
        if len(known) == _CACHED_SHAPES:
            known.clear()
        known[shape] = find_seats(pool.empty_fleet, shape, Policy()) is not None
    return known[shape]


def suits(shape: Shape, allowances: Sequence[Allowance], node: Node) -> bool:
    seat = Trial(shape, allowances).seat_on(node) if allowances else node.seat(shape)
    return seat is not None and node.passes(shape.filter)


def signals_for(claim: Claim, breach: Breach) -> tuple[Hashable, ...]:
    if breach.cap.scope is Scope.TASK:
        return ()
    if breach.cap.scope is Scope.USER:
        return ((claim.qos, claim.user),)
    if breach.cap.measure is Measure.HELD and breach.cap.resource == NODE:
        return ((Signal.NODES, claim.qos),)
    return (claim.qos, Signal.DECAY) if breach.cap.measure is Measure.SPENT else (claim.qos,)
