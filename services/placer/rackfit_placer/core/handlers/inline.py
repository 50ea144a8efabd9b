"""Requests that bring their own nodes."""

from collections.abc import Callable, Sequence
from functools import partial

from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.fleet.search import find_placements
from rackfit_placer.core.model import validation
from rackfit_placer.core.model.description import describe
from rackfit_placer.core.model.filters import Selectors, conditions_of
from rackfit_placer.core.model.placement import Allowance, Placement
from rackfit_placer.core.model.request import Shape, read_request
from rackfit_placer.core.model.topology import Levels
from rackfit_placer.core.model.why import Why
from rackfit_placer.core.model.workflow import refuse_workflow
from rackfit_placer.core.policies import pipego, plain_nodes
from rackfit_placer.core.policies.learning import Learned
from rackfit_placer.core.policies.names import ALLOCATIONS, PIPEGO, POLICIES
from rackfit_placer.core.scheduling.sentences import no_inline_node, why_invalid
from rackfit_placer.core.tasks.replies import reply_without_task, show_placements
from rackfit_proto import keys
from rackfit_proto.bounds import MAX_INLINE_NODES, MAX_NODE_NAME_BYTES, MAX_TASK_NAME_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.scheduler_pb2 import PLACED, REJECTED, ServerReply, ServerRequest

Search = Callable[[Sequence[Allowance]], list[Placement] | None]


def books_nothing(sent: ServerRequest) -> bool:
    return bool(sent.spec.nodes) and not (sent.spec.task.qos or sent.spec.task.account)


def answer(
    settings: Settings,
    sent: ServerRequest,
    now_ns: int,
    levels: Levels = (),
    *,
    reads_slices: bool = True,
) -> ServerReply:
    """For a request that books nothing, and so needs no state."""
    task = sent.spec.task
    try:
        validation.check_length("task.name", task.name, MAX_TASK_NAME_BYTES)
        validation.check_task_size(task.ByteSize())
        refuse_workflow(task, "in a request with its own nodes")
        if _as_pipego(settings, sent):
            _check_node_count(sent)
            shape = None
            placements = [_pipego_placement(settings, sent)]
        else:
            shape = read_request(task, reads_slices=reads_slices).shape
            placements = _placements(settings, sent, shape, levels)
            if not placements:
                why = no_inline_node(shape)
                return reply_without_task(task.name, REJECTED, now_ns, why)
    except InvalidInputError as error:
        return reply_without_task(task.name, REJECTED, now_ns, why_invalid(error))
    reply = reply_without_task(task.name, PLACED, now_ns, Why("", ""))
    reply.attempt = 1
    reply.request.CopyFrom(task)
    show_placements(reply, placements, shape and shape.cards, now_ns)
    return reply


def _placements(
    settings: Settings, sent: ServerRequest, shape: Shape, levels: Levels
) -> list[Placement]:
    _check_node_count(sent)
    policy = ALLOCATIONS.get(settings.inlinePolicy)
    placements = plain_nodes.placements_among(sent.spec, shape, policy) if policy else None
    return (
        (search_in(settings, sent, shape, levels)(()) or []) if placements is None else placements
    )


def search_in(settings: Settings, sent: ServerRequest, shape: Shape, levels: Levels) -> Search:
    _check_node_count(sent)
    if _as_pipego(settings, sent):
        return partial(_within, shape, _pipego_placement(settings, sent))
    fleet = Fleet()
    fleet.domains.levels = levels
    for index, node in enumerate(sent.spec.nodes):
        try:
            if node.name in fleet.by_name:
                raise InvalidInputError(f"An earlier node is named {quoted(node.name)} too.")
            fleet.put(describe(node))
        except InvalidInputError as error:
            raise InvalidInputError(f"spec.nodes[{index}]: {error}") from None
    return partial(
        find_placements, fleet, shape, POLICIES[settings.inlinePolicy](settings, Learned())
    )


def _check_node_count(sent: ServerRequest) -> None:
    if (count := len(sent.spec.nodes)) > MAX_INLINE_NODES:
        raise InvalidInputError(f"spec.nodes has {count} nodes; the limit is {MAX_INLINE_NODES}.")


def _as_pipego(settings: Settings, sent: ServerRequest) -> bool:
    """pipego's filters would ignore cards, gangs and the like, so those get ours."""
    if settings.inlinePolicy != PIPEGO:
        return False
    task = sent.spec.task
    beyond = task.gpu.ByteSize() or task.extendedResources
    beyond = beyond or not all(isinstance(each, Selectors) for each in conditions_of(task))
    beyond = beyond or keys.TOPOLOGY_POLICY in task.annotations
    beyond = beyond or len(task.tolerations) or task.HasField("topology")
    beyond = beyond or any(node.taints for node in sent.spec.nodes)
    return not beyond and task.members <= 1


def _pipego_placement(settings: Settings, sent: ServerRequest) -> Placement:
    name = pipego.choose(settings.pipego, sent)
    validation.check_name("The chosen node's name", name, MAX_NODE_NAME_BYTES)
    return Placement(name)


def _within(
    shape: Shape, placement: Placement, allowances: Sequence[Allowance]
) -> list[Placement] | None:
    return [placement] if Plan(shape, allowances).affords(placement) else None
