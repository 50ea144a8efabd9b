"""Finding a placement for every member of a task, or for none. Nothing stays booked.

Members are placed one by one, each on the policy's best node. A gang is counted first, so it is
tried only where it could fit. For a task that asks for closeness, `best_fit` chooses the nodes
instead. Nodes with a PreferNoSchedule taint are left out of a first search.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

import numpy as np

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.best_fit import BestFit, in_rank_order
from rackfit_placer.core.fleet.columns import Mask
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Guard, Plan
from rackfit_placer.core.fleet.trial import Trial
from rackfit_placer.core.model.cards import CardKind, CardOrder
from rackfit_placer.core.model.placement import Allowance, Placement
from rackfit_placer.core.model.request import RESTRICTED, Shape
from rackfit_placer.core.model.taints import PREFER_NO_SCHEDULE

# A step is one ranking of the nodes. Past so many, a search gives up after its present attempt.
SEARCH_STEPS: Final = 2048
_MEMBERS_COUNTED: Final = 64


def is_exact(shape: Shape, allowances: Sequence[Allowance]) -> bool:
    """Whether the search finds room whenever there is some.

    Otherwise an early choice can spoil a later one, and any change at all might lead to success.
    """
    if shape.members == 1:
        return shape.numa_policy != RESTRICTED
    return not allowances and not shape.has_strict_zones


def can_place(
    fleet: Fleet,
    shape: Shape,
    policy: Policy,
    allowances: Sequence[Allowance] = (),
    guard: Guard | None = None,
) -> bool:
    """Whether `find_placements` would succeed. For most gangs, counting is enough to tell."""
    if shape.members > 1 and not guard and is_exact(shape, allowances):
        return counting.has_room(fleet, shape)
    return find_placements(fleet, shape, policy, allowances, guard) is not None


def find_placements(
    fleet: Fleet,
    shape: Shape,
    policy: Policy,
    allowances: Sequence[Allowance] = (),
    guard: Guard | None = None,
    within: Mask | None = None,
    *,
    best_fit: bool = True,
) -> list[Placement] | None:
    """Without `best_fit`, a gang goes to the first domain that it may have, as the policy says."""
    if fleet.taint_effects.get(PREFER_NO_SCHEDULE) and not shape.filter.choosy:
        how = policy, allowances, guard, within
        if found := find_placements(fleet, shape.choosy(), *how, best_fit=best_fit):
            return found
    whole_fleet = within is None
    mask = fleet.passing(shape) if within is None else fleet.passing(shape) & within
    best_fit = best_fit and shape.closeness is not None
    if shape.members == 1 and not best_fit:
        placement = best_placement(fleet, policy, mask, Plan(shape, allowances, guard), whole_fleet)
        return [placement] if placement else None
    fleet.steps += 1
    least = counting.unlimited(fleet, shape, allowances).shape
    if least is not shape and not counting.has_room(fleet, least):
        return None
    if not best_fit:
        return _by_policy(fleet, shape, policy, allowances, guard, mask, whole_fleet)
    found = _by_best_fit(fleet, shape, policy, allowances, guard, mask)
    if not found and not is_exact(shape, allowances):
        found = _by_policy(fleet, shape, policy, allowances, guard, mask, whole_fleet)
    if not found:
        return None
    rows = np.array([fleet.by_name[each.node].row for each in found])
    return [found[index] for index in in_rank_order(fleet, shape, rows)]


def best_placement(
    fleet: Fleet, policy: Policy, mask: Mask, plan: Plan, whole_fleet: bool = False
) -> Placement | None:
    """For the plan's next member. `whole_fleet` says that `mask` is all that pass its filters."""
    shape = plan.shape
    order = shape.cards and policy.card_order(shape.cards)
    fleet.steps += 1
    if (names := plan.nodes_left()) is not None:
        if not fleet.any_may_fit(shape, names):
            return None
    elif whole_fleet and not shape.node_name and not shape.filter.conditions:
        # The first nearly always has room, and can be found without scoring every node.
        first = fleet.first_ranked(shape, policy, plan.narrow_by_cards(fleet, mask))
        if first is None:
            return None
        if placement := plan.placement_on(first, order):
            return placement
    for node in fleet.ranked(shape, policy, plan.narrow(fleet, mask)):
        if placement := plan.placement_on(node, order):
            return placement
        plan.refused.append(node.row)
    return None


def _by_policy(
    fleet: Fleet,
    shape: Shape,
    policy: Policy,
    allowances: Sequence[Allowance],
    guard: Guard | None,
    mask: Mask,
    whole_fleet: bool,
) -> list[Placement] | None:
    last_step = fleet.steps + SEARCH_STEPS
    possible = counting.possible_nodes(fleet, shape, allowances, mask, exactly=False)
    for group in _groups(fleet, shape, policy, possible):
        if not (possible & group).any():
            continue
        found = _place_by_policy(fleet, policy, group, Plan(shape, allowances, guard), whole_fleet)
        if not found and allowances:
            found = _place_thriftily(fleet, policy, group, Plan(shape, allowances, guard))
        if found or fleet.steps > last_step:
            return found
        possible = counting.possible_nodes(fleet, shape, allowances, mask, exactly=True)
    return None


