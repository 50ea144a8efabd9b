"""A task's state, as a `ServerReply`."""

from collections.abc import Sequence
from typing import Final

from rackfit_placer.core.model.cards import CardNeed
from rackfit_placer.core.model.placement import Placement, decision_json
from rackfit_placer.core.model.why import NEVER_SATISFIED, Why
from rackfit_placer.core.tasks.task import Task
from rackfit_proto import keys
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.arrays import index_in
from rackfit_proto.bounds import MAX_TASK_NAME_BYTES
from rackfit_proto.errors import quoted
from rackfit_proto.scheduler_pb2 import ServerReply, State
from rackfit_proto.states import STATE_NAMES
from rackfit_proto.units import set_ns

_HAVE_OWN_SENTENCES: Final = (wire.REJECTED, wire.TIMEOUT, wire.FAILED)
_ENDINGS: Final = {
    wire.FAILED: "The executor reported that the task failed.",
    wire.CANCELLED: "The task was cancelled.",
    wire.TIMEOUT: "The task reached its time limit, or its QoS spent a budget.",
    wire.PREEMPTED: "The task was evicted for one of a QoS that may preempt it.",
}


def reply_for(task: Task, why: Why | None = None) -> ServerReply:
    """`why` is for a task that waits."""
    own = task.rejection if task.state in _HAVE_OWN_SENTENCES else ""
    if task.controlled_by and task.state == wire.CANCELLED:
        own = f"The task was cancelled by {quoted(task.controlled_by)}."
    elif task.reason == NEVER_SATISFIED:
        own = "The task was cancelled, since a task that it waited for ended otherwise."
    elif task.array and task.state not in (wire.FINISHED, wire.CANCELLED):
        own = f"Its elements are: {', '.join(f'{n} {state}' for state, n in _counts(task))}."
    reason, error = why or (task.reason, own or _ENDINGS.get(task.state, ""))
    reply = ServerReply()
    reply.task, reply.state = task.name, task.state
    reply.attempt, reply.revision = task.attempt, task.revision
    if reason or error:
        reply.reason, reply.error = reason, error
    set_ns(reply.time, task.changed_ns)
    if task.placements:
        show_placements(reply, task.placements, task.request.shape.cards, task.placed_ns)
        task.fill(reply.request)
        if task.endpoint:
            reply.endpoint.MergeFromString(task.endpoint)
    if task.parent:
        reply.element.array, reply.element.index = task.parent.name, index_in(task.name)
    elif task.array:
        reply.counts.update(dict(_counts(task)))
    if task.deadline_ns:
        set_ns(reply.deadline, task.deadline_ns)
    if task.record:
        record = reply.record
        record.MergeFromString(task.record)
        record.state, record.message = task.state, error
        if task.array:
            record.counts.update(reply.counts)
    return reply


def _counts(task: Task) -> list[tuple[str, int]]:
    assert task.array
    return [(STATE_NAMES[state], n) for state, n in sorted(task.array.counts.items()) if n]


def reply_without_task(name: str, state: State.ValueType, now_ns: int, why: Why) -> ServerReply:
    """For what changes no task. The name is cut, so that no reply outgrows a record."""
    name = name.encode()[: MAX_TASK_NAME_BYTES + 4].decode(errors="ignore")
    reply = ServerReply(task=name, state=state, reason=why.reason, error=why.sentence)
    set_ns(reply.time, now_ns)
    return reply


def show_placements(
    reply: ServerReply, placements: Sequence[Placement], need: CardNeed | None, placed_ns: int
) -> None:
    reply.name = placements[0].node
    for placement in placements:
        shown = reply.placements.add(node=placement.node, gpus=placement.cards)
        if placement.cards:
            annotations = shown.annotations
            annotations[keys.GPU_INDEX] = ",".join(map(str, placement.cards))
            annotations[keys.PREDICATE_TIME] = str(placed_ns)
        if placement.slices:
            shown.gpuSlices.extend(placement.uuids)
        if placement.zones is not None:
            shown.annotations[keys.TOPOLOGY_DECISION] = decision_json(placement.zones, need)
