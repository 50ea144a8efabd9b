"""Where and when a head of one member can start. It is what a `Walk` would find, for less work.

One member needs one node, so each node's answer stands alone, and is kept until the node changes.
"""

from collections.abc import Hashable
from typing import Final

from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.reservations.guard import AroundHeads
from rackfit_placer.core.reservations.heads import Head
from rackfit_placer.core.reservations.openings import Opening, Openings, Rank, Tries
from rackfit_placer.core.reservations.planned import Planned
from rackfit_placer.core.reservations.walk import NOW, reservation_at
from rackfit_placer.core.tasks.task import EndKey, Reservation

_CACHED_TRIES: Final = 64


def first_opening(
    fleet: Fleet, openings: Openings, head: Head, ahead: Planned
) -> Reservation | None:
    guard = AroundHeads(fleet, head.shape, head.time_limit_s, ahead)
    plan = Plan(head.shape, head.allowances, guard)
    terms = head.time_limit_s, tuple(plan.affordable_kinds(fleet)) if head.allowances else None
    best: tuple[Rank, Placement] | None = None
    index = 0
    while (opening := openings.at(index)) and (not best or opening.rank < best[0]):
        index += 1
        tries, (_, avoided, name) = _tries_of(openings, opening, terms, ahead), opening.rank
        while tries.at < len(tries.moments):
            rank = tries.moments[tries.at], avoided, name
            if best and best[0] < rank:
                break
            guard.moment = rank[0]
            if not tries.found and guard.may_fit(opening.node):
                tries.found = _placement_at(fleet, opening, plan, rank[0])
            if tries.found:
                best = rank, tries.found
                break
            tries.at += 1
        if best and best[0] == opening.rank:
            break
    return reservation_at(head, best[0][0], [best[1]], ahead) if best else None


def _tries_of(openings: Openings, opening: Opening, terms: Hashable, ahead: Planned) -> Tries:
    name = opening.node.name
    here = ahead.by_node.get(name, ())
    key = terms, tuple([(h.task, h.until, h.end_key, tuple(h.by_node[name])) for h in here])
    tries = opening.tries.get(key)
    if tries is None:
        if len(opening.tries) == _CACHED_TRIES:
            opening.tries.clear()
        moments = {*opening.moments, *[openings.moment_of(each.end_key) for each in here]}
        first = opening.moments[0]
        tries = opening.tries[key] = Tries(sorted([each for each in moments if each >= first]))
    return tries


def _placement_at(fleet: Fleet, opening: Opening, plan: Plan, moment: EndKey) -> Placement | None:
    node = opening.node
    with Trial(fleet) as trial:
        trial.book_reserved(node, node.reservations.values())
        trial.evict(node, [Victim(task) for task in node.tasks if (task.end_key or NOW) <= moment])
        return plan.placement_on(node)
