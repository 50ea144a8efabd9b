"""Running a task again, and changing one that has not ended. Each says why, if it does nothing."""

from typing import Final

from rackfit_placer.core.handlers.arrivals import (
    why_full,
    why_over_limits,
    why_refused,
    why_user_full,
)
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.model.why import Why
from rackfit_placer.core.pool import arrays, dependencies, lifecycle, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.scheduling.sentences import why_breached
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import NEW, Cause
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.events_pb2 import Update
from rackfit_proto.scheduler_pb2 import QUEUED, REJECTED, RUNNING, STOPPING
from rackfit_proto.units import to_ns

_UPDATED: Final = Why("Updated", "The task is changed, and starts at once.")


def requeue(pool: Pool, task: Task) -> str:
    """An array's name stands for each element that is remembered."""
    if task.state == REJECTED:
        return "A rejected task is not kept. Submit it again."
    if task.inline:
        return "A task on nodes of its own cannot wait. Submit it under a new name."
    members = arrays.members(pool, task)
    if ended := [each for each in members if each.ending]:
        if not wire.Task.FromString((task.parent or task).message).name:
            return "Its request was not kept whole. Submit it again under a new name."
        requests = {each.updates: each.reread() for each in ended}
        wanted = ended[0].fill(wire.Task())
        for request in requests.values():
            why = (
                why_refused(pool, request, wanted)
                or why_full(pool, ended[0], request, len(ended))
                or why_over_limits(pool, request, len(ended))
                or why_user_full(pool, ended[0], request, len(ended))
            )
            if why:
                return _refusal(why)
        array = ended[0].parent
        revived = array and _revive_array(pool, array)
        for each in ended:
            _revive(pool, each, requests[each.updates])
            lifecycle.queue_again(pool, each, Cause.REQUEUE, lifecycle.REQUEUED)
        if array and revived:
            lifecycle.announce(pool, array, Cause.REQUEUE)
        dependencies.cancel_if_doomed(pool, array or task)
    for each in members:
        if each.placements and (each.fate, each.reason) != (QUEUED, lifecycle.REQUEUED.reason):
            each.retried = 0
            lifecycle.stop(pool, each, Cause.REQUEUE, QUEUED, lifecycle.REQUEUED.reason)
    return ""


def _refusal(why: Why) -> str:
    return f"{why.reason}: {why.sentence}"


def _revive(pool: Pool, task: Task, request: Request) -> None:
    pool.tasks.revive(task)
    task.reason = task.rejection = task.controlled_by = ""
    task.retried = task.retry_ns = task.back_offs = 0
    task.unstarted_on = ()
    occupancy.accept(pool, task, request)
    if not task.parent:
        dependencies.judge_all(pool, task)
        dependencies.listen(pool, task)
        occupancy.set_begin(pool, task, to_ns(wire.Task.FromString(task.message).notBefore))


def _revive_array(pool: Pool, task: Task) -> bool:
    """True if it had ended. Either way, it no longer counts as cancelled."""
    task.fate, task.reason, task.controlled_by = NEW, "", ""
    if had_ended := bool(task.ending):
        _revive(pool, task, task.reread())
        task.state, task.attempt, task.queued_ns = RUNNING, task.attempt + 1, pool.now_ns
    return had_ended


def update(pool: Pool, task: Task, change: Update) -> str:
    """All the elements of an array that have not ended change, or none does."""
    if task.ending:
        return "The task has ended."
    members = [each for each in arrays.members(pool, task) if not each.ending]
    changed: dict[Request, Request] = {}
    limits_s = {}
    for each in members:
        if is_new := each.request not in changed:
            changed[each.request] = _changed(each.request, change)
        request = changed[each.request]
        if change.HasField("timeLimitSeconds") and (is_new or each.placements):
            verdict = pool.quota.judge_time_limit(each, request)
            if verdict.breach:
                name = pool.quota.rules[request.qos].name
                return _refusal(why_breached(name, request.user, verdict.breach))
            limits_s[each] = verdict.time_limit_s
    for each in members:
        _apply(pool, each, changed[each.request], change, limits_s.get(each, each.time_limit_s))
    return ""


def _changed(request: Request, change: Update) -> Request:
    if change.HasField("nice"):
        request = request._replace(nice=change.nice)
    if change.HasField("timeLimitSeconds"):
        request = request._replace(time_limit_s=change.timeLimitSeconds)
    return request


def _apply(pool: Pool, task: Task, request: Request, change: Update, time_limit_s: int) -> None:
    if request == task.request and (task.state == QUEUED or time_limit_s == task.time_limit_s):
        return
    updates = Update.FromString(task.updates)
    for field, value in change.ListFields():
        if field.has_presence:
            setattr(updates, field.name, value)
    task.updates = updates.SerializeToString()
    if task.state == QUEUED:
        with occupancy.requeueing(pool, task):
            task.request = request
        lifecycle.announce_waiting(pool, task, Cause.UPDATE, _UPDATED)
        return
    with occupancy.changing_state(pool, task):
        task.request = request
        task.time_limit_s = task.time_limit_s if task.state == STOPPING else time_limit_s
    lifecycle.announce(pool, task, Cause.UPDATE)
