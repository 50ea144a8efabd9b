"""Finding a placement for every member of a task, or for none. Nothing stays booked.

Members are placed one by one, each on the policy's best node. A gang is counted first, so it is
tried only where it could fit. Nodes with a PreferNoSchedule taint are left out of a first search.
"""

from collections.abc import Iterator, Sequence
from typing import Final

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.columns import Mask
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Guard, Plan
from rackfit_placer.core.fleet.trial import Trial
from rackfit_placer.core.model.cards import CardKind
from rackfit_placer.core.model.placement import Allowance, Placement
from rackfit_placer.core.model.request import RESTRICTED, Shape
from rackfit_placer.core.model.taints import PREFER_NO_SCHEDULE

# A step is one ranking of the nodes. Past so many, a search gives up after its present attempt.
SEARCH_STEPS: Final = 2048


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
) -> list[Placement] | None:
    if fleet.taint_effects.get(PREFER_NO_SCHEDULE) and (
        found := _search(fleet, shape.choosy(), policy, allowances, guard, within)
    ):
        return found
    return _search(fleet, shape, policy, allowances, guard, within)


def _search(
    fleet: Fleet,
    shape: Shape,
    policy: Policy,
    allowances: Sequence[Allowance],
    guard: Guard | None,
    within: Mask | None,
) -> list[Placement] | None:
    whole_fleet = within is None
    mask = fleet.passing(shape) if within is None else fleet.passing(shape) & within
    if shape.members == 1:
        placement = best_placement(fleet, policy, mask, Plan(shape, allowances, guard), whole_fleet)
        return [placement] if placement else None
    fleet.steps += 1
    last_step = fleet.steps + SEARCH_STEPS
    least = counting.unlimited(fleet, shape, allowances).shape
    if least is not shape and not counting.has_room(fleet, least):
        return None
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


def best_placement(
    fleet: Fleet, policy: Policy, mask: Mask, plan: Plan, whole_fleet: bool = False
) -> Placement | None:
    """For the plan's next member. `whole_fleet` says that `mask` is all that pass its filters."""
    shape = plan.shape
    order = shape.cards and policy.card_order(shape.cards)
    fleet.steps += 1
    if whole_fleet and not shape.node_name and not shape.filter.conditions:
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


def _groups(fleet: Fleet, shape: Shape, policy: Policy, mask: Mask) -> Iterator[Mask]:
    """The sets of nodes that agree on the shape's label, in the order of their best nodes."""
    if not shape.same_label:
        yield mask
    elif len(rows := fleet.rows_with_room(shape, mask)):
        groups = fleet.groups(shape.same_label)
        best_first = groups[rows[fleet.order(shape, policy, rows).argsort()]]
        yield from (mask & (groups == group) for group in dict.fromkeys(best_first.tolist()))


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
