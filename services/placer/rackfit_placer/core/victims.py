"""Choosing whom to evict: the lowest QoS priority, then the fewest, then the least work lost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Final, NamedTuple

import numpy as np

from rackfit_placer.core import victim_index
from rackfit_placer.core.columns import CARD_MILLI, CPU, LENT_CPU, LENT_MEMORY, MEMORY, Mask
from rackfit_placer.core.fleet import Policy
from rackfit_placer.core.nodes import Node, Seat
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.room import Lift, lift, lifted, nodes_of
from rackfit_placer.core.seating import Allowance, Guard, Trial, best_seat, find_seats
from rackfit_placer.core.tasks import Task
from rackfit_placer.core.victim_index import LARGEST, LEAVING, NEWEST, SMALLEST, TOTAL
from rackfit_proto.scheduler_pb2 import STOPPING, SUSPENDED

# Past these the choice is still one in which no victim can be spared, but may not be the best.
_NODES_COMPARED: Final = 8
_SETS_TRIED: Final = 500
_SLACK: Final = 1 + 1e-9  # The index is in floating point, and must err towards hope.

Cost = tuple[int, int, int]  # Victims, their priorities, and the work lost.


class Eviction(NamedTuple):
    victims: list[Lift]  # With those that are stopping or suspended already.
    seats: list[Seat]


def choose_victims(
    pool: Pool, task: Task, allowances: Sequence[Allowance], guard: Guard
) -> Eviction | None:
    """Changes nothing."""
    names = pool.rules[task.claim.qos].victims
    for priority in sorted({pool.rules[name].priority for name in names}):
        allowed = [name for name in names if pool.rules[name].priority <= priority]
        search = _Search(pool, task, allowed, allowances, guard)
        if found := list(filter(None, map(search.within, search.groups()))):
            return min(found, key=lambda each: search.cost(each.victims))
    return None


class _Search:
    def __init__(
        self,
        pool: Pool,
        task: Task,
        names: list[str],
        allowances: Sequence[Allowance],
        guard: Guard,
    ) -> None:
        self._pool, self._shape, self._names = pool, task.claim.shape, names
        self._allowances, self._guard = allowances, guard
        tables = pool.victim_index.tables(pool.fleet, pool.tasks_on, pool.settings.cardWeight)
        self._leaving = tables.get(LEAVING)
        self._tables = [tables[name] for name in names if name in tables]

    def groups(self) -> Iterator[Mask]:
        fleet, label = self._pool.fleet, self._shape.filter.same_label
        passing = fleet.passing(self._shape)
        if not label or self._shape.members == 1:
            yield passing
            return
        groups: dict[str, list[str]] = {}
        for row in passing.nonzero()[0]:
            groups.setdefault(fleet.nodes[row].description.labels[label], []).append(
                fleet.nodes[row].name
            )
        yield from (fleet.only(groups[value]) for value in sorted(groups))

    def cost(self, victims: Iterable[Lift]) -> Cost:
        pool, count, priorities, work = self._pool, 0, 0, 0
        for task, only_cpu in victims:
            if task.state != STOPPING and not (only_cpu and task.state == SUSPENDED):
                count, priorities = count + 1, priorities + pool.rules[task.claim.qos].priority
                ran_ns = task.ran_ns + (pool.now_ns - task.since_ns) * (task.state != SUSPENDED)
                work += ran_ns * victim_index.size_of(task, pool.settings.cardWeight)
        return count, priorities, work

    def within(self, mask: Mask) -> Eviction | None:
        """Member by member, and then without each victim that the whole can do without."""
        pool, shape = self._pool, self._shape
        victims: list[Lift] = []
        trial = Trial(shape, self._allowances, self._guard)
        while len(trial.seats) < shape.members:
            seat = (
                best_seat(pool.fleet, shape, pool.policy, mask, trial)
                if shape.members > 1
                else None
            )
            if seat is None and (cheapest := self._cheapest(trial.narrow(pool.fleet, mask), trial)):
                node, more = cheapest
                victims += more
                self._lift_everywhere(more, 1)
                seat = trial.seat_on(node)
            if seat is None:
                break
            trial.take(seat)
            pool.fleet.book(shape, seat)
        for seat in trial.seats:
            pool.fleet.book(shape, seat, -1)
        seats = None
        if len(trial.seats) == shape.members:
            seats = self._seats(pool.policy, mask) or trial.seats
            for victim in (
                sorted(victims, key=self._value, reverse=True) if len(victims) > 1 else ()
            ):
                self._lift_everywhere([victim], -1)
                if fewer := self._seats(pool.policy, None):
                    seats = fewer
                    victims.remove(victim)
                else:
                    self._lift_everywhere([victim], 1)
        self._lift_everywhere(victims, -1)
        if seats and shape.members > 1:
            victims, seats = self._cheaper_set(mask, victims) or (victims, seats)
        return (
            Eviction(sorted(victims, key=lambda each: each.task.arrival), seats) if seats else None
        )

    def _cheaper_set(self, mask: Mask, found: list[Lift]) -> tuple[list[Lift], list[Seat]] | None:
        """One victim may make room for several members. Where there are few, try every set."""
        rows = mask.nonzero()[0]
        if len(rows) > _NODES_COMPARED:
            return None
        nodes = (self._pool.fleet.nodes[row] for row in rows)
        candidates = sorted(
            {each for node in nodes for each in self._candidates(node)}, key=self._value
        )
        sizes = range(1, len(found) + 1)
        if sum(math.comb(len(candidates), size) for size in sizes) > _SETS_TRIED:
            return None
        sets = (list(some) for size in sizes for some in combinations(candidates, size))
        to_beat = self.cost(found)
        for some in sorted((each for each in sets if self.cost(each) < to_beat), key=self.cost):
            self._lift_everywhere(some, 1)
            seats = self._seats(self._pool.policy, mask)
            self._lift_everywhere(some, -1)
            if seats:
                return some, seats
        return None

    def _value(self, victim: Lift) -> tuple[Cost, int]:
        """Of equals, the one that arrived last goes."""
        return self.cost([victim]), -victim.task.arrival

    def _seats(self, policy: Policy, mask: Mask | None) -> list[Seat] | None:
        return find_seats(
            self._pool.fleet, self._shape, policy, self._allowances, self._guard, mask
        )

    def _lift_everywhere(self, victims: Iterable[Lift], sign: int) -> None:
        for victim in victims:
            for node in nodes_of(self._pool, victim.task):
                lift(self._pool, node, victim, sign)
                self._pool.fleet.sync(node)

    def _cheapest(self, mask: Mask, trial: Trial) -> tuple[Node, list[Lift]] | None:
        best, best_cost, compared = None, (math.inf, 0, 0), 0
        lowest = min(self._pool.rules[name].priority for name in self._names)
        for node, fewest, least_work in self._hopeful(mask):
            least_cost = fewest, fewest * lowest, least_work * _SLACK
            if least_cost >= best_cost or compared == _NODES_COMPARED:
                break
            if (victims := self._cheapest_on(node, trial)) is not None:
                compared += 1
                if (cost := self.cost(victims)) < best_cost:
                    best, best_cost = (node, victims), cost
        return best

    def _hopeful(self, mask: Mask) -> Iterator[tuple[Node, float, float]]:
        """The nodes that might do, each with the least that it could cost, and in that order."""
        pool, shape = self._pool, self._shape
        columns = [CPU, MEMORY, CARD_MILLI]
        free = pool.fleet.table[columns].astype(float)
        if shape.filter.offline:
            free[:2] += pool.fleet.table[[LENT_CPU, LENT_MEMORY]].astype(float)
        leaving = np.zeros(len(mask), np.bool_)
        if self._leaving is not None:
            free += self._leaving[TOTAL]
            leaving = np.isfinite(self._leaving[SMALLEST])
        asks = shape.cpu, shape.memory, shape.cards.cards * shape.cards.milli if shape.cards else 0
        lacking = np.array(asks, float)[:, None] - free * _SLACK
        tables = self._tables or [np.zeros((SMALLEST + 1, len(mask)))]
        merged = tables[0].copy()
        for table in tables[1:]:
            merged[TOTAL] += table[TOTAL]
            np.maximum(merged[3:SMALLEST], table[3:SMALLEST], out=merged[3:SMALLEST])
            np.minimum(merged[SMALLEST], table[SMALLEST], out=merged[SMALLEST])
        possible = (lacking <= merged[TOTAL] * _SLACK).all(axis=0)
        rows = (
            mask & possible & (leaving | (merged[NEWEST] > 0) | np.isfinite(merged[SMALLEST]))
        ).nonzero()[0]
        fewest = np.ceil(lacking / np.maximum(merged[LARGEST], 1)).max(axis=0)[rows]
        fewest = np.maximum(fewest, ~leaving[rows])
        smallest = np.nan_to_num(merged[SMALLEST][rows], posinf=0)
        work = fewest * (pool.now_ns - merged[NEWEST][rows]) * smallest
        ranks = pool.fleet.name_ranks()[rows]
        # The first few are nearly always enough, and picking them costs less than a sort.
        waiting = np.ones(len(rows), np.bool_)
        for _ in range(min(_NODES_COMPARED, len(rows))):
            level = waiting & (fewest == fewest[waiting].min())
            tied = (level & (work == work[level].min())).nonzero()[0]
            at = tied[ranks[tied].argmin()]
            waiting[at] = False
            yield pool.fleet.nodes[rows[at]], fewest[at], work[at]
        for at in np.lexsort((ranks, work, fewest))[_NODES_COMPARED:]:
            yield pool.fleet.nodes[rows[at]], fewest[at], work[at]

    def _cheapest_on(self, node: Node, trial: Trial) -> list[Lift] | None:
        def enough(victims: Iterable[Lift]) -> bool:
            with lifted(self._pool, node, victims):
                return trial.seat_on(node) is not None

        candidates = sorted(self._candidates(node), key=self._value)
        free = [each for each in candidates if not self.cost([each])[0]]
        dear = candidates[len(free) :]
        with lifted(self._pool, node, free):
            if not enough(dear):
                return None
            costs = {each: self.cost([each]) for each in dear}
            for size in range(0 if free else 1, len(dear) + 1):
                if math.comb(len(dear), size) > _SETS_TRIED:
                    break
                sets = [some for some in combinations(dear, size) if self._could_do(node, some)]
                sets.sort(
                    key=lambda some: [sum(part) for part in zip(*map(costs.get, some), strict=True)]
                )
                if (found := next(filter(enough, sets), None)) is not None:
                    return [*free, *found]
            for victim in dear[::-1]:
                if enough(others := [each for each in dear if each is not victim]):
                    dear = others
        return free + dear

    def _could_do(self, node: Node, victims: Sequence[Lift]) -> bool:
        """By CPUs and whole cards alone, which rules out most sets with no trial."""
        shape, cpu, cards = self._shape, node.free[0] + node.description.lends[0], 0
        for task, _ in victims:
            cpu += task.claim.shape.cpu * len(task.seats)
            cards += sum(len(seat.cards) for seat in task.seats)
        in_use = sum(not free for free in node.cards.free_milli)
        has_cards = not shape.cards or shape.cards.cards <= len(node.cards.kinds) - in_use + cards
        return has_cards and (shape.cpu <= max(cpu, 0) or shape.filter.offline)

    def _candidates(self, node: Node) -> Iterator[Lift]:
        pool = self._pool
        for task in pool.tasks_on[node.name]:
            if (task, node.name) in pool.lifted:
                continue
            if task.state == STOPPING:
                yield Lift(task)
            elif task.claim.qos in self._names:
                rules = pool.rules[task.claim.qos]
                if task in pool.just_placed and not rules.exempt_ns:
                    yield Lift(task)
                elif pool.now_ns >= task.placed_ns + rules.exempt_ns:
                    yield Lift(task, rules.suspends)
