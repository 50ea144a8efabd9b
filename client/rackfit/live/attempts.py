"""A task's attempts, from its replies and from the history."""

import copy
from collections.abc import Sequence

from rackfit_bus.kafka.clients import Cluster
from rackfit_proto import Attempt, ServerReply, State
from rackfit_proto.states import ENDED
from rackfit_qos.history import latest_attempts


def attempt_in(reply: ServerReply, earlier: Attempt | None = None) -> Attempt:
    """The task's present attempt, with its placements.

    Only a `status` and an end bring a record. For other replies, the rest comes from `earlier`.
    """
    is_present = reply.HasField("record") and reply.record.number == reply.attempt
    attempt = copy.copy(reply.record if is_present or not earlier else earlier)
    if attempt.number != reply.attempt:
        kept = ("user", "account", "qos", "members", "milliCPU", "memory", "milliCards", "array")
        attempt = Attempt(**{name: getattr(attempt, name) for name in kept})
        if reply.state == State.QUEUED:
            attempt.queued.CopyFrom(reply.time)
    attempt.task, attempt.number, attempt.state = reply.task, reply.attempt, reply.state
    attempt.reason, attempt.message = reply.reason or attempt.reason * is_present, reply.error
    if reply.placements:
        attempt.ClearField("placements")
        attempt.placements.extend(reply.placements)
        if not attempt.HasField("placed"):
            attempt.placed.CopyFrom(reply.time)
    return attempt


async def with_forgotten(
    cluster: Cluster, pool: str, replies: Sequence[ServerReply]
) -> list[ServerReply]:
    """Each UNKNOWN gives way to the task's last reply, as far as the history has it."""
    unknown = {reply.task for reply in replies if reply.state == State.UNKNOWN}
    found = await latest_attempts(cluster, pool, unknown) if unknown else {}
    return [
        as_reply(last) if (last := found.get(reply.task)) and last.state in ENDED else reply
        for reply in replies
    ]


def as_reply(last: Attempt) -> ServerReply:
    return ServerReply(
        task=last.task,
        state=last.state,
        reason=last.reason,
        error=last.message,
        attempt=last.number,
        time=last.ended,
        counts=last.counts,
        record=last,
    )
