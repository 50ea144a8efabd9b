"""Which tasks could move elsewhere, so that a waiting task has room where they are.

Each node offers its cheapest tasks for each number of members. A knapsack then picks the offers
that add up to the task within one domain. Offers that would strand a task are struck out one by
one, so the choices come cheapest first.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Final, NamedTuple

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.search import find_placements
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.fleet.victim_index import size_of
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.scheduling.victims import is_exempt
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.scheduler_pb2 import PLACED, RUNNING

_SETS_TRIED: Final = 2048  # On one node.
_CHOICES_TRIED: Final = 200
_COUNTS_OFFERED: Final = 8


class Clearing(NamedTuple):
    nodes: list[str]  # Where the waiting task would go.
    movers: list[str]


class _Offer(NamedTuple):
    cost: int
    members: int  # For so many more there would be room.
    row: int
    movers: frozenset[Task]


def may_move(pool: Pool, task: Task) -> bool:
    rules = pool.quota.rules.get(task.request.qos)
    is_settled = task.state in (PLACED, RUNNING) and not task.inline
    return bool(is_settled and rules and rules.requeues and not is_exempt(pool, task))


class Clearings:
    """Use it before the pool changes."""

    def __init__(self, pool: Pool, task: Task, staying: Container[str]) -> None:
        self._pool, self._fleet, self._staying = pool, pool.bookings.fleet, staying
        verdict = pool.quota.judge_task(task)
        self._shape = pool.shape_for(task, verdict.time_limit_s)
        self._allowances = verdict.allowances

    def __iter__(self) -> Iterator[Clearing]:
        fleet, shape = self._fleet, self._shape
        passing, groups = fleet.passing(shape), fleet.domains.confining(shape)
        room = counting.room_on(fleet, shape, passing)
        lacking = defaultdict[int, int](lambda: shape.members)
        offers = defaultdict[int, list[_Offer]](list)
        for row in passing.nonzero()[0].tolist():
            lacking[groups[row]] -= int(room[row])
            offers[groups[row]] += self._offers(fleet.nodes[row], int(room[row]))
        best = {group: _cheapest(offers[group], lacking[group]) for group in offers}
        for _ in range(_CHOICES_TRIED):
            if not (hopeful := [group for group, chosen in best.items() if chosen]):
                return
            group = min(hopeful, key=lambda each: sum(offer.cost for offer in best[each]))
            movers = {task for offer in best[group] for task in offer.movers}
            nodes, stranded = self._try(sorted(movers, key=attrgetter("arrival")))
            if nodes and not stranded:
                yield Clearing(nodes, sorted(task.name for task in movers))
            offers[group].remove(max(best[group], key=lambda o: (stranded in o.movers, o.cost)))
            best[group] = _cheapest(offers[group], lacking[group])

    def _cost(self, task: Task) -> int:
        """The work lost, as preemption counts it. Of equal choices, fewer tasks cost less."""
        pool = self._pool
        return task.ran_until(pool.now_ns) * size_of(task, pool.settings.cardWeight) + 1

    def _offers(self, node: Node, room: int) -> Iterator[_Offer]:
        movable = [t for t in node.tasks if t.name not in self._staying and may_move(self._pool, t)]
        movable.sort(key=lambda task: (-self._cost(task), task.arrival))

        @cache
        def room_without(gone: frozenset[Task]) -> int:
            with Trial(self._fleet) as trial:
                trial.evict(node, map(Victim, gone))
                return min(node.room_for(self._shape), self._shape.members)

        if not movable or (most := room_without(frozenset(movable))) <= room:
            return
        stride = -(-(most - room) // _COUNTS_OFFERED)
        for members in range(most, room, -stride):
            # Depth first, sparing the dearest tasks first, so the first set found is a fair one.
            best, pending = frozenset(movable), [(frozenset(movable), 0, 0)]
            least = sum(map(self._cost, best))
            while pending and room_without.cache_info().currsize < _SETS_TRIED:
                gone, decided, spent = pending.pop()
                if spent < least and decided == len(movable):
                    best, least = gone, spent
                elif spent < least:
                    task = movable[decided]
                    pending.append((gone, decided + 1, spent + self._cost(task)))
                    if room_without(gone - {task}) >= members:
                        pending.append((gone - {task}, decided + 1, spent))
            yield _Offer(least, members - room, node.row, best)

    def _try(self, movers: Sequence[Task]) -> tuple[list[str], Task | None]:
        """The waiting task's nodes, and the first mover that would then find no room."""
        pool, fleet = self._pool, self._fleet
        with Trial(fleet) as trial:

            def place(shape: Shape, allowances: Sequence[Allowance] = ()) -> list[str]:
                found = find_placements(fleet, shape, pool.policy, allowances) or ()
                for each in found:
                    trial.book(fleet.by_name[each.node], shape, [each])
                return sorted({each.node for each in found})

            for task in movers:
                for name in {each.node for each in task.placements} & fleet.by_name.keys():
                    trial.evict(fleet.by_name[name], [Victim(task)])
            nodes = place(self._shape, self._allowances)
            return nodes, next(
                (t for t in movers if not place(pool.shape_for(t, t.time_limit_s))), None
            )


def _cheapest(offers: Sequence[_Offer], lacking: int) -> Sequence[_Offer]:
    """At most one offer of each node. Empty if they cannot add up, or if nothing is lacking."""
    by_row = defaultdict[int, list[_Offer]](list)
    by_size = defaultdict[int, list[_Offer]](list)
    for offer in sorted(offers, key=attrgetter("cost", "row")):
        # No choice has more than `lacking` nodes, so a dearer offer of this size is never needed.
        if len(alike := by_size[min(offer.members, lacking)]) < lacking:
            alike.append(offer)
            by_row[offer.row].append(offer)
    reached: dict[int, tuple[int, tuple[_Offer, ...]]] = {0: (0, ())}
    for of_one_node in by_row.values():
        for members, (cost, chosen) in list(reached.items()):
            for offer in of_one_node:
                total = min(members + offer.members, lacking)
                if total not in reached or cost + offer.cost < reached[total][0]:
                    reached[total] = cost + offer.cost, (*chosen, offer)
    return reached.get(lacking, (0, ()))[1]
