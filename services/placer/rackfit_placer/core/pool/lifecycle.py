"""Every change of a task's state. Each is a row of the table, and gives one reply."""

from typing import Final

from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.model.changes import RecordKind
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import NO_REQUEST
from rackfit_placer.core.model.why import Why
from rackfit_placer.core.pool import occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.rules import owner_of
from rackfit_placer.core.tasks import attempts
from rackfit_placer.core.tasks.outbox import Notice
from rackfit_placer.core.tasks.replies import reply_for
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import NEW, TRANSITIONS, Cause
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.bounds import MAX_NODE_NAME_BYTES, MAX_PORT
from rackfit_proto.errors import quoted
from rackfit_proto.events_pb2 import Finish, TaskRef
from rackfit_proto.scheduler_pb2 import (
    CANCELLED,
    FAILED,
    FINISHED,
    PLACED,
    PREEMPTED,
    QUEUED,
    REJECTED,
    RUNNING,
    STOPPING,
    SUSPENDED,
    TIMEOUT,
    State,
)
from rackfit_proto.units import INT64_MAX, SECOND_NS

STOP_WAIT_NS: Final = 30 * SECOND_NS
PREEMPTION: Final = "Preempted"
RECLAIM: Final = "Reclaimed"
NODE_REMOVED: Final = "NodeRemoved"
_EVICTED: Final = "Evicted"
REQUEUED: Final = Why("Requeued", "The task is queued again, as was asked.")
_RETRIED: Final = Why("Retried", "The attempt failed, and the task is tried again.")
_UNSTARTED_NODES: Final = 16
_LONGEST_BACK_OFF_S: Final = 3600


def applies(task: Task, cause: Cause) -> bool:
    return (task.state, cause) in TRANSITIONS


def _set_state(task: Task, cause: Cause, state: State.ValueType) -> None:
    if state not in TRANSITIONS[task.state, cause]:
        raise AssertionError(f"{cause} cannot take {State.Name(task.state)} to {State.Name(state)}")
    _count_as(task, state)


def _count_as(task: Task, state: State.ValueType) -> None:
    if task.parent and (array := task.parent.array):
        array.counts[task.state] -= 1
        array.counts[state] += 1
    task.state = state


def announce(pool: Pool, task: Task, cause: Cause, why: Why | None = None) -> Notice:
    task.revision += 1
    task.changed_ns = pool.now_ns
    pool.changes.store(RecordKind.TASK, task.name)
    if task.parent or task.dependants:
        pool.outbox.moved.append(task)
    pool.outbox.notices.append(notice := Notice(reply_for(task, why), cause))
    return notice


def announce_waiting(
    pool: Pool, task: Task, cause: Cause, why: Why | None = None
) -> wire.ServerReply:
    """If the task still waits after the scheduling pass, its blocker replaces `why`."""
    reply = announce(pool, task, cause, why).reply
    pool.outbox.unexplained.append((task, reply))
    return reply


def wait(pool: Pool, task: Task, why: Why) -> None:
    """For a new task that has been put in the queue."""
    _set_state(task, Cause.SUBMIT, QUEUED)
    limit_wait(pool, task)
    announce(pool, task, Cause.SUBMIT, why)


def limit_wait(pool: Pool, task: Task) -> None:
    if task.max_wait_s:
        occupancy.set_deadline(pool, task, pool.now_ns + task.max_wait_s * SECOND_NS)


def place(
    pool: Pool, task: Task, placements: list[Placement], time_limit_s: int, *, adopted: bool = False
) -> None:
    cause = Cause.ADOPT if adopted else Cause.SUBMIT if task.state == NEW else Cause.ROOM
    before = task.changed_ns, task.deadline_ns
    _set_state(task, cause, RUNNING if adopted else PLACED)
    task.placements, task.time_limit_s, task.started = placements, time_limit_s, adopted
    task.placed_ns = task.since_ns = pool.now_ns
    occupancy.occupy(pool, task)
    notice = announce(pool, task, cause)
    if cause is Cause.ROOM:
        pool.outbox.just_placed[task] = notice, *before


def reject(pool: Pool, task: Task, cause: Cause, why: Why) -> None:
    _set_state(task, cause, REJECTED)
    task.message = b""
    task.reason, task.rejection = why
    end(pool, task, cause)


def started(pool: Pool, task: Task, report: TaskRef) -> None:
    if applies(task, Cause.STARTED):
        if report.HasField("endpoint"):
            task.endpoint = _checked(report.endpoint)
        _set_state(task, Cause.STARTED, RUNNING)
        task.started, task.unstarted_on, task.back_offs = True, (), 0
        occupancy.set_times(pool, task)
        announce(pool, task, Cause.STARTED)


