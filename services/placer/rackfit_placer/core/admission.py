"""Whether a claim can start now, and if not, what could change that."""

import enum
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from rackfit_placer.core import limits, numa
from rackfit_placer.core.claims import Claim, Shape
from rackfit_placer.core.limits import Assessment, Breach
from rackfit_placer.core.nodes import Node, Seat
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.queue import Hold
from rackfit_placer.core.rules import Measure, Scope
from rackfit_placer.core.seating import Allowance, Trial, find_seats

Search = Callable[[Sequence[Allowance]], list[Seat] | None]


class Signal(enum.Enum):
    """Besides these, a QoS's name, and that with a user's, signal that it holds less."""

    ANY_CHANGE = enum.auto()
    DECAY = enum.auto()


class Obstacle(enum.Enum):
    NO_QOS = enum.auto()
    THRESHOLD = enum.auto()


class Verdict(NamedTuple):
    assessment: Assessment
    obstacle: Obstacle | None = None
    hold: Hold | None = None  # Set if it is stopped wherever it would go.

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
    if rules.threshold:
        over, lifts_ns = pool.fair_share.over_share(claim.user, rules.share_allowed, pool.now_ns)
        if over:
            key = Obstacle.THRESHOLD, claim.qos, claim.user
            hold = Hold(key, (Signal.ANY_CHANGE,), lifts_ns=lifts_ns)
            return Verdict(Assessment(0), Obstacle.THRESHOLD, hold)
    account = pool.accounts[claim.qos]
    assessment = limits.assess_start(rules, account, claim, pool.now_ns, safe=pool.settings.safe)
    if breach := assessment.breach:
        user = claim.user if breach.cap.scope is Scope.USER else None
        limit_key = claim.qos, user, breach.cap, breach.asked
        hold = Hold(limit_key, _signals(claim, breach), lifts_ns=breach.lifts_ns)
        return Verdict(assessment, None, hold)
    return Verdict(assessment)


def hold_for_room(claim: Claim, verdict: Verdict, search: Search) -> Hold:
    """For a claim that its limits let start, and for which `search` found no seats."""
    shape, narrowing = claim.shape, verdict.assessment.narrowing
    # Members choose cards and zones one by one, so even less room can lead to a way that works.
    on_any_change = (Signal.ANY_CHANGE,) if shape.members > 1 else ()
    if not narrowing or not search(()):
        zoned = shape.topology != numa.NONE
        return Hold(shape, on_any_change if zoned else (), partial(_suits, shape, ()))
    signals = {signal: None for breach, _ in narrowing for signal in _signals(claim, breach)}
    return Hold(claim, (*signals, *on_any_change), partial(_suits, shape, verdict.allowances))


def _suits(shape: Shape, allowances: Sequence[Allowance], node: Node) -> bool:
    seat = Trial(shape, allowances).seat_on(node) if allowances else node.seat(shape)
    return seat is not None and node.passes(shape.filter)


def _signals(claim: Claim, breach: Breach) -> tuple[Hashable, ...]:
    if breach.cap.scope is Scope.TASK:
        return ()
    if breach.cap.scope is Scope.USER:
        return ((claim.qos, claim.user),)
    return (claim.qos, Signal.DECAY) if breach.cap.measure is Measure.SPENT else (claim.qos,)
