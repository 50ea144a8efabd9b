"""Requests that bring their own nodes."""

from collections.abc import Sequence
from functools import partial

from rackfit_placer.core import keys, pipego, plain_nodes, reasons, validation
from rackfit_placer.core.admission import Search
from rackfit_placer.core.claims import Shape, claim_of
from rackfit_placer.core.fleet import Fleet
from rackfit_placer.core.inventory import describe
from rackfit_placer.core.learning import Learned
from rackfit_placer.core.nodes import Seat
from rackfit_placer.core.policies import ALLOCATIONS, PIPEGO, POLICIES
from rackfit_placer.core.reasons import Why
from rackfit_placer.core.replies import reply_without_task, show_seats
from rackfit_placer.core.seating import Allowance, Trial, find_seats
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.scheduler_pb2 import PLACED, REJECTED, ServerReply, ServerRequest


def books_nothing(request: ServerRequest) -> bool:
    return bool(request.spec.nodes) and not request.spec.task.qos


def answer(settings: Settings, request: ServerRequest, now_ns: int) -> ServerReply:
    """For a request that books nothing, and so needs no state."""
    task = request.spec.task
    try:
        validation.check_length("task.name", task.name, validation.MAX_TASK_NAME_BYTES)
        validation.check_task_size(task.ByteSize())
        if _as_pipego(settings, request):
            _check_node_count(request)
            shape = None
            seats = [_pipego_seat(settings, request)]
        else:
            shape = claim_of(task).shape
            seats = _seats(settings, request, shape)
            if not seats:
                why = reasons.no_inline_node(shape)
                return reply_without_task(task.name, REJECTED, now_ns, why)
    except InvalidInputError as error:
        return reply_without_task(task.name, REJECTED, now_ns, why_invalid(error))
    reply = reply_without_task(task.name, PLACED, now_ns, Why("", ""))
    reply.attempt = 1
    reply.request.CopyFrom(task)
    show_seats(reply, seats, shape and shape.cards, now_ns)
    return reply


def _seats(settings: Settings, request: ServerRequest, shape: Shape) -> list[Seat]:
    _check_node_count(request)
    policy = ALLOCATIONS.get(settings.inlinePolicy)
    seats = plain_nodes.seats_among(request.spec, shape, policy) if policy else None
    return (search_in(settings, request, shape)(()) or []) if seats is None else seats


def why_invalid(error: InvalidInputError) -> Why:
    no_node = isinstance(error, pipego.PipegoError) and str(error) == pipego.FAILED_TO_SELECT
    return Why(reasons.NO_NODE_FITS if no_node else reasons.INVALID_REQUEST, str(error))


def search_in(settings: Settings, request: ServerRequest, shape: Shape) -> Search:
    _check_node_count(request)
    if _as_pipego(settings, request):
        return partial(_within, shape, _pipego_seat(settings, request))
    fleet = Fleet()
    for index, node in enumerate(request.spec.nodes):
        try:
            if node.name in fleet.by_name:
                raise InvalidInputError(f"An earlier node is named {quoted(node.name)} too.")
            fleet.put(describe(node))
        except InvalidInputError as error:
            raise InvalidInputError(f"spec.nodes[{index}]: {error}") from None
    return partial(find_seats, fleet, shape, POLICIES[settings.inlinePolicy](settings, Learned()))


def _check_node_count(request: ServerRequest) -> None:
    if (count := len(request.spec.nodes)) > validation.MAX_INLINE_NODES:
        raise InvalidInputError(
            f"spec.nodes has {count} nodes; the limit is {validation.MAX_INLINE_NODES}."
        )


def _as_pipego(settings: Settings, request: ServerRequest) -> bool:
    """pipego's filters would ignore cards, gangs and the like, so those get ours."""
    task = request.spec.task
    beyond = task.gpu.ByteSize() or task.extendedResources or task.matchLabels or task.sameLabel
    beyond = beyond or keys.TOPOLOGY_POLICY in task.annotations
    return settings.inlinePolicy == PIPEGO and not beyond and task.members <= 1


def _pipego_seat(settings: Settings, request: ServerRequest) -> Seat:
    name = pipego.choose(settings.pipego, request)
    validation.check_name("The chosen node's name", name, validation.MAX_NODE_NAME_BYTES)
    return Seat(name)


def _within(shape: Shape, seat: Seat, allowances: Sequence[Allowance]) -> list[Seat] | None:
    return [seat] if Trial(shape, allowances).affords(seat) else None