def _checked(told: wire.Endpoint) -> bytes:
    """A report is never refused, so one that cannot be right is taken with no endpoint."""
    if len(told.host) > MAX_NODE_NAME_BYTES or max(told.port, told.masterPort) > MAX_PORT:
        return b""
    return wire.Endpoint(
        host=told.host, masterPort=told.masterPort, port=told.port
    ).SerializeToString()


def hold(pool: Pool, task: Task, *, by_other: str = "", by_admin: bool = False) -> None:
    """An administrator's hold replaces the user's, and is replaced by none."""
    if applies(task, Cause.HOLD) and (task.held, task.held_by_admin) < (True, by_admin):
        with occupancy.requeueing(pool, task):
            task.held, task.controlled_by, task.held_by_admin = True, by_other, by_admin
        announce_waiting(pool, task, Cause.HOLD)


def release(pool: Pool, task: Task) -> None:
    if applies(task, Cause.HOLD) and task.held:
        with occupancy.requeueing(pool, task):
            task.held, task.controlled_by, task.held_by_admin = False, "", False
        announce_waiting(pool, task, Cause.HOLD)


def finish(pool: Pool, task: Task, report: Finish) -> None:
    ending = [
        report.node in ("", placement.node) and not placement.done for placement in task.placements
    ]
    if not applies(task, Cause.FINISH) or not any(ending):
        return
    task.placements = [
        p._replace(done=True) if now else p for p, now in zip(task.placements, ending, strict=True)
    ]
    attempts.note_report(task, report, [rank for rank, now in enumerate(ending) if now])
    task.interrupted |= report.result != Finish.SUCCEEDED
    have_all_ended = all(placement.done or placement.lost for placement in task.placements)
    if report.result == Finish.EVICTED and task.state != STOPPING:
        (_leave_nodes if have_all_ended else stop)(pool, task, Cause.FINISH, QUEUED, _EVICTED)
    elif have_all_ended:
        _all_ended(pool, task, Cause.FINISH)
    elif task.interrupted and task.state != STOPPING:
        stop(pool, task, Cause.FINISH, FAILED, "MemberFailed")
    else:
        announce(pool, task, Cause.FINISH)


def _all_ended(pool: Pool, task: Task, cause: Cause) -> None:
    succeeded = not task.interrupted and not any(placement.lost for placement in task.placements)
    if task.state == STOPPING:
        ending = FINISHED if succeeded and task.reason in (PREEMPTION, RECLAIM) else task.fate
    elif cause is Cause.NODE:
        ending = QUEUED
    else:
        ending = FINISHED if succeeded else FAILED
    _leave_nodes(pool, task, cause, ending, task.reason or NODE_REMOVED)


def cancel(pool: Pool, task: Task, *, by_other: str = "", reason: str = "") -> None:
    """`reason` is for a task that waits."""
    if not applies(task, Cause.CANCEL) or task.fate == CANCELLED:
        return
    task.controlled_by = by_other
    if task.state == QUEUED:
        task.reason = reason
        _end_wait(pool, task, Cause.CANCEL, CANCELLED)
    else:
        stop(pool, task, Cause.CANCEL, CANCELLED, "Cancelled")


def _end_wait(pool: Pool, task: Task, cause: Cause, state: State.ValueType) -> None:
    occupancy.leave_queue(pool, task)
    occupancy.set_deadline(pool, task, 0)
    task.held = task.held_by_admin = False
    _set_state(task, cause, state)
    end(pool, task, cause)


def stop(
    pool: Pool, task: Task, cause: Cause, fate: State.ValueType, reason: str, grace_ns: int = 0
) -> None:
    """An executor launches only on RUNNING, so a task that was never started is idle."""
    stop_ns = grace_ns + STOP_WAIT_NS * task.started
    if not stop_ns:
        _leave_nodes(pool, task, cause, fate, reason)
        return
    deadline_ns = min(max(pool.now_ns, pool.clock.active_since_ns) + stop_ns, INT64_MAX)
    with occupancy.changing_state(pool, task):
        if task.state != STOPPING or deadline_ns < task.deadline_ns:
            task.deadline_ns, task.stop_ns, task.extended_s = deadline_ns, stop_ns, 0
        _set_state(task, cause, STOPPING)
        task.fate, task.reason = fate, reason
    announce(pool, task, cause)


