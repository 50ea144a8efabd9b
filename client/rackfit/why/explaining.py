"""Putting an explanation together. The pool that is looked at is left as it was."""

import copy
from dataclasses import replace
from typing import Final

from google.protobuf.timestamp_pb2 import Timestamp

from rackfit.why import quota
from rackfit.why.account_knobs import account_knobs
from rackfit.why.explanation import Borrower, Explanation, Fix, Guarantee, NodeGroup, TaskAhead
from rackfit.why.fixes import find_fixes
from rackfit.why.operator_knobs import operator_knobs
from rackfit.why.task_knobs import task_knobs
from rackfit.why.trials import (
    OutOfCopiesError,
    Proposal,
    Trials,
    reclaimed_in,
    submit_event,
    victims_in,
)
from rackfit_placer.core.view import INVALID_REQUEST, TIED_TO_OTHERS, Breach, Obstacles, View
from rackfit_proto import Principal, ServerReply, State, Task
from rackfit_proto.roles import SIMULATOR
from rackfit_proto.units import set_ns

_SHOWN_AHEAD: Final = 10
_SHOWN_NODES: Final = 5
_ESTIMATE_STEPS: Final = 20_000


def explain(pool: View, name: str, *, with_fixes: bool = True) -> Explanation:
    """Fixes and the estimate cost several copies of the pool; the rest costs none."""
    told = told_by(pool, reply := pool.status(name))
    if (element := pool.first_waiting(name)) != name:
        # The first to wait stands for its array.
        return replace(explain(pool, element, with_fixes=with_fixes), elements=dict(reply.counts))
    if not (task := pool.task(name)) or task.state != State.QUEUED:
        return told
    obstacles = pool.obstacles(name)
    breaches = obstacles.breaches(reply.reason)
    told = _with_limits(_with_obstacles(told, pool, obstacles), pool, obstacles, breaches)
    if not with_fixes:
        return told
    told = _with_estimate(told, pool, name)
    return _with_fixes(told, pool, Task.FromString(task.message), obstacles, breaches)


def explain_unsent(
    pool: View, wanted: Task, *, with_fixes: bool = True, by: Principal = SIMULATOR
) -> Explanation:
    """What sending the task now would lead to."""
    if denial := pool.denial(submit_event(wanted, by)):
        return replace(told_by(pool, denial), sent=False)
    if pool.status(wanted.name, outlook=False).state not in (State.UNKNOWN, State.REJECTED):
        if conflict := pool.conflict(wanted):
            return replace(told_by(pool, conflict), sent=False)
        return explain(pool, wanted.name, with_fixes=with_fixes)
    fork = pool.fork(ended_tasks=bool(wanted.after))
    decision, after = fork.apply(submit_event(wanted)), View(fork)
    assert decision.answer
    waits = decision.answer.state == State.QUEUED
    reply = after.status(wanted.name) if waits else decision.answer
    told = replace(told_by(after, reply), sent=False, since=None, preempts=victims_in([decision]))
    if waits and with_fixes:
        told = _with_estimate(told, after, wanted.name)
    if reply.placements or reply.counts or reply.reason in (INVALID_REQUEST, *TIED_TO_OTHERS):
        return told
    obstacles = pool.obstacles_if_sent(wanted)
    breaches = obstacles.breaches(reply.reason)
    told = _with_obstacles(told, after, after.obstacles(wanted.name) if waits else obstacles)
    told = _with_limits(told, pool, obstacles, breaches)
    if not with_fixes or reclaimed_in([decision]):  # It then waits only for its victims to stop.
        return told
    return _with_fixes(told, pool, wanted, obstacles, breaches)


def told_by(pool: View, reply: ServerReply) -> Explanation:
    now = Timestamp()
    set_ns(now, pool.now_ns)
    return Explanation(
        reply.task,
        now.ToJsonString(),
        State.Name(reply.state),
        reply.reason,
        reply.error,
        placed_on=[placement.node for placement in reply.placements],
        since=_moment(reply.time) if reply.revision else None,
        expected_start=_moment(reply.expectedStart),
    )


def _moment(time: Timestamp) -> str | None:
    return time.ToJsonString() if time.ByteSize() else None


def _with_estimate(told: Explanation, pool: View, name: str) -> Explanation:
    if (start_ns := pool.estimates([name], _ESTIMATE_STEPS).starts_ns.get(name)) is None:
        return told
    set_ns(start := Timestamp(), start_ns)
    return replace(told, estimated_start=start.ToJsonString())


def _with_obstacles(told: Explanation, pool: View, obstacles: Obstacles) -> Explanation:
    ahead_count, names = obstacles.ahead(_SHOWN_AHEAD)
    ahead = []
    for name in names:
        reply, request = pool.status(name, outlook=False), pool.request_of(name)
        if start_ns := pool.reserved_start_ns(name):
            set_ns(reply.expectedStart, start_ns)
        start = _moment(reply.expectedStart)
        ahead.append(TaskAhead(name, request.user, request.qos, reply.reason, start))
    nodes = [
        NodeGroup(word, phrase, len(names), names[:_SHOWN_NODES])
        for word, phrase, names in obstacles.nodes()
    ]
    size = len(pool.fleet)
    return replace(told, fleet_size=size, nodes=nodes, ahead_count=ahead_count, ahead=ahead)


def _with_limits(
    told: Explanation, pool: View, obstacles: Obstacles, breaches: list[Breach]
) -> Explanation:
    told = replace(told, limits=[quota.limit_use(pool, obstacles.request, b) for b in breaches])
    if not pool.accounts.total_guarantee():
        return told
    request, cards = obstacles.request, bool(obstacles.request.shape.cards)
    needed = pool.accounts.guarantee_needed(request)
    borrowers = [
        Borrower(each.account, each.cards, each.cpus, len(each.tasks), each.tasks[:_SHOWN_NODES])
        for each in pool.accounts.borrowers()
        if (each.cards if cards else each.cpus)
    ]
    guarantee = needed and Guarantee(request.account, *needed)
    return replace(told, guarantee=guarantee, borrowers=borrowers[:_SHOWN_AHEAD])


def _with_fixes(
    told: Explanation, pool: View, task: Task, obstacles: Obstacles, breaches: list[Breach]
) -> Explanation:
    kinds, rules = obstacles.fixes(), pool.quota.rules(obstacles.request.qos)
    if not kinds:
        return told
    families = [
        list(task_knobs(kinds, pool, obstacles, task)),
        list(operator_knobs(kinds, pool, task, obstacles, breaches))
        + list(account_knobs(kinds, pool, obstacles.request, breaches)),
    ]
    # What it waited for has come, and a trial that sends it again must not wait for that anew.
    task = copy.copy(task)
    task.ClearField("after")
    in_array = told.sent and task.HasField("array")
    task.ClearField("array")
    present = Proposal(task, rules.record if rules else None)
    trials = Trials(pool.records(ended_tasks=False), present, sent=told.sent, in_array=in_array)
    fixes: list[Fix] = []
    try:
        fixes.extend(find_fixes(trials, list(filter(None, families))))
    except OutOfCopiesError:
        return replace(told, fixes=fixes, search_complete=False)
    return replace(told, fixes=fixes)
