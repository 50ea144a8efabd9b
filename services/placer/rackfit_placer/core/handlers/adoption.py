"""Booking a task that was running before rackfit knew of it."""

from functools import partial

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.trial import Trial
from rackfit_placer.core.fleet.zones import Ask
from rackfit_placer.core.handlers.arrivals import (
    enter,
    read_with_defaults,
    why_full,
    why_not_in_reservation,
)
from rackfit_placer.core.model import validation
from rackfit_placer.core.model.cards import of_one_model
from rackfit_placer.core.model.changes import TASK_ADOPTED
from rackfit_placer.core.model.launch import check_launch
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import ANY_ZONES, Shape
from rackfit_placer.core.model.slices import Slice
from rackfit_placer.core.model.why import NO_NODE_FITS, RESOURCES, Why
from rackfit_placer.core.model.workflow import check_workflow, refuse_workflow
from rackfit_placer.core.pool import lifecycle, membership, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.scheduling.account_blockers import why_not_allowed
from rackfit_placer.core.scheduling.sentences import no_such_qos, why_invalid
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import Cause
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.bounds import MAX_TASK_ZONES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.events_pb2 import Adopt
from rackfit_proto.scheduler_pb2 import ServerReply


def adopt(pool: Pool, event: Adopt) -> str | ServerReply:
    return enter(pool, event.task, Cause.ADOPT, partial(_admit, pool, event))


def _admit(pool: Pool, event: Adopt, task: Task) -> Why | None:
    try:
        validation.check_task_size(len(task.message))
        refuse_workflow(event.task, "for an adopted task", "retries", "reservation")
        check_workflow(event.task)
        check_launch(event.task)
        request = read_with_defaults(pool, task, event.task)
        if len(event.placements) != request.shape.members:
            raise InvalidInputError("placements must have one entry for each member.")
    except InvalidInputError as error:
        return why_invalid(error)
    # It runs already, so it is booked whoever its account admits, and with no account if need be.
    known = pool.quota.accounts.by_name.get(request.account)
    if request.account and not (known and known.record):
        return why_not_allowed(pool.quota, request)
    if request.qos not in pool.quota.rules:
        return no_such_qos(event.task.qos or request.qos)
    if why := why_not_in_reservation(pool, request) or why_full(pool, task, request):
        return why
    fleet, placements = pool.bookings.fleet, []
    with Trial(fleet) as trial:
        for told in event.placements:
            node = fleet.by_name.get(told.node)
            if node is None:
                return Why(NO_NODE_FITS, f"There is no node {quoted(told.node)}.")
            placement = _placement(node, request.shape, told)
            if placement is None:
                return Why(RESOURCES, f"Its cards are not free on {quoted(node.name)}.")
            placements.append(placement)
            trial.book(node, request.shape, [placement])
    occupancy.accept(pool, task, request)
    lifecycle.place(pool, task, placements, request.time_limit_s, adopted=True)
    pool.changes.announce(TASK_ADOPTED)
    for placement in placements:  # A node that is lost already loses this task too.
        membership.arm_lease(pool, placement.node)
    return None


def _placement(node: Node, shape: Shape, told: wire.Placement) -> Placement | None:
    """It may overdraw the node, since it runs there anyway. No card or slice is booked twice."""
    need, lent = shape.gpu, node.lend(shape)
    cards = node.stock_for(shape).candidates(need, among=told.gpus or None) if need else []
    named: list[Slice] = []
    if shape.slices and node.slices and told.gpuSlices:
        free = [(each, kind) for each, kind, _ in node.slices.free() if each.uuid in told.gpuSlices]
        named = [each for each, kind in free if shape.slices.filter.accepts(kind)]
        cards = [(each.card, kind) for each, kind in free if each in named]
    placement = Placement(node.name, lent=lent)
    if need:
        if not (picked := of_one_model(cards, need.cards)):
            return None
        placement = Placement.on_cards(node.name, picked, need, lent)
        if shape.slices and node.slices:
            on_picked = [each for each in named if each.card in picked[0]][: need.cards]
            placement = placement.with_slices(on_picked or node.slices.first_on(picked[0], need))
    if node.zones and node.description.zones:
        ask = Ask(shape.cpu - lent[0], shape.memory - lent[1], need, ANY_ZONES)
        _, zones = node.zones.choose(node.description.zones, (), ask, cards) or (None, ())
        placement = placement._replace(zones=zones[: MAX_TASK_ZONES // shape.members])
    return placement