def suspend(pool: Pool, task: Task, resumes_ns: int) -> None:
    again = task.state == SUSPENDED
    with occupancy.changing_state(pool, task):
        task.resumes_ns = resumes_ns
        if not again:
            _set_state(task, Cause.PREEMPT, SUSPENDED)
            task.reason = PREEMPTION
    pool.changes.store(RecordKind.TASK, task.name)
    if not again:
        announce(pool, task, Cause.PREEMPT)


def unplace(pool: Pool, task: Task) -> None:
    """Nobody has heard of a placement made in this instant, so a preemptor can simply undo it."""
    notice, task.changed_ns, deadline_ns = pool.outbox.just_placed[task]
    pool.outbox.withdraw(notice)
    _vacate(pool, task)
    _count_as(task, QUEUED)
    task.revision -= 1
    if task.parent:
        pool.outbox.moved.append(task)
    occupancy.join_queue(pool, task)
    occupancy.set_deadline(pool, task, deadline_ns)


def evict(pool: Pool, task: Task, *, reclaimed: bool) -> None:
    """The mode and the grace are the victim's. Grace does not run past its time limit."""
    rules = pool.quota.rules.get(task.request.qos)
    grace_ns = min(rules.grace_ns, task.end_key[0] - pool.now_ns) if rules and task.end_key else 0
    fate = QUEUED if reclaimed or (rules and rules.requeues) else PREEMPTED
    stop(pool, task, Cause.PREEMPT, fate, RECLAIM if reclaimed else PREEMPTION, grace_ns)


def resume_all(pool: Pool) -> None:
    """A suspended task stays booked, so that no waiting task can take its CPUs meanwhile."""
    pool.may_resume = False
    # Suspensions can nest, and the last is undone first.
    for task in sorted(pool.suspended, key=lambda t: (-t.since_ns, -t.placed_ns, -t.arrival)):
        if _has_its_cpus(pool, task):
            with occupancy.changing_state(pool, task):
                _set_state(task, Cause.ROOM, RUNNING if task.started else PLACED)
                task.reason, task.resumes_ns = "", 0
            announce(pool, task, Cause.ROOM)


def _has_its_cpus(pool: Pool, task: Task) -> bool:
    for node in pool.bookings.nodes_of(task):
        others = [each for each in node.tasks if each is not task]
        # A node that shrank is overdrawn for good, and its tasks go on all the same.
        if any(each.state != SUSPENDED and each.since_ns >= task.since_ns for each in others):
            with Trial(pool.bookings.fleet) as trial:
                trial.evict(node, (Victim(t, True) for t in others if t.state == SUSPENDED))
                if not all(node.has_cpu_for(task.request.shape, p) for p in node.tasks[task]):
                    return False
    return True


def expire(pool: Pool, task: Task) -> None:
    if task.state == QUEUED:
        task.reason, task.rejection = "MaxWait", "The task waited for longer than maxWaitSeconds."
        _end_wait(pool, task, Cause.DEADLINE, TIMEOUT)
    elif task.state == STOPPING:
        if not occupancy.extend_lease(pool, task):
            _leave_nodes(pool, task, Cause.DEADLINE, task.fate, task.reason)
    elif pool.now_ns < occupancy.limit_ns(pool, task):
        if not occupancy.extend_lease(pool, task):
            _note_unstarted(pool, task)
            _leave_nodes(pool, task, Cause.DEADLINE, QUEUED, "NotStarted")
    elif pool.limits_mean_success:
        _leave_nodes(pool, task, Cause.FINISH, FINISHED, "")
    else:
        task.rejection = _limit_reached(pool, task)
        stop(pool, task, Cause.DEADLINE, TIMEOUT, "TimeLimit")


def _limit_reached(pool: Pool, task: Task) -> str:
    if pool.windows.end_ns(task.request) <= pool.now_ns:
        return f"The reservation {quoted(task.request.reservation)} ended."
    rules = pool.quota.rules_for(task.request)
    ran_ns = task.ran_until(pool.now_ns)
    if rules and rules.cpu_minutes_per_task and not 0 < task.time_limit_s * SECOND_NS <= ran_ns:
        cap = rules.cpu_minutes_per_task
        return f"The task reached {cap.setting} of {owner_of(cap, rules.name, task.request.user)}."
    return f"The task reached its time limit of {task.time_limit_s} seconds."


