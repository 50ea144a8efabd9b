"""What became of an attempt: its executors' reports, summed up, and its record for the history."""

from collections.abc import Sequence
from typing import Final

from rackfit_placer.core.model.cards import CardKind
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.bounds import MAX_REASON_BYTES
from rackfit_proto.errors import quoted
from rackfit_proto.events_pb2 import Finish
from rackfit_proto.scheduler_pb2 import Attempt, Exit
from rackfit_proto.units import INT64_MAX, LAST_SECOND, MILLI, set_ns, to_ns

_NS_A_MS: Final = 1_000_000
_TELLS_MOST: Final = (Finish.EVICTED, Finish.FAILED, Finish.STOPPED)
# Only those that have the same number on every system.
_SIGNALS: Final = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL",
    11: "SIGSEGV", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM",
}  # fmt: skip


def note_report(task: Task, report: Finish, members: Sequence[int]) -> None:
    """`members` are those whose end the report is the first to tell of."""
    has_use = report.HasField("peakMemory") or report.HasField("cpuMilliseconds")
    has_exit = report.HasField("exit") or (report.node and report.result == Finish.FAILED)
    if not (has_use or has_exit):
        return
    summed = Finish.FromString(task.report)
    if report.HasField("peakMemory"):
        summed.peakMemory = max(summed.peakMemory, min(report.peakMemory, INT64_MAX))
    if report.HasField("cpuMilliseconds"):
        summed.cpuMilliseconds = min(summed.cpuMilliseconds + report.cpuMilliseconds, INT64_MAX)
    if has_exit and (not summed.HasField("exit") or _tells_more(report, summed)):
        told = report.exit
        member = told.member if told.member in members else members[0]
        summed.result = report.result
        summed.exit.CopyFrom(
            Exit(
                code=told.code if told.HasField("code") else None,
                signal=told.signal,
                cause=told.cause.encode()[:MAX_REASON_BYTES].decode(errors="ignore"),
                member=member,
                node=task.placements[member].node,
            )
        )
        if 0 < told.time.seconds < LAST_SECOND:
            set_ns(summed.exit.time, to_ns(told.time))
    task.report = summed.SerializeToString()


def _tells_more(report: Finish, earlier: Finish) -> bool:
    """One member's crash soon brings down the others, and their reports may come first."""
    if report.result != earlier.result:
        results = report.result, earlier.result
        return report.result == next((each for each in _TELLS_MOST if each in results), None)
    return 0 < to_ns(report.exit.time) < to_ns(earlier.exit.time)


def failure_sentence(task: Task) -> str:
    """Nothing, unless an executor said how a member failed."""
    told = Finish.FromString(task.report).exit
    if told.signal:
        name = f" ({_SIGNALS[told.signal]})" if told.signal in _SIGNALS else ""
        how = f"was killed by signal {told.signal}{name}"
    elif told.HasField("code") or told.cause:
        how = f"exited with code {told.code}" if told.HasField("code") else "failed"
    else:
        return ""
    who = f"Member {told.member}" if len(task.placements) > 1 else "The task"
    cause = f": {told.cause.removesuffix('.')}" if told.cause else ""
    return f"{who} {how} on {quoted(told.node)}{cause}."


def describe_attempt(task: Task, now_ns: int, record: Attempt) -> Attempt:
    """Fills an empty record with the attempt of a live task so far, less its placements."""
    request = task.request
    shape, need = request.shape, request.shape.gpu
    record.task, record.number, record.state = task.name, task.attempt, task.state
    record.user, record.account, record.qos = request.user, request.account, request.qos
    record.members, record.milliCPU, record.memory = shape.members, shape.cpu, shape.memory
    if task.queued_ns:
        set_ns(record.queued, task.queued_ns)
    if task.parent:
        record.array = task.parent.name
    if task.placements:
        set_ns(record.placed, task.placed_ns)
        record.runMilliseconds = task.ran_until(now_ns) // _NS_A_MS
        if need:
            record.milliCards = task.placements[0].card_milli
    elif need and shape.slices:
        record.milliCards = need.charge(CardKind(profile=need.filter.profile))
    elif need:
        record.milliCards = need.cards * min(need.milli, MILLI)
    return record


def close_attempt(task: Task, now_ns: int) -> Attempt:
    """Call it while the task still has its request and its nodes. The caller sets the state."""
    record = describe_attempt(task, now_ns, Attempt())
    set_ns(record.ended, now_ns)
    for placement in task.placements:
        record.placements.add(node=placement.node, gpus=placement.cards, gpuSlices=placement.uuids)
    if task.report:
        summed = Finish.FromString(task.report)
        record.MergeFrom(
            Attempt(**{f.name: v for f, v in summed.ListFields() if f.name != "result"})
        )
    return record
