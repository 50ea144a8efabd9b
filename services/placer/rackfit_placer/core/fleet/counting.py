"""Ruling a task out by counting, which costs far less than a search that fails.

Every count here is an upper bound. So "too few" is a proof that the task cannot be placed, and
stays one until a node gains room or a limit leaves more. The queue relies on that.
"""

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np

from rackfit_placer.core.fleet import columns
from rackfit_placer.core.fleet.columns import Mask, Table
from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.model.cards import CardKind
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.request import Shape
from rackfit_proto.qos import NODE
from rackfit_proto.units import MILLI

# Asking this many nodes for their exact room costs about as much as placing one member.
_NODES_A_MEMBER: Final = 16
_CACHED_SHAPES: Final = 64


class Unlimited(NamedTuple):
    """A task under limits on cards, restated as one with no such limits that refuses some cards.

    If this shape cannot be placed, neither can the task. For one member the reverse holds too.
    """

    shape: Shape
    # By an allowance's index: the least amount of it that would bar less.
    wanted: Mapping[int, int] = {}


def unlimited(fleet: Fleet, shape: Shape, allowances: Sequence[Allowance]) -> Unlimited:
    """Bars the cards that a limit cannot pay for, less the members that it can pay for."""
    if not (need := shape.gpu) or not allowances:
        return Unlimited(shape)
    usable, members = fleet.usable_kinds(need), shape.members
    barred: set[CardKind] = set()
    wanted = {}
    for index, (resource, left, _) in enumerate(allowances):
        costs = {kind: need.cost(kind, resource) for kind in usable if kind not in barred}
        too_dear = {kind: cost for kind, cost in costs.items() if cost > left}
        affordable = {kind: cost for kind, cost in costs.items() if 0 < cost <= left}
        amounts = list(too_dear.values())
        barred.update(too_dear)
        if affordable and (paid_for := left // (cheapest := min(affordable.values()))) < members:
            members -= paid_for
            amounts.append((paid_for + 1) * cheapest)
            barred.update(affordable)
        if amounts:
            wanted[index] = min(amounts)
    return Unlimited(shape.barring(barred)._replace(members=members) if barred else shape, wanted)


def has_room(fleet: Fleet, shape: Shape, allowances: Sequence[Allowance] = ()) -> bool:
    """By each node's exact room. Of the allowances, only those on nodes are counted."""
    mask = possible_nodes(fleet, shape, allowances, fleet.passing(shape), exactly=False)
    if not mask.any():
        return False
    # Where many nodes have room, a few of them are enough to show it.
    few = mask & ((mask & (_counted_room(fleet, shape)[0] > 0)).cumsum() <= 2 * shape.members)
    counts = (possible_nodes(fleet, shape, allowances, each, exactly=True) for each in (few, mask))
    return any(each.any() for each in counts)


def possible_nodes(
    fleet: Fleet, shape: Shape, allowances: Sequence[Allowance], mask: Mask, *, exactly: bool
) -> Mask:
    """The nodes of `mask` that may have room for all members within the domain that they are in."""
    room, is_exact = _counted_room(fleet, shape)
    mask = in_groups_with_room(fleet, shape, allowances, room, mask)
    hopeful = mask & (room > 0)
    if not exactly and hopeful.sum() > _NODES_A_MEMBER * shape.members:
        return mask
    if is_exact[hopeful].all():
        return mask
    return in_groups_with_room(fleet, shape, allowances, room_on(fleet, shape, mask), mask)


def room_on(fleet: Fleet, shape: Shape, mask: Mask) -> Table:
    """By row: `Node.room_for` within `mask`, and 0 elsewhere."""
    room, is_exact = _counted_room(fleet, shape)
    rows = (mask & (room > 0) & ~is_exact).nonzero()[0]
    room[rows], is_exact[rows] = [fleet.nodes[row].room_for(shape) for row in rows], True
    within: Table = room * mask
    return within


def in_groups_with_room(
    fleet: Fleet, shape: Shape, allowances: Sequence[Allowance], room: Table, mask: Mask
) -> Mask:
    """`room` has the most members that each node could take."""
    every_group = fleet.domains.confining(shape)
    rows = (mask & (room > 0)).nonzero()[0]
    groups, room = every_group[rows], room[rows]
    enough = np.bincount(groups, room, len(mask)) >= shape.members
    for resource, left, free_nodes in allowances:
        if resource == NODE:
            # The best that a group can do is its free nodes and the roomiest `left` of the others.
            usable = fleet.only(free_nodes)[rows]
            order = np.lexsort((-room * ~usable, groups))
            ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
            usable[order[ranks < min(left, len(order))]] = True
            enough &= np.bincount(groups, room * usable, len(mask)) >= shape.members
    possible: Mask = mask & enough[every_group]
    return possible


def _counted_room(fleet: Fleet, shape: Shape) -> tuple[Table, Mask]:
    """The most members that each node could take, and where that is the node's own exact answer."""
    member = shape._replace(members=1)
    if member not in fleet.counted_room:
        rows = fleet.rows_with_room(shape, fleet.passing(shape))
        room = np.zeros(len(fleet.nodes), np.int64)
        room[rows] = columns.most_members(fleet.table, shape, rows)
        if len(fleet.counted_room) == _CACHED_SHAPES:
            fleet.counted_room.clear()
        fleet.counted_room[member] = room, _columns_suffice(fleet, shape)
    return fleet.counted_room[member]


def _columns_suffice(fleet: Fleet, shape: Shape) -> Mask:
    """They know all that a node does of CPUs, memory, storage, and whole cards of one kind."""
    cards = shape.cards
    if shape.counters or shape.has_strict_zones or shape.slices or (cards and cards.milli < MILLI):
        return np.zeros(len(fleet.nodes), np.bool_)
    return fleet.table[columns.CARD_KINDS] == 1 if cards else np.ones(len(fleet.nodes), np.bool_)