def _groups(fleet: Fleet, shape: Shape, policy: Policy, mask: Mask) -> Iterator[Mask]:
    """The sets of nodes that the gang may not leave. `sameLabel`'s go by their best nodes."""
    if not fleet.domains.ladder(shape).widest:
        yield mask
    elif len(rows := fleet.rows_with_room(shape, mask)):
        groups = fleet.domains.confining(shape)
        order = groups[rows] if shape.closeness else fleet.order(shape, policy, rows)
        best_first = groups[rows[order.argsort()]]
        yield from (mask & (groups == group) for group in dict.fromkeys(best_first.tolist()))


def _by_best_fit(
    fleet: Fleet,
    shape: Shape,
    policy: Policy,
    allowances: Sequence[Allowance],
    guard: Guard | None,
    mask: Mask,
) -> list[Placement] | None:
    """The first domain serves, unless limits or strict NUMA zones refuse what was counted."""
    mask = Plan(shape, allowances).narrow(fleet, mask)
    mask = counting.possible_nodes(fleet, shape, allowances, mask, exactly=False)
    room, last_step = counting.room_on(fleet, shape, mask), fleet.steps + SEARCH_STEPS
    order = shape.cards and policy.card_order(shape.cards)

    def recount(rows: Iterable[int]) -> None:
        for row in rows:
            most = room.item(row)
            room[row] = _room_by_trial(fleet, fleet.nodes[row], shape, guard, order, most)

    if guard:
        recount(row for row in room.nonzero()[0].tolist() if guard.touches(fleet.nodes[row]))
    fit = BestFit(fleet, shape, room)
    for depth in fit.depths:
        for domain in fit.holding(depth):
            fleet.steps += shape.members
            plan = Plan(shape, allowances, guard)
            if not _place_as_spread(fleet, plan, fit.spread(domain, depth), order):
                recount(domain.tolist() if shape.has_strict_zones else ())
                plan = Plan(shape, allowances, guard)
                if shape.has_strict_zones and room[domain].sum() >= shape.members:
                    _place_as_spread(fleet, plan, fit.spread(domain, depth), order)
            found = plan.placements if plan.is_complete else None
            if not found and allowances:
                inside = fleet.only(fleet.nodes[row].name for row in domain)
                found = _place_thriftily(fleet, policy, inside, Plan(shape, allowances, guard))
            if found:
                return found
            if fleet.steps > last_step:  # Each wider level still gets one try.
                break
    return None


def _room_by_trial(
    fleet: Fleet, node: Node, shape: Shape, guard: Guard | None, order: CardOrder | None, most: int
) -> int:
    """A node that takes very many is not counted to the end."""
    tried = min(most, max(shape.members, _MEMBERS_COUNTED))
    plan = Plan(shape, (), guard)
    return (
        most if _place_as_spread(fleet, plan, [(node.row, tried)], order) else len(plan.placements)
    )


def _place_as_spread(
    fleet: Fleet, plan: Plan, spread: Iterable[tuple[int, int]], order: CardOrder | None
) -> bool:
    with Trial(fleet) as trial:
        for row, count in spread:
            node = fleet.nodes[row]
            for still_to_come in reversed(range(count)):
                if not (placement := plan.placement_on(node, order)):
                    return False
                plan.add(placement)
                if still_to_come:
                    trial.book(node, plan.shape, [placement])
    return True


def _place_by_policy(
    fleet: Fleet, policy: Policy, mask: Mask, plan: Plan, whole_fleet: bool
) -> list[Placement] | None:
    with Trial(fleet) as trial:
        while not plan.is_complete:
            placement = best_placement(fleet, policy, mask, plan, whole_fleet)
            if placement is None:
                return None
            plan.add(placement)
            trial.book(fleet.by_name[placement.node], plan.shape, [placement])
            if plan.refused:
                mask, whole_fleet = mask.copy(), False
                mask[plan.refused] = False
                plan.refused.clear()
    return plan.placements


def _place_thriftily(
    fleet: Fleet, policy: Policy, mask: Mask, plan: Plan
) -> list[Placement] | None:
    """For when the policy's choices used up an allowance: spend as little of each as can be.

    The limits on nodes nest (task, user, QoS), so for them taking the roomiest first is exact.
    """
    shape, need = plan.shape, None if plan.limits_nodes else plan.shape.cards

    def thrift(node: Node) -> tuple[int, int, int]:
        room = min(node.room_for(shape), shape.members)
        if room and shape.has_strict_zones:
            with Trial(fleet) as trial:
                room = len(_fill(node, Plan(shape), trial))
        if not need or not room:
            return 0, 0, -room
        cheapest = min(need.charge(kind) for _, kind in node.cards.candidates(need))
        # A node of one model has no choice, so it goes before one that can use what is left.
        return cheapest, len({kind.model for kind in node.cards.kinds if kind}), -room

    nodes = sorted(fleet.ranked(shape, policy, mask), key=thrift)
    with Trial(fleet) as trial:
        for node in nodes:
            if len(_fill(node, plan, trial)) == shape.members:
                return plan.placements
    return None


def _fill(node: Node, plan: Plan, trial: Trial) -> list[Placement]:
    """Adds as many members as the node takes, on its cheapest cards."""
    need = plan.shape.cards

    def cheapest(kind: CardKind, _free: int) -> tuple[int, int]:
        return need.charge(kind) if need else 0, 0

    while not plan.is_complete and (placement := plan.placement_on(node, cheapest)):
        plan.add(placement)
        trial.book(node, plan.shape, [placement])
    return plan.placements
