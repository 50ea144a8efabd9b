"""All that is known of one task: what it asked for, what it is tied to, and each attempt."""

import time
from collections.abc import Iterable
from typing import Any, Final

from rackfit.live.attempts import attempt_in
from rackfit.views.reply_text import placements_text, where
from rackfit.views.task_json import moment_text, task_json
from rackfit.views.tasks import asks_text
from rackfit_placer.core.view import View
from rackfit_proto import Attempt, ServerReply, State
from rackfit_proto.scheduler_pb2 import Dependency

_SHOWN_DEPENDANTS: Final = 100


def reply_json(reply: ServerReply) -> dict[str, Any]:
    """`task_json`, and where the task stands."""
    attempt = attempt_in(reply)
    return task_json(attempt, time.time_ns(), reply.endpoint) | {
        "position": reply.queuePosition or None,
        "where": where(reply) or placements_text(attempt.placements),
        "elements": dict(reply.counts),
    }


def brief(pool: View, name: str, *, outlook: bool = False) -> dict[str, Any]:
    """Of a task that the pool remembers. Its place in the queue needs the `outlook`."""
    reply = pool.status(name, outlook=outlook)
    told: dict[str, Any] = {}
    if pool.task(name):
        reply.record.CopyFrom(pool.attempt_so_far(name))
        told["asks"] = asks_text(pool.request_of(name).shape)
    if reply.HasField("expectedStart"):
        told["expected_start"] = moment_text(reply.expectedStart)
    return reply_json(reply) | told | {"user": pool.user_of(name)}


def story(pool: View, name: str) -> dict[str, Any] | None:
    """None if the pool does not know it. Its script and variables stay out: they may be secret."""
    if not pool.attempt_of(name):
        return None
    sent = pool.relations.sent(name)
    after = [
        {
            "task": task,
            "on": Dependency.On.Name(on).lower(),
            "met": met,
            "state": State.Name(pool.reply(task).state if pool.attempt_of(task) else State.UNKNOWN),
        }
        for task, on, met in pool.relations.prerequisites(name)
    ]
    return brief(pool, name, outlook=True) | {
        "command": list(sent.command),
        "image": sent.image,
        "time_limit_seconds": sent.timeLimitSeconds or None,
        "after": after,
        "dependants": pool.relations.dependants(name)[:_SHOWN_DEPENDANTS],
    }


def earlier_attempts(newest_first: Iterable[Attempt], present: int) -> list[dict[str, Any]]:
    """Oldest first. Where the numbers stop falling, an earlier task of the same name begins."""
    found: list[Attempt] = []
    for attempt in newest_first:
        if attempt.number < (found[-1].number if found else present):
            found.append(attempt)
        elif found:
            break
        if present == 1 or (found and found[-1].number == 1):
            break
    return [task_json(attempt, 0) for attempt in reversed(found)]
