"""All that stands in one task's way: its blocker, limits, nodes, and the tasks ahead."""

import heapq
from collections.abc import Callable, Iterator, Set
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.model.cards import CardFilter
from rackfit_placer.core.model.filters import ANY_OPEN_NODE, NodeFilter
from rackfit_placer.core.model.request import ANY_ZONES, Shape
from rackfit_placer.core.model.taints import Taint
from rackfit_placer.core.model.why import Fix
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.limits import Breach
from rackfit_placer.core.quota.rules import Cap
from rackfit_placer.core.scheduling.backfill import guard_for
from rackfit_placer.core.scheduling.diagnosis import diagnose
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import NEW
from rackfit_proto.errors import quoted
from rackfit_proto.qos import Limit
from rackfit_proto.units import MILLI

# A word for programs, a phrase for people, and what a node must pass.
_Test = tuple[str, str, Callable[[Node], object]]


class RuledOut(NamedTuple):
    word: str  # Empty: nothing rules these nodes out.
    phrase: str
    nodes: list[str]


class Obstacles:
    """Use it before the pool changes."""

    def __init__(self, pool: Pool, task: Task) -> None:
        self._pool, self._task, self.request = pool, task, task.request

    def fixes(self) -> Set[Fix]:
        return diagnose(self._pool, self._task).fixes()

    def breaches(self, reason: str) -> list[Breach]:
        """Every limit in the way, with that of `reason` first. The placer stops at the first."""
        quota, request = self._pool.quota, self.request
        # A preemptor has its quota already.
        rules = quota.rules_for(request)
        if self._task.reservation or not rules or (request.account and not quota.allows(request)):
            return []
        found: dict[tuple[Limit, str, str, int], Breach] = {}
        for cap in quota.start_caps(request, rules):
            verdict = quota.judge(request, [cap])
            if verdict.breach or (verdict.narrowing and cap.limit.reason == reason):
                found[_identity(cap)] = verdict.breach or verdict.narrowing[0]
        for cap in rules.at_submit if self._task.state == NEW else ():
            if breach := quota.judge_submit(request, rules, [cap]):
                found.setdefault(_identity(cap), breach)
        return sorted(found.values(), key=lambda breach: breach.cap.limit.reason != reason)

    def ahead(self, most: int) -> tuple[int, list[str]]:
        """How many tasks are ahead, and the names of the first of them."""
        queue = self._pool.queue
        count = queue.position_of(self._task) - 1
        firsts = (task for each in queue.classes.values() for task in each.tasks[:most])
        return count, [t.name for t in heapq.nsmallest(min(count, most), firsts, queue.sort_key)]

    def closed_nodes_with_room(self) -> Iterator[str]:
        """Those that an operator has closed."""
        bookings = self._pool.bookings
        for name, node in sorted(bookings.fleet.by_name.items()):
            if bookings.status(name).mode and node.placement(self.request.shape):
                yield name

    def barring_taints(self) -> list[Taint]:
        wanted, nodes = self.request.shape.filter, self._pool.bookings.fleet.nodes
        tainted = {each.description.taints: each.description for each in nodes}
        return sorted({taint for each in tainted.values() for taint in wanted.barring_taints(each)})

    def reservations_in_the_way(self) -> list[str]:
        pool = self._pool
        limit_s = pool.quota.judge_task(self._task).time_limit_s
        windows = pool.windows.in_the_way(self.request, limit_s, pool.now_ns)
        return [each.name for each in windows if not pool.windows.named_by[each.name]]

    def nodes(self) -> Iterator[RuledOut]:
        """Every node of the fleet, under the first thing that rules it out."""
        left = sorted(self._pool.bookings.fleet.nodes, key=attrgetter("name"))
        for word, phrase, passes in self._tests():
            if failing := {node.name: None for node in left if not passes(node)}:
                yield RuledOut(word, phrase, list(failing))
                left = [node for node in left if node.name not in failing]
        if left:
            phrase = "has room for a member" if self.request.shape.members > 1 else "has room"
            yield RuledOut("", phrase, [node.name for node in left])

    def _tests(self) -> Iterator[_Test]:
        pool, shape, idle = self._pool, self.request.shape, self._pool.bookings.idle.by_name

        def passes(wanted: NodeFilter, node: Node) -> bool:
            return wanted.passes(node.description)

        def is_not_for(reason: str, node: Node) -> bool:
            return pool.bookings.statuses[node.name].reason != reason

        def lacks(taint: Taint, node: Node) -> bool:
            return taint not in node.description.taints

        def fits_idle(part: Shape, node: Node) -> object:
            return idle[node.name].placement(part)

        yield "nodeName", "is not the node asked for", lambda n: shape.node_name in ("", n.name)
        statuses = pool.bookings.statuses
        for reason in sorted({each.reason for each in statuses.values()} - {""}):
            yield (
                "closed",
                f"is cordoned or drained, for {quoted(reason)}",
                partial(is_not_for, reason),
            )
        for taint in self.barring_taints():
            yield f"taint:{taint.key}", f"has the taint {quoted(str(taint))}", partial(lacks, taint)
        for word, phrase, wanted in _filters(shape.filter):
            yield word, phrase, partial(passes, wanted)
        verdict = pool.quota.judge_task(self._task)
        set_aside = pool.shape_for(self._task, verdict.time_limit_s).filter.conditions
        for each in set_aside[len(shape.filter.conditions) :]:
            yield (
                each.name,
                each.failure(),
                partial(passes, ANY_OPEN_NODE._replace(conditions=(each,))),
            )
        for word, lacking, part in _parts(shape):
            yield f"small:{word}", f"has too {lacking}, even when idle", partial(fits_idle, part)
        for word, lacking, part in _parts(shape):
            yield f"busy:{word}", f"has too {lacking} free", partial(Node.placement, shape=part)
        limited = Plan(shape, verdict.allowances)
        yield "limit", "would break a limit of the QoS", limited.placement_on
        guarded = Plan(shape, verdict.allowances, guard_for(pool, self._task, verdict))
        yield "kept", "is kept for a task ahead", guarded.placement_on


