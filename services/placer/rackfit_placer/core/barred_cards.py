"""A task under a quota on cards, seen as a task with no quota that refuses some kinds of card.

Seen so, it waits for room at one gate with all of its shape, whatever their users and QoS.
"""

from rackfit_placer.core.admission import Verdict, signals_for
from rackfit_placer.core.cards import CardKind
from rackfit_placer.core.claims import Claim, Shape
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.quota_waiters import Lack
from rackfit_placer.core.rules import Measure, Scope
from rackfit_proto.qos import CARDS, model_resource


def shape_within_quota(
    pool: Pool, claim: Claim, verdict: Verdict
) -> tuple[Shape, tuple[Lack, ...]] | None:
    """With what would let it take more kinds. None where more than a card's kind decides."""
    shape, need, narrowing = claim.shape, claim.shape.cards, verdict.assessment.narrowing
    if not need or shape.members > 1:
        return None
    if not all(
        b.cap.measure is Measure.HELD and a.resource.startswith(CARDS) for b, a in narrowing
    ):
        return None
    charges = {k: need.charge(k) for k in filter(need.filter.accepts, pool.fleet.card_kinds)}
    group, lacks = pool.accounts[claim.qos], []
    barred: set[CardKind] = set()
    for breach, (resource, left, _) in narrowing:
        too_dear = {
            kind: charge
            for kind, charge in charges.items()
            if charge > left and resource in (CARDS, model_resource(kind.model))
        }
        barred.update(too_dear)
        for signal in signals_for(claim, breach) if too_dear else ():
            account = group if breach.cap.scope is Scope.GROUP else group.users[claim.user]
            allowed = breach.cap.value * breach.cap.unit
            lacks.append(Lack(signal, account, resource, allowed - min(too_dear.values())))
    cards = need.filter._replace(barred=frozenset(barred))
    within = shape._replace(
        cards=need._replace(filter=cards), filter=shape.filter._replace(cards=cards)
    )
    return within, tuple(lacks)
