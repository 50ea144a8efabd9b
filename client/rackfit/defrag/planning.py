"""Choosing the requeues, and proving on a fork that they start a task and strand none."""

import uuid
from collections.abc import Sequence
from itertools import islice
from typing import Final, NamedTuple

from rackfit_placer.core.placer import Cause, Placer
from rackfit_placer.core.view import RESOURCES, View
from rackfit_proto import Event, Finish, Reservation, ReservationRef, State, TaskRef
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.roles import SIMULATOR
from rackfit_proto.units import MILLI, MINUTE_NS, set_ns

USUAL_TASKS: Final = 10
_PROOFS_TRIED: Final = 8  # For one task. Each costs a copy of the pool.
_ASIDE_NS: Final = 5 * MINUTE_NS
_SECONDS_AN_HOUR: Final = 3600


class Move(NamedTuple):
    task: str
    attempt: int
    user: str
    nodes: list[str]
    new_nodes: list[str]
    lost_seconds: float
    lost_card_hours: float
    lost_cpu_hours: float


class Step(NamedTuple):
    task: str  # The one that starts.
    nodes: list[str]
    moves: list[Move]


class Plan(NamedTuple):
    steps: list[Step]
    not_helped: dict[str, str]  # By a waiting task's name: why not.


def setting_aside(name: str, nodes: Sequence[str], now_ns: int) -> Event:
    """It keeps the movers from coming back, and ends by itself if the command is killed."""
    record = Reservation(name=name, nodes=nodes, reason="defragmenting")
    set_ns(record.start, max(now_ns - _ASIDE_NS, 1))  # The placer's clock may be behind.
    set_ns(record.end, now_ns + _ASIDE_NS)
    return Event(reservation=record)


def requeueing(task: str, attempt: int) -> Event:
    return Event(requeue=TaskRef(task=task, attempt=attempt, onlyOnNodes=True))


def reservation_name() -> str:
    return f"defrag-{uuid.uuid4().hex[:8]}"


def plan(pool: View, names: Sequence[str] = (), most_tasks: int = USUAL_TASKS) -> Plan:
    """For these tasks, or for the first that lack room. Each step builds on those before it."""
    made, staying, hopeless = Plan([], {}), set[str](), set[object]()
    for name in names:
        if not pool.attempt_of(name):
            raise InvalidInputError(f"The pool has no task {quoted(name)}.")
    for name in map(pool.first_waiting, dict.fromkeys(names or pool.waiting_tasks())):
        if not names and len(made.steps) + len(made.not_helped) >= most_tasks:
            break
        if name in staying or (not names and pool.request_of(name) in hopeless):
            continue
        reply = pool.status(name, outlook=False)
        if reply.state != State.QUEUED or reply.reason != RESOURCES:
            hopeless.add(pool.request_of(name))
            if names:
                state = (
                    f"waits for {reply.reason}" if reply.state == State.QUEUED else "does not wait"
                )
                made.not_helped[name] = f"It {state}, so more room would not start it."
            continue
        why_not = "No tasks that may be requeued would both make room for it and fit elsewhere."
        for nodes, movers in islice(pool.clearings(name, staying), _PROOFS_TRIED):
            fork = pool.fork(ended_tasks=False)
            if (placed := _prove(fork, name, nodes, movers)) is not None:
                after = View(fork)
                moves = [_move(pool, after, each) for each in movers]
                made.steps.append(Step(name, nodes, moves))
                pool, staying = after, staying | placed
                break
            why_not = "Tasks could move, but others would take the room, or one would be stranded."
        else:
            made.not_helped[name] = why_not
            hopeless.add(pool.request_of(name))
    return made


def _prove(fork: Placer, name: str, nodes: Sequence[str], movers: Sequence[str]) -> set[str] | None:
    """The tasks that it places. None unless the task and all movers are, and nobody is evicted."""
    pool, aside = View(fork), reservation_name()
    events = [setting_aside(aside, nodes, pool.now_ns)]
    events += (requeueing(each, pool.attempt_of(each)) for each in movers)
    events += (
        Event(finish=Finish(task=each, attempt=pool.attempt_of(each), result=Finish.STOPPED))
        for each in movers
    )
    events.append(Event(removeReservation=ReservationRef(name=aside)))
    notices = []
    for event in events:
        event.by.CopyFrom(SIMULATOR)
        notices += fork.apply(event).notices
    wanted = {name, *movers}
    if any(cause is Cause.PREEMPT for _, cause in notices):
        return None
    if any(pool.reply(each).state != State.PLACED for each in wanted):
        return None
    return {reply.task for reply, _ in notices if reply.state == State.PLACED}


def _move(before: View, after: View, name: str) -> Move:
    attempt = before.attempt_so_far(name)
    old, new = (sorted({p.node for p in each.reply(name).placements}) for each in (before, after))
    seconds = attempt.runMilliseconds / MILLI
    hours = seconds / _SECONDS_AN_HOUR * max(attempt.members, 1) / MILLI
    lost = (round(hours * amount, 3) for amount in (attempt.milliCards, attempt.milliCPU))
    return Move(name, attempt.number, attempt.user, old, new, seconds, *lost)