def _identity(cap: Cap) -> tuple[Limit, str, str, int]:
    return cap.limit, cap.resource, cap.account, cap.index


def _filters(wanted: NodeFilter) -> Iterator[tuple[str, str, NodeFilter]]:
    yield "closed", "is cordoned, drained or silent", ANY_OPEN_NODE
    tolerant = wanted.tolerates_unschedulable
    yield (
        "unschedulable",
        "is unschedulable",
        ANY_OPEN_NODE._replace(tolerates_unschedulable=tolerant),
    )
    yield "offline", "takes no offline task now", ANY_OPEN_NODE._replace(offline=wanted.offline)
    imageless, sharing = wanted.lacks_image, wanted.shares_card
    yield "image", "runs only tasks with an image", ANY_OPEN_NODE._replace(lacks_image=imageless)
    yield "share", "gives only whole cards", ANY_OPEN_NODE._replace(shares_card=sharing)
    for condition in wanted.conditions:
        yield condition.name, condition.failure(), ANY_OPEN_NODE._replace(conditions=(condition,))
    if wanted.cards:
        profile = wanted.cards.profile
        lacked = f"slice of {profile}" if profile else "card to give"
        yield "cards", f"has no {lacked}", ANY_OPEN_NODE._replace(cards=CardFilter(profile=profile))
    yield "cardKind", "has no card of the kind asked for", wanted


def _parts(shape: Shape) -> Iterator[tuple[str, str, Shape]]:
    """Each resource alone, and then all together, which only NUMA zones can refuse."""
    bare = shape._replace(
        cpu=0, memory=0, storage=0, counters=(), cards=None, slices=None, numa_policy=ANY_ZONES
    )
    if shape.cards:
        lacking = "few cards" if shape.cards.milli == MILLI else "little of any card"
        yield "cards", lacking, bare._replace(cards=shape.cards)
    if shape.slices:
        yield "cards", "few slices", bare._replace(slices=shape.slices)
    yield "cpu", "few CPUs", bare._replace(cpu=shape.cpu)
    yield "memory", "little memory", bare._replace(memory=shape.memory)
    yield "storage", "little storage", bare._replace(storage=shape.storage)
    for counter in shape.counters:
        yield counter[0], f"little {quoted(counter[0])}", bare._replace(counters=(counter,))
    yield "numa", "little in its NUMA zones", shape
