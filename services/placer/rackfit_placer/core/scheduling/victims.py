"""Choosing whom to evict: the lowest QoS priority, then the fewest, then the least work lost."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Final, NamedTuple

from rackfit_placer.core.fleet.columns import Mask, Table
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Guard, Plan
from rackfit_placer.core.fleet.search import (
    SEARCH_STEPS,
    best_placement,
    can_place,
    find_placements,
)
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.fleet.victim_index import Borrowers, size_of
from rackfit_placer.core.model.placement import Allowance, Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.pool import occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.accounts import AccountScope
from rackfit_placer.core.scheduling.prospects import NODES_COMPARED, Prospects
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.scheduler_pb2 import STOPPING, SUSPENDED

# With more sets than this, the choice may not be the best, though no victim can be spared.
SETS_TRIED: Final = 500

Cost = tuple[int, int, int]  # Victims, their priorities, and the work lost.


class Eviction(NamedTuple):
    victims: list[Victim]  # With those that are stopping or suspended already.
    placements: list[Placement]
    cover: AccountScope | None = None  # The victims that are outside it are reclaimed.


class VictimRule(NamedTuple):
    """Which tasks one search may evict."""

    tables: list[str]  # Those of the victim index that count them all.
    lowest_priority: int
    victim: Callable[[Task], Victim | None]
    # Whether some may all go together. It must hold for any part of a set that it holds for.
    allows: Callable[[Iterable[Victim]], bool] | None = None


NO_MORE_VICTIMS: Final = VictimRule([], 0, lambda _: None)


def is_exempt(pool: Pool, task: Task) -> bool:
    return pool.now_ns < occupancy.exempt_until_ns(pool, task)


def candidate(pool: Pool, rule: VictimRule, task: Task) -> Victim | None:
    """A task that is stopping anyway always is one."""
    if task.state == STOPPING:
        return Victim(task)
    victim = rule.victim(task)
    if victim and not is_exempt(pool, task) and (not rule.allows or rule.allows([victim])):
        return victim
    return None


def cost_of(pool: Pool, victims: Iterable[Victim]) -> Cost:
    count, priorities, work = 0, 0, 0
    for task, only_cpu in victims:
        if task.state != STOPPING and not (only_cpu and task.state == SUSPENDED):
            count += 1
            priorities += pool.quota.priority_of(task)
            ran_ns = task.ran_until(pool.now_ns)
            work += ran_ns * size_of(task, pool.settings.cardWeight)
    return count, priorities, work


def victim_tables(pool: Pool) -> Mapping[str, Table]:
    quota, bookings = pool.quota, pool.bookings

    def group_of(task: Task) -> Borrowers | None:
        group = quota.sharing.is_on and quota.sharing.group_of(quota.charges[task])
        return (group, quota.priority_of(task)) if group else None

    by_name = bookings.fleet.by_name
    names = {placement.node for task in quota.sharing.turned() for placement in task.placements}
    return bookings.victim_index.tables(
        pool.settings.cardWeight,
        partial(is_exempt, pool),
        group_of,
        quota.sharing.borrowing,
        {by_name[name] for name in names if name in by_name},
    )


class VictimSearch:
    """It changes nothing. The victims that are `chosen` already go in any case."""

    def __init__(
        self,
        pool: Pool,
        task: Task,
        shape: Shape,
        rule: VictimRule,
        allowances: Sequence[Allowance],
        guard: Guard | None,
        chosen: Sequence[Victim] = (),
    ) -> None:
        self._pool, self._fleet, self._shape = pool, pool.bookings.fleet, shape
        self._rule, self._allowances, self._guard = rule, allowances, guard
        self._chosen, self._cost = list(chosen), partial(cost_of, pool)
        self._prospects = Prospects(
            self._fleet, task, shape, victim_tables(pool), rule.tables, pool.now_ns
        )

    def cheapest(self, last_step: int) -> Eviction | None:
        with Trial(self._fleet) as trial:
            self._evict_everywhere(trial, self._chosen)
            if self._chosen and (placements := self._placements(None)):
                return Eviction(self._chosen, placements)
            found = self._cheapest_group(last_step)
        return found and found._replace(victims=[*self._chosen, *found.victims])

    def _allows(self, victims: Iterable[Victim]) -> bool:
        return not self._rule.allows or self._rule.allows([*self._chosen, *victims])

    def _cheapest_group(self, last_step: int) -> Eviction | None:
        """Of the groups that were tried before the steps ran out. A tie goes to the first label."""
        found = []
        for number, mask in self._prospects.groups(self._allowances):
            if eviction := self._within(mask):
                found.append((self._cost(eviction.victims), number, eviction))
            if self._fleet.steps > last_step:
                break
        return min(found)[2] if found else None

    def _within(self, mask: Mask) -> Eviction | None:
        """Member by member, and then without each victim that the whole can do without."""
        with Trial(self._fleet) as evictions:
            if not (found := self._member_by_member(mask, evictions)):
                return None
            victims, placements = found.victims, self._placements(mask) or found.placements
            if len(victims) > 1 and len(needed := self._needed(victims, evictions)) < len(victims):
                if not (anywhere := self._placements(None)):
                    return None
                victims, placements = needed, anywhere
        if self._shape.members > 1:
            victims, placements, _ = self._cheaper_set(mask, victims) or (victims, placements, None)
        return Eviction(sorted(victims, key=lambda each: each.task.arrival), placements)

    def _member_by_member(self, mask: Mask, evictions: Trial) -> Eviction | None:
        fleet, shape = self._fleet, self._shape
        plan, victims = Plan(shape, self._allowances, self._guard), list[Victim]()
        # The nodes that may take a member as they are, and those that may after evictions.
        as_they_are, with_evictions = mask.copy(), mask.copy()
        with Trial(fleet) as members:
            while not plan.is_complete:
                placement = None
                if shape.members > 1:
                    placement = best_placement(fleet, self._pool.policy, as_they_are, plan)
                    as_they_are[plan.refused] = False
                    plan.refused.clear()
                if not placement and (
                    cheapest := self._cheapest_node(with_evictions, plan, victims)
                ):
                    node, more = cheapest
                    victims += more
                    rows = self._evict_everywhere(evictions, more)
                    as_they_are[rows] = mask[rows]
                    placement = plan.placement_on(node)
                if not placement:
                    return None
                plan.add(placement)
                members.book(fleet.by_name[placement.node], shape, [placement])
        return Eviction(victims, plan.placements)

    def _needed(self, victims: list[Victim], evictions: Trial) -> list[Victim]:
        """Puts each back, dearest first, and evicts it again unless the task still fits."""
        fleet, needed = self._fleet, []
        last_step = fleet.steps + len(victims) + SEARCH_STEPS
        for victim in sorted(victims, key=self._value, reverse=True):
            for node in self._pool.bookings.nodes_of(victim.task):
                evictions.put_back(node, victim.task)
            if fleet.steps > last_step or not can_place(
                fleet, self._shape, self._pool.policy, self._allowances, self._guard
            ):
                self._evict_everywhere(evictions, [victim])
                needed.append(victim)
        return needed

    def _cheaper_set(self, mask: Mask, found: list[Victim]) -> Eviction | None:
        """One victim may make room for several members. Where there are few, try every set."""
        rows = mask.nonzero()[0]
        if len(rows) > NODES_COMPARED:
            return None
        nodes = (self._fleet.nodes[row] for row in rows)
        candidates = sorted({v for node in nodes for v in self._candidates(node)}, key=self._value)
        sizes = range(1, len(found) + 1)
        if sum(math.comb(len(candidates), size) for size in sizes) > SETS_TRIED:
            return None
        sets = (list(some) for size in sizes for some in combinations(candidates, size))
        to_beat, last_step = self._cost(found), self._fleet.steps + 2 * SEARCH_STEPS
        cheaper = (each for each in sets if self._cost(each) < to_beat and self._allows(each))
        for some in sorted(cheaper, key=self._cost):
            with Trial(self._fleet) as trial:
                self._evict_everywhere(trial, some)
                if placements := self._placements(mask):
                    return Eviction(some, placements)
            if self._fleet.steps > last_step:
                break
        return None

    def _cheapest_node(
        self, mask: Mask, plan: Plan, so_far: list[Victim]
    ) -> tuple[Node, list[Victim]] | None:
        """It takes out of `mask` each node on which no evictions would be enough."""
        best, best_cost, compared = None, (math.inf, 0, 0), 0
        self._fleet.steps += 4  # It costs about as much as four rankings.
        for node, fewest, least_work in self._prospects.nodes(plan.narrow(self._fleet, mask)):
            least_cost = fewest, fewest * self._rule.lowest_priority, least_work
            if least_cost >= best_cost or compared == NODES_COMPARED:
                break
            if (victims := self._cheapest_on(node, plan, so_far)) is None:
                mask[node.row] = False
                continue
            compared += 1
            if (cost := self._cost(victims)) < best_cost:
                best, best_cost = (node, victims), cost
        return best

    def _cheapest_on(self, node: Node, plan: Plan, so_far: list[Victim]) -> list[Victim] | None:
        def enough(victims: Iterable[Victim]) -> bool:
            with Trial(self._fleet) as trial:
                trial.evict(node, victims)
                return plan.placement_on(node) is not None

        costs = {each: self._cost([each]) for each in self._candidates(node)}
        candidates = sorted(costs, key=lambda each: (costs[each], -each.task.arrival))
        free = [each for each in candidates if not costs[each][0]]
        dear = candidates[len(free) :]
        with Trial(self._fleet) as trial:
            trial.evict(node, free)
            if not enough(dear):
                return None
            for sets in self._promising_sets(node, dear, 0 if free else 1):
                sets.sort(key=lambda some: [*map(sum, zip(*map(costs.get, some), strict=True))])
                allowed = (some for some in sets if self._allows([*so_far, *free, *some]))
                if (found := next(filter(enough, allowed), None)) is not None:
                    return [*free, *found]
            if not self._allows([*so_far, *free, *dear]):
                dear, others = [], dear
                for victim in others:
                    dear += [victim] * self._allows([*so_far, *free, *dear, victim])
                if not enough(dear):
                    return None
            for victim in dear[::-1]:
                if enough(others := [each for each in dear if each is not victim]):
                    dear = others
        return free + dear

    def _promising_sets(
        self, node: Node, victims: Sequence[Victim], smallest: int
    ) -> Iterator[list[tuple[Victim, ...]]]:
        """Of each size, the sets that free enough CPUs and cards. That spares most a trial."""
        shape, free_cpu = self._shape, node.free[0] + node.description.lends[0]
        cpus = {v: v.task.request.shape.cpu * len(v.task.placements) for v in victims}
        cards = {v: sum(len(each.cards) for each in v.task.placements) for v in victims}
        need_cpu = shape.cpu - free_cpu if shape.cpu and not shape.filter.offline else 0
        need_cards = shape.cards.cards - sum(map(bool, node.cards.free_milli)) if shape.cards else 0
        most_cpus, most_cards = (sorted(each.values(), reverse=True) for each in (cpus, cards))
        for size in range(smallest, len(victims) + 1):
            if math.comb(len(victims), size) > SETS_TRIED:
                return
            if sum(most_cpus[:size]) >= need_cpu and sum(most_cards[:size]) >= need_cards:
                yield [
                    some
                    for some in combinations(victims, size)
                    if sum(map(cpus.__getitem__, some)) >= need_cpu
                    and sum(map(cards.__getitem__, some)) >= need_cards
                ]

    def _candidates(self, node: Node) -> Iterator[Victim]:
        present = (task for task in node.tasks if (task, node) not in self._fleet.evicted)
        return filter(None, (candidate(self._pool, self._rule, task) for task in present))

    def _value(self, victim: Victim) -> tuple[Cost, int]:
        """Of equals, the one that arrived last goes."""
        return self._cost([victim]), -victim.task.arrival

    def _placements(self, mask: Mask | None) -> list[Placement] | None:
        policy = self._pool.policy
        return find_placements(
            self._fleet, self._shape, policy, self._allowances, self._guard, mask
        )

    def _evict_everywhere(self, trial: Trial, victims: Iterable[Victim]) -> list[int]:
        """Gives the rows of the nodes that they were on."""
        rows = []
        for victim in victims:
            for node in self._pool.bookings.nodes_of(victim.task):
                trial.evict(node, [victim])
                rows.append(node.row)
        return rows
