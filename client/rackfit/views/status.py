"""What `rackfit status` shows of a task."""

import json
import time
from collections.abc import Sequence

from google.protobuf.json_format import MessageToDict

from rackfit.live.attempts import attempt_in
from rackfit.plumbing.terminal import print_table
from rackfit.views.attempts import length_cell, moment_cell
from rackfit.views.reply_text import placements_text, state_text, where, why
from rackfit.views.task_json import task_json
from rackfit_proto import Attempt, ServerReply

_ALWAYS = "Task", "State", "Where", "Why"
_IF_KNOWN = "Place", "Expected start", "Address", "Placed (UTC)", "Wait", "Run"


def status_json(reply: ServerReply, attempt: Attempt) -> str:
    """The reply's own fields stand beside the shape that all commands share."""
    fields = MessageToDict(reply, preserving_proto_field_name=True)
    fields.pop("record", None)
    shared = task_json(attempt, time.time_ns(), reply.endpoint)
    return json.dumps(fields | shared, sort_keys=True)


def print_statuses(replies: Sequence[ServerReply]) -> None:
    rows = []
    for reply in replies:
        shared = task_json(attempt := attempt_in(reply), time.time_ns(), reply.endpoint)
        times = ("", "", "")
        if shared["placed_at"]:
            waited, ran = (length_cell(shared[key]) for key in ("wait_seconds", "run_seconds"))
            times = moment_cell(shared["placed_at"]), waited, ran
        place = where(reply) or placements_text(attempt.placements)
        more = *_outlook(reply), shared["address"] or "", *times
        rows.append((reply.task, state_text(reply.state), place, why(reply), *more))
    headings = *_ALWAYS, *_IF_KNOWN
    waits = any(reply.queuePosition for reply in replies)
    shown = [
        index
        for index, heading in enumerate(headings)
        if heading in (*_ALWAYS, *_IF_KNOWN[:2] * waits) or any(row[index] for row in rows)
    ]
    print_table([headings[n] for n in shown], ([row[n] for n in shown] for row in rows))


def _outlook(reply: ServerReply) -> tuple[str, str]:
    start = reply.expectedStart.ToDatetime().isoformat(" ", "seconds") + " UTC"
    return str(reply.queuePosition or ""), start if reply.HasField("expectedStart") else ""
