"""What a submit and an adoption share: a task's name, and whether the pool can take one more."""

from collections.abc import Callable
from typing import Final

from rackfit_placer.core.model import validation
from rackfit_placer.core.model.request import Request, read_request
from rackfit_placer.core.model.why import INVALID_ACCOUNT, POOL_FULL, RESERVATION, USER_FULL, Why
from rackfit_placer.core.pool import lifecycle
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.scheduling.account_blockers import why_not_allowed
from rackfit_placer.core.scheduling.sentences import no_such_qos, why_breached, why_invalid
from rackfit_placer.core.tasks.register import abridged, weight
from rackfit_placer.core.tasks.replies import reply_without_task
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import Cause
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.arrays import element_names
from rackfit_proto.bounds import (
    MAX_ARRAY_ELEMENTS,
    MAX_LIVE_TASK_BYTES,
    MAX_TASK_NAME_BYTES,
    MAX_USER_TASK_BYTES,
    MEMBER_BYTES,
)
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.qos import MAX_NAME_BYTES
from rackfit_proto.scheduler_pb2 import CONFLICT, REJECTED, ServerReply

_CONFLICT: Final = Why("", "Another task has this name; it is untouched.")


def enter(
    pool: Pool, wanted: wire.Task, cause: Cause, admit: Callable[[Task], Why | None]
) -> str | ServerReply:
    """`admit` places or queues a new task, or says why not. A repeat changes nothing."""
    message = wanted.SerializeToString(deterministic=True)
    known = pool.tasks.by_name.get(wanted.name)
    if known and known.state != REJECTED:
        return conflict(pool, known, message) or wanted.name
    try:
        validation.check_name("task.name", wanted.name, MAX_TASK_NAME_BYTES)
    except InvalidInputError as error:
        return reply_without_task(wanted.name, REJECTED, pool.now_ns, why_invalid(error))
    if wanted.HasField("array") and (taken := taken_element(pool, wanted)):
        return taken
    task = pool.tasks.add(wanted.name, message, pool.now_ns)
    if why := admit(task):
        task.user, task.account = (
            wanted.user[:MAX_NAME_BYTES],
            wanted.account[:MAX_NAME_BYTES].lower(),
        )
        lifecycle.reject(pool, task, cause, why)
    return wanted.name


def conflict(pool: Pool, known: Task, message: bytes) -> ServerReply | None:
    """The answer to a task that is sent under a name that is taken, unless it is a repeat."""
    if known.message == message or (known.ending and known.message == abridged(message)):
        return None
    return reply_without_task(known.name, CONFLICT, pool.now_ns, _CONFLICT)


def taken_element(pool: Pool, wanted: wire.Task) -> ServerReply | None:
    for name in element_names(wanted) if wanted.array.count <= MAX_ARRAY_ELEMENTS else ():
        if (known := pool.tasks.by_name.get(name)) and known.state != REJECTED:
            why = Why("", f"Another task has the name of its element {quoted(name)}.")
            return reply_without_task(wanted.name, CONFLICT, pool.now_ns, why)
    return None


def read_with_defaults(pool: Pool, task: Task, wanted: wire.Task) -> Request:
    """The defaults are fixed now, whatever becomes of the accounts later."""
    accounts = pool.quota.accounts
    if accounts.count:
        task.given_account = "" if wanted.account else accounts.default_for(wanted.user)
        account = wanted.account.lower() or task.given_account
        if not wanted.qos and (known := accounts.by_name.get(account)) and known.record:
            task.given_qos = accounts.default_qos(account)
    request = read_request(
        wanted, task.given_account, task.given_qos, reads_slices=pool.reads_slices
    )
    task.reads_slices = pool.reads_slices and request.shape.slices is not None
    return request


def why_refused(pool: Pool, request: Request, wanted: wire.Task) -> Why | None:
    if not request.account and pool.settings.requireAccount:
        sentence = f"This pool needs an account, and the user {quoted(request.user)} is in none."
        return Why(INVALID_ACCOUNT, sentence)
    if why := why_not_allowed(pool.quota, request):
        return why
    if request.qos not in pool.quota.rules:
        return no_such_qos(wanted.qos or request.qos)
    return why_not_in_reservation(pool, request)


def why_not_in_reservation(pool: Pool, request: Request) -> Why | None:
    sentence = pool.windows.why_refused(request, pool.now_ns)
    return Why(RESERVATION, sentence) if sentence else None


def why_over_limits(pool: Pool, request: Request, count: int = 1) -> Why | None:
    """The limits that are checked at a submit, for so many equal tasks."""
    rules = pool.quota.rules_for(request)
    if not (rules and rules.at_submit):
        return None
    breach = pool.quota.judge_submit(request, rules, rules.at_submit, count)
    return why_breached(rules.name, request.user, breach) if breach else None


def why_full(pool: Pool, newcomer: Task, request: Request, others: int = 0) -> Why | None:
    """`others` come with it, as an array's elements do, and are not counted as live yet."""
    if pool.tasks.live + others > pool.settings.maxTasks:
        return Why(POOL_FULL, f"The pool has its limit of {pool.settings.maxTasks} live tasks.")
    if pool.tasks.live_bytes + _bytes_of(newcomer, request, others) > MAX_LIVE_TASK_BYTES:
        return Why(POOL_FULL, f"The live tasks have their limit of {MAX_LIVE_TASK_BYTES} bytes.")
    return None


def why_user_full(pool: Pool, newcomer: Task, request: Request, others: int = 0) -> Why | None:
    """So that one user cannot fill the pool. It does not stop an adoption, which runs already."""
    most, user = pool.settings.maxUserTasks, request.user
    if not most:
        return None
    held_bytes = pool.tasks.live_bytes_of.get(user, 0)
    if pool.quota.fair_share.tasks_of(user) + max(others, 1) > most:
        limit = f"{most} tasks"
    elif held_bytes + _bytes_of(newcomer, request, others) > MAX_USER_TASK_BYTES:
        limit = f"{MAX_USER_TASK_BYTES} bytes of tasks"
    else:
        return None
    return Why(USER_FULL, f"The user {quoted(user)} may have at most {limit} waiting or running.")


def _bytes_of(newcomer: Task, request: Request, others: int) -> int:
    return weight(newcomer, request) + others * MEMBER_BYTES * request.shape.members
