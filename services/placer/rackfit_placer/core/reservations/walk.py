"""Letting tasks go in the order of their ends, in a trial, until a head fits."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Final

import numpy as np

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.bookings import Bookings
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.fleet.search import SEARCH_STEPS, find_placements
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.fleet.victim_index import most_freed
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.reservations.guard import AroundHeads, end_of
from rackfit_placer.core.reservations.heads import Head
from rackfit_placer.core.reservations.planned import Planned
from rackfit_placer.core.tasks.task import NEVER, EndKey, Reservation, Task

NOW: Final[EndKey] = (0, 0, 0)
_STEPS_A_SEARCH: Final = 16  # What each search counts as, however soon it fails.


def whole_instant(end_key: EndKey) -> EndKey:
    """The moment when all that end at its time have gone.

    A walk goes by these, or a task that backfills to the very second could send a head to other
    nodes, and so put off those behind it. At a depth of 1 it does not, as in the first release.
    """
    return (end_key[0], NEVER, NEVER) if end_key[0] < NEVER else end_key


def lacks_of(shape: Shape, node: Node) -> list[int]:
    """CPU, memory and cards. Three sums rule out most nodes, for far less than a trial costs."""
    lent, cards = node.description.lends, shape.cards
    return [
        shape.cpu and shape.cpu - node.free[0] - lent[0],
        shape.memory and shape.memory - node.free[1] - lent[1],
        cards.cards * cards.milli - sum(node.cards.free_milli) if cards else 0,
    ]


def reservation_at(
    head: Head, until: EndKey, placements: list[Placement], ahead: Planned
) -> Reservation:
    """With no known end, it goes after all that runs, and after the heads before it."""
    end_ns = end_of(until, head.time_limit_s)
    end_key = (
        (end_ns, until[0], head.task.arrival)
        if end_ns < NEVER
        else (NEVER, NEVER, len(ahead.in_order))
    )
    return Reservation(head.task, placements, [], until, end_key)


class Walk:
    def __init__(
        self,
        bookings: Bookings,
        head: Head,
        preemptors: Iterable[Reservation],
        ahead: Planned,
        by_instants: bool,
    ) -> None:
        fleet, (_, shape, allowances, time_limit_s, _) = bookings.fleet, head
        self._fleet, self._shape, self._allowances = fleet, shape, allowances
        self._ahead, self._guard = ahead, AroundHeads(fleet, shape, time_limit_s, ahead)
        self._by_instants = by_instants
        self._suitable = np.zeros(len(fleet.nodes), np.bool_)
        # A gang is searched for only once these counts allow it.
        shapes = {shape, counting.unlimited(fleet, shape, allowances).shape}
        self._tallies = [_Tally(fleet, each) for each in shapes if shape.members > 1]
        self.is_fragile = False  # A change on any node might lead to another result.
        self.counted_only = bool(self._tallies)
        with Trial(fleet) as trial:
            for reservation in preemptors:
                for name in reservation.by_node:
                    trial.book_reserved(fleet.by_name[name], [reservation])
            found = self._first_fit(self._promising_ends(bookings, trial))
        self.reservation = reservation_at(head, *found, ahead) if found else None

    def _first_fit(self, ends: Iterator[EndKey]) -> tuple[EndKey, list[Placement]] | None:
        """Once its steps are spent, it skips ever more ends between two searches."""
        fleet, stride = self._fleet, 1
        last_step, guard = fleet.steps + SEARCH_STEPS, self._guard if self._ahead.in_order else None
        while passed := list(islice(ends, stride)):
            fleet.steps = before = fleet.steps + _STEPS_A_SEARCH
            # The tightest domain can change with any booking, and the first only with more room.
            found = find_placements(
                fleet,
                self._shape,
                Policy(),
                self._allowances,
                guard,
                self._suitable,
                best_fit=False,
            )
            if found:
                return self._guard.moment if guard else passed[-1], found
            # A head before it may have come too near since these were counted.
            planned = (fleet.by_name[name] for name in self._ahead.by_node)
            self._recount([node for node in planned if self._suitable[node.row]])
            if fleet.steps > before + 1:  # Counting is one step, so it went on to place members.
                self.counted_only = False
            if fleet.steps > last_step:
                stride, self.is_fragile, self.counted_only = 2 * stride, True, False
        return None

    def _promising_ends(self, bookings: Bookings, trial: Trial) -> Iterator[EndKey]:
        """Each end after which counting allows the head. The trial is then in that state."""
        fleet, shape, heads = self._fleet, self._shape, self._ahead.in_order
        passing = Plan(shape, self._allowances).narrow(fleet, fleet.passing(shape))
        if self._recount([fleet.nodes[row] for row in fleet.rows_with_room(shape, passing)]):
            yield NOW
        lacking: dict[Node, list[int]] = {}
        gone: defaultdict[Node, list[Victim]] = defaultdict(list)
        ends: Iterable[tuple[EndKey, Task | Reservation]] = bookings.ends
        if heads:
            of_heads = sorted(((each.end_key, each) for each in heads), key=itemgetter(0))
            ends = heapq.merge(ends, of_heads, key=itemgetter(0))
        for moment, ending in groupby(
            ends, lambda end: whole_instant(end[0]) if self._by_instants else end[0]
        ):
            hopeful: dict[Node, None] = {}
            for _, task in ending:
                if isinstance(task, Reservation):
                    nodes = (fleet.by_name[name] for name in task.by_node)
                    hopeful |= {node: None for node in nodes if passing[node.row]}
                    continue
                for node in bookings.nodes_of(task):
                    if not passing[node.row]:
                        continue
                    lacks = lacking.get(node) or lacking.setdefault(node, lacks_of(shape, node))
                    cpu, memory, cards = most_freed(task.request.shape, node.tasks[task])
                    lacks[:] = lacks[0] - cpu, lacks[1] - memory, lacks[2] - cards
                    gone[node].append(Victim(task))
                    if max(lacks) <= 0 or shape.filter.offline:
                        trial.evict(node, gone.pop(node))
                        hopeful[node] = None
            self._guard.moment = moment
            if hopeful and self._recount(hopeful):
                yield moment

    def _recount(self, nodes: Iterable[Node]) -> bool:
        """Whether one of these nodes now suits a member, in a group that may hold them all."""
        plan, enough = Plan(self._shape, self._allowances, self._guard), False
        for node in nodes:
            suitable = plan.placement_on(node) is not None
            if not suitable and self._tallies and self._guard.moment == NOW:
                # Once its start is known, the gang may turn out to end before the heads come here.
                suitable = node.name in self._ahead.by_node and bool(node.placement(self._shape))
                self.is_fragile |= suitable
            self._suitable[node.row] = suitable
            counts = [tally.recount(node, suitable) for tally in self._tallies]
            enough |= suitable and all(counts)
        return enough


class _Tally:
    """The members of one shape that each group of nodes has room for."""

    def __init__(self, fleet: Fleet, shape: Shape) -> None:
        self._shape, self._groups = shape, fleet.domains.confining(shape)
        self._by_node: Counter[Node] = Counter()
        self._by_group: Counter[int] = Counter()

    def recount(self, node: Node, suitable: bool) -> bool:
        room, group = node.room_for(self._shape) if suitable else 0, self._groups[node.row]
        self._by_group[group] += room - self._by_node[node]
        self._by_node[node] = room
        return self._by_group[group] >= self._shape.members
