"""The one JSON shape of a task, which `queue`, `status` and `history` share."""

from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from rackfit.live.history import END_NAMES
from rackfit.views.reply_text import address_text
from rackfit_proto import Attempt
from rackfit_proto.scheduler_pb2 import Endpoint
from rackfit_proto.states import STATE_NAMES
from rackfit_proto.units import MILLI, SECOND_NS, to_ns


def task_json(attempt: Attempt, now_ns: int, endpoint: Endpoint | None = None) -> dict[str, Any]:
    """Every key is always there. Amounts are for each member, and what is not known is null."""
    has, told = attempt.HasField, attempt.exit
    waited_until_ns = to_ns(attempt.placed) or to_ns(attempt.ended) or now_ns
    return {
        "task": attempt.task,
        "array": attempt.array,
        "attempt": attempt.number,
        "user": attempt.user,
        "account": attempt.account,
        "qos": attempt.qos,
        "state": (END_NAMES if has("ended") else STATE_NAMES)[attempt.state],
        "reason": attempt.reason,
        "message": attempt.message,
        "members": attempt.members,
        "cpus": _number(attempt.milliCPU, MILLI),
        "memory_bytes": attempt.memory,
        "cards": _number(attempt.milliCards, MILLI),
        "nodes": [place.node for place in attempt.placements],
        "card_indexes": [list(place.gpus) for place in attempt.placements],
        "address": address_text(endpoint) or None,
        "queued_at": moment_text(attempt.queued) if has("queued") else None,
        "placed_at": moment_text(attempt.placed) if has("placed") else None,
        "ended_at": moment_text(attempt.ended) if has("ended") else None,
        "wait_seconds": _number(max(waited_until_ns - to_ns(attempt.queued), 0), SECOND_NS)
        if has("queued") and not attempt.counts
        else None,
        "run_seconds": _number(attempt.runMilliseconds, MILLI) if has("placed") else None,
        "exit_code": told.code if told.HasField("code") else None,
        "signal": told.signal or None,
        "exit_member": told.member if has("exit") else None,
        "exit_node": told.node or None,
        "peak_memory_bytes": attempt.peakMemory if has("peakMemory") else None,
        "cpu_seconds": _number(attempt.cpuMilliseconds, MILLI) if has("cpuMilliseconds") else None,
    }


def _number(amount: int, unit: int) -> float:
    return round(amount / unit, 3) if amount % unit else amount // unit


def moment_text(time: Timestamp) -> str:
    return f"{time.ToDatetime().isoformat(timespec='milliseconds')}Z"
