"""The events about one task. None is refused: each is answered, if only with the task's state."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

from rackfit_placer.core.handlers.adoption import adopt
from rackfit_placer.core.handlers.amending import requeue, update
from rackfit_placer.core.handlers.permissions import denial, is_admin_of, task_meant
from rackfit_placer.core.handlers.submission import speak_as_pipego, submit
from rackfit_placer.core.pool import arrays, lifecycle
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.scheduling.diagnosis import add_outlook, status_of
from rackfit_placer.core.scheduling.passes import run_pass
from rackfit_placer.core.tasks.outbox import Notice
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.bounds import OUTPUT_KEY_BYTES
from rackfit_proto.events_pb2 import Event, Finish, Principal, ReadOutput, TaskRef, Update
from rackfit_proto.scheduler_pb2 import STOPPING, ServerReply


class Refused(NamedTuple):
    task: str
    sentence: str


# It gets the value of the event's field, and the sender, who is nobody while identity is off.
# It gives the name of the task whose state is the answer, or an answer that is about no task.
TaskHandler = Callable[[Pool, Any, Principal], str | Refused | ServerReply]
_NOBODY: Final = Principal()


def about_a_known_task(act: Callable[[Pool, Task, Any, Principal], str | None]) -> TaskHandler:
    """A report about an unknown task, or about an earlier attempt, changes nothing.

    `act` may give a sentence that says why it has not either.
    """

    def handle(pool: Pool, report: TaskRef | Finish | Update, by: Principal) -> str | Refused:
        task = pool.tasks.by_name.get(report.task)
        if task and report.attempt in (0, task.attempt) and (why := act(pool, task, report, by)):
            return Refused(report.task, why)
        return report.task

    return handle


def _other(task: Task, by: Principal) -> str:
    return "" if by.user == task.owner[0] else by.user


def _cancel(pool: Pool, task: Task, _: TaskRef, by: Principal) -> None:
    by_other = _other(task, by)
    for each in arrays.to_cancel(pool, task, by_other):
        lifecycle.cancel(pool, each, by_other=by_other)


def _hold(pool: Pool, task: Task, _: TaskRef, by: Principal) -> None:
    by_other, by_admin = _other(task, by), is_admin_of(pool, by, task)
    for each in reversed(arrays.members(pool, task)):
        lifecycle.hold(pool, each, by_other=by_other, by_admin=by_admin)


def _release(pool: Pool, task: Task, *_: object) -> None:
    for each in arrays.members(pool, task):
        lifecycle.release(pool, each)


def _requeue(pool: Pool, task: Task, asked: TaskRef, _: Principal) -> str | None:
    if asked.onlyOnNodes and (task.ending or not task.placements or task.state == STOPPING):
        return None
    return requeue(pool, task)


# By the name of the event's field.
TASK_HANDLERS: Final[dict[str, TaskHandler]] = {
    "submit": submit,
    "started": about_a_known_task(
        lambda pool, task, report, _: lifecycle.started(pool, task, report)
    ),
    "finish": about_a_known_task(
        lambda pool, task, report, _: lifecycle.finish(pool, task, report)
    ),
    "cancel": about_a_known_task(_cancel),
    "status": about_a_known_task(lambda *_: None),
    "adopt": lambda pool, adoption, _: adopt(pool, adoption),
    "hold": about_a_known_task(_hold),
    "release": about_a_known_task(_release),
    "requeue": about_a_known_task(_requeue),
    "update": about_a_known_task(lambda pool, task, change, _: update(pool, task, change)),
    "readOutput": lambda pool, asked, _: asked.task,
}


def _grant(pool: Pool, asked: ReadOutput, answer: ServerReply) -> None:
    """Executors read it in the replies, which only the placer writes, and so need no token."""
    if len(asked.key) != OUTPUT_KEY_BYTES:
        answer.refusal = f"key must be an X25519 public key, of {OUTPUT_KEY_BYTES} bytes."
    elif task := task_meant(pool, asked):
        answer.grant.user, answer.grant.account = task.owner
        answer.grant.key = asked.key


def answer_task_event(pool: Pool, kind: str, event: Event) -> ServerReply:
    """The answer is the task's state after all that the event set off."""
    notices = pool.outbox.notices
    earlier = len(notices)
    by = event.by if pool.settings.identity else _NOBODY
    about = denial(pool, kind, event) or TASK_HANDLERS[kind](pool, getattr(event, kind), by)
    about, refusal = about if isinstance(about, Refused) else (about, "")
    if not isinstance(about, str):
        notices.append(Notice(about))
    run_pass(pool)
    if isinstance(about, str):
        answer = next((n.reply for n in notices[earlier:][::-1] if n.reply.task == about), None)
        # An array's elements may have moved since its own state did.
        if answer is None or (answer.counts and answer.counts != status_of(pool, about).counts):
            answer = status_of(pool, about)
            notices.append(Notice(answer))
    else:
        answer = about
    if refusal:
        answer.refusal = refusal
    elif kind == "status":
        add_outlook(pool, answer)
    elif kind == "readOutput" and isinstance(about, str):
        _grant(pool, event.readOutput, answer)
    elif kind == "submit":
        speak_as_pipego(pool, event.submit, answer)
    return answer
