"""Deciding a submit."""

from collections.abc import Callable

from rackfit_placer.core import (
    accounting,
    admission,
    inline,
    lifecycle,
    limits,
    pipego,
    reasons,
    scheduling,
)
from rackfit_placer.core.admission import Search
from rackfit_placer.core.changes import Kind
from rackfit_placer.core.claims import Claim, claim_of
from rackfit_placer.core.policies import LEAST_FRAGMENTED, PIPEGO
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.reasons import Why
from rackfit_placer.core.replies import reply_without_task
from rackfit_placer.core.tasks import Task
from rackfit_placer.core.validation import MAX_TASK_NAME_BYTES, check_name, check_task_size
from rackfit_proto import scheduler_pb2
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.scheduler_pb2 import CONFLICT, QUEUED, REJECTED, ServerReply, ServerRequest

_CONFLICT = Why("", "Another task has this name; it is untouched.")


def submit(pool: Pool, request: ServerRequest) -> ServerReply | None:
    """The answer, unless that is the named task's state."""
    if inline.books_nothing(request):
        return inline.answer(pool.settings, request, pool.now_ns)
    return enter(pool, request.spec.task, lambda task: _admit(pool, task, request))


def enter(
    pool: Pool, wanted: scheduler_pb2.Task, admit: Callable[[Task], Why | None]
) -> ServerReply | None:
    """Deals with repeats, conflicts and names. `admit` starts a new task, or says why not."""
    body = wanted.SerializeToString(deterministic=True)
    known = pool.tasks.by_name.get(wanted.name)
    if known and known.state != REJECTED:
        if known.request == body:
            return None
        return reply_without_task(wanted.name, CONFLICT, pool.now_ns, _CONFLICT)
    try:
        check_name("task.name", wanted.name, MAX_TASK_NAME_BYTES)
    except InvalidInputError as error:
        return reply_without_task(wanted.name, REJECTED, pool.now_ns, inline.why_invalid(error))
    task = pool.tasks.add(wanted.name, body)
    if why := admit(task):
        lifecycle.reject(pool, task, why)
    return None


def speak_as_pipego(pool: Pool, request: ServerRequest, answer: ServerReply) -> None:
    """Where the pool has no nodes either, a request with none gets pipego's own error."""
    if pool.settings.inlinePolicy != PIPEGO or pool.fleet.nodes or request.spec.nodes:
        return
    if answer.reason in (reasons.NO_NODE_FITS, reasons.INVALID_REQUEST):
        answer.error = pipego.INVALID_NODES if request.kind == pipego.KIND else pipego.INVALID_KIND


def _admit(pool: Pool, task: Task, request: ServerRequest) -> Why | None:
    """Place or queue the task, or say why it is rejected."""
    task.inline = bool(request.spec.nodes)
    try:
        check_task_size(len(task.request))
        claim = claim_of(request.spec.task)
        rules = pool.rules.get(claim.qos)
        if rules is None:
            return reasons.no_such_qos(request.spec.task.qos)
        if task.inline:
            search = inline.search_in(pool.settings, request, claim.shape)
        else:
            search = admission.pool_search(pool, claim.shape)
    except InvalidInputError as error:
        return inline.why_invalid(error)
    if breach := limits.assess_submit(rules, pool.accounts[claim.qos], claim, pool.now_ns):
        return reasons.why_breached(rules.name, breach)
    task.live_claim = claim
    accounting.count_submitted(pool, claim, 1)
    if not task.inline:
        _learn_from(pool, claim)
    return _start_or_wait(pool, task, claim, search, no_wait=request.spec.task.noWait)


def _learn_from(pool: Pool, claim: Claim) -> None:
    if pool.settings.policy != LEAST_FRAGMENTED:
        return
    pool.changes[Kind.MIX,] = None
    if pool.learned.count(claim.shape, pool.fleet):
        pool.changes[Kind.PRICES,] = None
        # A gang's members may now choose otherwise, and so find a way that they did not.
        pool.queue.signal(admission.Signal.ANY_CHANGE)
        scheduling.settle(pool)


def _start_or_wait(
    pool: Pool, task: Task, claim: Claim, search: Search, *, no_wait: bool
) -> Why | None:
    # No waiting task can start at this point, so a newcomer that can is passing none of them.
    verdict = admission.judge(pool, claim)
    if not verdict.hold and (seats := search(verdict.allowances)):
        lifecycle.place(pool, task, seats, verdict.assessment.time_limit_s)
        return None
    if task.inline:
        return reasons.why_limited(pool, claim, verdict, search) or reasons.no_inline_node(
            claim.shape
        )
    why = reasons.why_waiting(pool, claim, verdict)
    if no_wait:
        return why
    pool.queue.add(task, verdict.hold or admission.hold_for_room(claim, verdict, search))
    lifecycle.announce(pool, task, QUEUED, why)
    return None
