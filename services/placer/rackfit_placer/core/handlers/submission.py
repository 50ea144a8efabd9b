"""Deciding a submit."""

from functools import partial
from typing import Final

from rackfit_placer.core.handlers import inline
from rackfit_placer.core.handlers.arrivals import (
    enter,
    read_with_defaults,
    why_full,
    why_over_limits,
    why_refused,
    why_user_full,
)
from rackfit_placer.core.handlers.inline import Search
from rackfit_placer.core.model import validation
from rackfit_placer.core.model.changes import ANYTHING, RecordKind
from rackfit_placer.core.model.launch import check_launch
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.model.why import INVALID_REQUEST, NO_NODE_FITS, PRIORITY, RESOURCES, Why
from rackfit_placer.core.model.workflow import check_workflow, refuse_workflow
from rackfit_placer.core.policies import pipego
from rackfit_placer.core.policies.names import LEAST_FRAGMENTED, PIPEGO
from rackfit_placer.core.pool import arrays, dependencies, lifecycle, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.scheduling import starting
from rackfit_placer.core.scheduling.backfill import Attempt, guard_for, spare_quota
from rackfit_placer.core.scheduling.diagnosis import blocker_for, diagnose
from rackfit_placer.core.scheduling.passes import run_pass
from rackfit_placer.core.scheduling.quota_blockers import QUOTA_RESERVED, to_blame
from rackfit_placer.core.scheduling.sentences import no_inline_node, why_breached, why_invalid
from rackfit_placer.core.scheduling.starting import try_start
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import Cause
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.events_pb2 import Principal
from rackfit_proto.scheduler_pb2 import ServerReply, ServerRequest
from rackfit_proto.units import to_ns

# One sweep must not make the packing policy forget all else that it has seen.
_MOST_LEARNED_OF_AN_ARRAY: Final = 100


def submit(pool: Pool, sent: ServerRequest, by: Principal) -> str | ServerReply:
    if inline.books_nothing(sent):
        return inline.answer(
            pool.settings, sent, pool.now_ns, pool.bookings.levels, reads_slices=pool.reads_slices
        )
    if by.user and not sent.spec.task.user:
        sent = ServerRequest.FromString(sent.SerializeToString())  # The event stays as it came.
        sent.spec.task.user = by.user
    return enter(pool, sent.spec.task, Cause.SUBMIT, partial(_admit, pool, sent))


def speak_as_pipego(pool: Pool, sent: ServerRequest, answer: ServerReply) -> None:
    """Where the pool has no nodes either, a request with none gets pipego's own error."""
    if pool.settings.inlinePolicy != PIPEGO or pool.bookings.records or sent.spec.nodes:
        return
    if answer.reason in (NO_NODE_FITS, INVALID_REQUEST):
        answer.error = pipego.INVALID_NODES if sent.kind == pipego.KIND else pipego.INVALID_KIND


def _admit(pool: Pool, sent: ServerRequest, task: Task) -> Why | None:
    """Places or queues the task, or says why it is rejected."""
    wanted = sent.spec.task
    task.inline, task.max_wait_s = bool(sent.spec.nodes), wanted.maxWaitSeconds
    try:
        validation.check_task_size(len(task.message))
        check_workflow(wanted)
        check_launch(wanted)
        if task.inline:
            refuse_workflow(wanted, "in a request with its own nodes")
        request = read_with_defaults(pool, task, wanted)
        if why := why_refused(pool, request, wanted):
            return why
        search = None
        if task.inline:
            search = inline.search_in(pool.settings, sent, request.shape, pool.bookings.levels)
    except InvalidInputError as error:
        return why_invalid(error)
    size = wanted.array.count
    why = (
        dependencies.why_unknown(pool, task, wanted.after)
        or why_full(pool, task, request, size)
        or why_over_limits(pool, request, size or 1)
        or why_user_full(pool, task, request, size)
    )
    if why:
        return why
    if wanted.after:
        dependencies.read_after(pool, task, wanted.after)
        dependencies.listen(pool, task)
    if wanted.HasField("notBefore"):
        occupancy.set_begin(pool, task, to_ns(wanted.notBefore))
    if size:
        _start_array(pool, task, wanted, request)
        return None
    occupancy.accept(pool, task, request)
    repriced = not task.inline and _learn_from(pool, request)
    # New prices change how a gang chooses, and a new user changes everyone's fair-share factor.
    # A new minute can have woken tasks too, and those have no room reserved until they are tried.
    if repriced or pool.quota.fair_share.users[request.user].tasks == 1 or pool.queue.first_woken():
        run_pass(pool)
    if search:
        return _start_inline(pool, task, search)
    return _start_or_wait(pool, task, no_wait=wanted.noWait)


def _start_array(pool: Pool, task: Task, wanted: wire.Task, request: Request) -> None:
    arrays.accept(pool, task, wanted, request)
    for _ in range(min(wanted.array.count, _MOST_LEARNED_OF_AN_ARRAY)):
        _learn_from(pool, request)
    dependencies.cancel_if_doomed(pool, task)
    run_pass(pool)
    arrays.announce_new(pool, task, lambda each: diagnose(pool, each).explain())


def _learn_from(pool: Pool, request: Request) -> bool:
    if pool.settings.policy != LEAST_FRAGMENTED:
        return False
    pool.changes.store(RecordKind.MIX)
    repriced = pool.learned.count(request.shape, pool.bookings.fleet)
    if repriced:
        pool.changes.store(RecordKind.PRICES)
        pool.changes.announce(ANYTHING)
    return repriced


def _start_inline(pool: Pool, task: Task, search: Search) -> Why | None:
    """A task on nodes of its own counts against its QoS, and never waits."""
    verdict = pool.quota.judge(task.request)
    if verdict.may_start and (found := search(verdict.allowances)):
        attempt = spare_quota(pool, task, verdict, found, guard_for(pool, task, verdict))
        if not attempt.placements:
            return QUOTA_RESERVED
        starting.place(pool, task, attempt)
        return None
    if breach := to_blame(verdict, search) or verdict.breach:
        return why_breached(pool.quota.rules[task.request.qos].name, task.request.user, breach)
    if not verdict.may_start:
        return blocker_for(pool, task, Attempt(verdict)).explain()
    return no_inline_node(task.request.shape)


def _start_or_wait(pool: Pool, task: Task, *, no_wait: bool) -> Why | None:
    # No waiting task can start at this point, so only a reservation can stop a newcomer.
    blocker = try_start(pool, task, may_preempt=not no_wait)
    if task.placements:
        return None
    why = (blocker or diagnose(pool, task)).explain()
    if no_wait:
        return why
    if why.reason in (RESOURCES, PRIORITY) and pool.settings.policy == LEAST_FRAGMENTED:
        pool.learned.count_wait(task.request.shape)
    if blocker:  # A task that has evicted is in the queue already.
        pool.queue.add(task, blocker)
    lifecycle.wait(pool, task, why)
    if task.awaited:
        dependencies.cancel_if_doomed(pool, task)
    return None
