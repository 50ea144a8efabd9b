"""Every node of the fleet, under the first filter that rules it out for a task."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from rackfit.why.explanation import NodeGroup
from rackfit_placer.core import admission, numa, reservation
from rackfit_placer.core.backfill import KeptRoom
from rackfit_placer.core.cards import CardFilter
from rackfit_placer.core.claims import NodeFilter, Shape
from rackfit_placer.core.nodes import Node
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.seating import Trial
from rackfit_placer.core.tasks import Task
from rackfit_proto.errors import quoted
from rackfit_proto.units import MILLI

_SHOWN: Final = 5
_OPEN: Final = NodeFilter(tolerates_unschedulable=True)
# A word for programs, a phrase for people, and what a node must pass.
Filter = tuple[str, str, Callable[[Node], object]]


def sieve(pool: Pool, task: Task) -> list[NodeGroup]:
    left = sorted(pool.fleet.nodes, key=lambda node: node.name)
    groups = []
    for name, text, passes in _filters(pool, task):
        failing = {node.name: None for node in left if not passes(node)}
        if failing:
            groups.append(NodeGroup(name, text, len(failing), list(failing)[:_SHOWN]))
            left = [node for node in left if node.name not in failing]
    if left:
        text = "has room for a member" if task.claim.shape.members > 1 else "has room"
        groups.append(NodeGroup("", text, len(left), [node.name for node in left[:_SHOWN]]))
    return groups


def _filters(pool: Pool, task: Task) -> Iterator[Filter]:
    shape, idle = task.claim.shape, pool.empty_fleet.by_name
    yield "nodeName", "is not the node asked for", lambda node: shape.node_name in ("", node.name)
    for name, text, wanted in _conditions(shape.filter):
        yield name, text, partial(Node.passes, wanted=wanted)

    def fits_idle(part: Shape, node: Node) -> object:
        return idle[node.name].seat(part)

    for name, lacking, part in _parts(shape):
        yield f"small:{name}", f"has too {lacking}, even when idle", partial(fits_idle, part)
    for name, lacking, part in _parts(shape):
        yield f"busy:{name}", f"has too {lacking} free", partial(Node.seat, shape=part)
    verdict = admission.judge_task(pool, task)
    yield "limit", "would break a limit of the QoS", Trial(shape, verdict.allowances).seat_on
    kept = KeptRoom(pool, task, verdict.assessment.time_limit_s, reservation.ahead_of(pool, task))
    yield "kept", "is kept for a task ahead", Trial(shape, verdict.allowances, kept).seat_on


def _conditions(wanted: NodeFilter) -> Iterator[tuple[str, str, NodeFilter]]:
    yield "closed", "is cordoned, drained or silent", _OPEN
    tolerant = wanted.tolerates_unschedulable
    yield "unschedulable", "is unschedulable", _OPEN._replace(tolerates_unschedulable=tolerant)
    yield "offline", "takes no offline task now", _OPEN._replace(offline=wanted.offline)
    yield "nodeSelectors", "matches no node selector", _OPEN._replace(selectors=wanted.selectors)
    for pair in wanted.labels:
        text = f"lacks the label {quoted('='.join(pair))}"
        yield f"label:{pair[0]}", text, _OPEN._replace(labels=(pair,))
    same = wanted.same_label
    yield "sameLabel", f"lacks the label {quoted(same)}", _OPEN._replace(same_label=same)
    if wanted.cards:
        yield "cards", "has no card to give", _OPEN._replace(cards=CardFilter())
    yield "cardKind", "has no card of the kind asked for", wanted


def _parts(shape: Shape) -> Iterator[tuple[str, str, Shape]]:
    """Each resource alone, and then all together, which only NUMA zones can refuse."""
    bare = shape._replace(cpu=0, memory=0, storage=0, counters=(), cards=None, topology=numa.NONE)
    if shape.cards:
        lacking = "few cards" if shape.cards.milli == MILLI else "little of any card"
        yield "cards", lacking, bare._replace(cards=shape.cards)
    yield "cpu", "few CPUs", bare._replace(cpu=shape.cpu)
    yield "memory", "little memory", bare._replace(memory=shape.memory)
    yield "storage", "little storage", bare._replace(storage=shape.storage)
    for counter in shape.counters:
        yield counter[0], f"little {quoted(counter[0])}", bare._replace(counters=(counter,))
    yield "numa", "little in its NUMA zones", shape