def _note_unstarted(pool: Pool, task: Task) -> None:
    """Other nodes are tried at once. Where none was left to try, it backs off, longer each time."""
    nodes = dict.fromkeys(placement.node for placement in task.placements)
    others = [name for name in task.unstarted_on if name not in nodes]
    if len(others) < len(task.unstarted_on) or len(others) == _UNSTARTED_NODES:
        seconds = min(pool.settings.startSeconds << min(task.back_offs, 12), _LONGEST_BACK_OFF_S)
        task.back_offs += 1
        task.retry_ns = min(pool.now_ns + seconds * SECOND_NS, INT64_MAX)
    task.unstarted_on = [*others, *nodes][-_UNSTARTED_NODES:]


def end_back_off(pool: Pool, task: Task) -> None:
    with occupancy.requeueing(pool, task):
        task.retry_ns = 0
    pool.changes.store(RecordKind.TASK, task.name)


def begin(pool: Pool, task: Task) -> None:
    with occupancy.requeueing(pool, task):
        task.begin_ns = 0
    pool.changes.store(RecordKind.TASK, task.name)


def lose_node(pool: Pool, task: Task, node: str) -> None:
    """The node has left the fleet, with its bookings."""
    task.placements = [
        placement._replace(lost=True) if placement.node == node else placement
        for placement in task.placements
    ]
    pool.changes.store(RecordKind.TASK, task.name)
    if all(placement.lost or placement.done for placement in task.placements):
        _all_ended(pool, task, Cause.NODE)
    elif task.state != STOPPING:
        stop(pool, task, Cause.NODE, QUEUED, NODE_REMOVED)


def _vacate(pool: Pool, task: Task) -> None:
    occupancy.vacate(pool, task)
    pool.outbox.just_placed.pop(task, None)
    task.placements, task.fate, task.reason = (), NEW, ""
    task.placed_ns = task.since_ns = task.ran_ns = task.stop_ns = task.resumes_ns = 0
    task.time_limit_s, task.extended_s, task.passed, task.also_passed = 0, 0, 0, ()
    task.started = task.interrupted = False
    task.endpoint = task.report = b""


def _leave_nodes(pool: Pool, task: Task, cause: Cause, state: State.ValueType, reason: str) -> None:
    record = attempts.close_attempt(task, pool.now_ns)
    record.state, record.reason = state, "" if state in (FINISHED, FAILED) else reason
    if state == FAILED:
        record.message = attempts.failure_sentence(task)
    elif state == QUEUED and reason in (PREEMPTION, RECLAIM):
        record.state = PREEMPTED
    elif reason == _EVICTED and record.exit.cause:
        record.message = f"The task is queued again, since {record.exit.cause.removesuffix('.')}."
    _vacate(pool, task)
    why = Why(reason, "The task lost its nodes, and is queued again.")
    if state == FAILED and task.retried < (wanted := task.fill(wire.Task())).retries:
        state, why, task.retried = QUEUED, _RETRIED, task.retried + 1
        occupancy.set_begin(pool, task, pool.now_ns + wanted.retryDelaySeconds * SECOND_NS)
    if state == QUEUED:
        why = REQUEUED if reason == REQUEUED.reason else why
        record.message = record.message or why.sentence
        queue_again(pool, task, cause, why).record.CopyFrom(record)
    else:
        _set_state(task, cause, state)
        if state == FAILED:
            task.rejection, record.message = record.message, ""
        end(pool, task, cause, record)


def queue_again(pool: Pool, task: Task, cause: Cause, why: Why) -> wire.ServerReply:
    """As a new attempt."""
    _set_state(task, cause, QUEUED)
    task.attempt, task.controlled_by, task.queued_ns = task.attempt + 1, "", pool.now_ns
    occupancy.join_queue(pool, task)
    limit_wait(pool, task)
    return announce_waiting(pool, task, cause, why)


def end(pool: Pool, task: Task, cause: Cause, record: wire.Attempt | None = None) -> None:
    """`record` is for a task that has just left its nodes."""
    if task.request is not NO_REQUEST:
        if not record:
            record = attempts.close_attempt(task, pool.now_ns)
            record.reason = task.reason
        task.record = record.SerializeToString()
        if not task.array:
            occupancy.count_submitted(pool, task.request, -1)
    if task.begin_ns:
        occupancy.set_begin(pool, task, 0)
    for each in task.awaited or ():
        if (other := pool.tasks.by_name.get(each.task)) and other.dependants:
            other.dependants.pop(task, None)
    pool.tasks.note_end(task)
    reply = announce(pool, task, cause).reply
    if record and not task.record:  # It is too large to remember.
        reply.record.CopyFrom(record)
        reply.record.state, reply.record.message = reply.state, reply.error
