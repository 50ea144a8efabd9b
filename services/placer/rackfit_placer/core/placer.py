"""The placer's core: events in, replies out. It has no clock, no I/O and no randomness."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Final, NamedTuple

from rackfit_placer.core import (
    adoption,
    lifecycle,
    membership,
    operations,
    reservation,
    scheduling,
    settings,
    storage,
    submission,
)
from rackfit_placer.core.inventory import describe
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.reasons import Why, why_waiting
from rackfit_placer.core.replies import reply_for, reply_without_task
from rackfit_placer.core.rules import Rules
from rackfit_placer.core.validation import MAX_NODE_NAME_BYTES, check_name
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.events_pb2 import Event, Finish, NodeControl, TaskRef
from rackfit_proto.qos import NORMAL
from rackfit_proto.scheduler_pb2 import QUEUED, UNKNOWN, ServerReply
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.units import set_ns, to_ns
from rackfit_proto.usage_pb2 import Usage

TASK_EVENTS: Final = ("submit", "started", "finish", "cancel", "status", "adopt", "hold", "release")
_UNKNOWN: Final = Why("", "There is no such task, or it ended long enough ago to be forgotten.")


class Decision(NamedTuple):
    replies: list[ServerReply]
    answer: ServerReply | None  # The one of `replies` that answers the event itself.


class Placer:
    def __init__(self, records: Mapping[str, bytes] = {}) -> None:
        """`records` is the latest of each key that `take_changes` gave."""
        self.pool = Pool()
        storage.restore(self.pool, records)
        scheduling.settle(self.pool)

    def apply(self, event: Event) -> Decision:
        """Raises `InvalidInputError`, having changed nothing, for an event that is refused."""
        pool, kind = self.pool, event.WhichOneof("kind")
        now_ns = max(pool.now_ns, to_ns(event.time))
        operation = None if kind in TASK_EVENTS else self._checked(kind, event)
        if kind == "activated":
            operations.activate(pool, now_ns)
        scheduling.advance(pool, now_ns)
        answer = None
        if operation:
            operation()
            scheduling.settle(pool)
        else:
            answer = self._answer(kind, event)
        replies, pool.replies = pool.replies, []
        return Decision(replies, answer)

    def next_deadline_ns(self) -> int | None:
        return self.pool.deadlines.next_ns()

    def take_changes(self) -> Iterator[tuple[str, bytes | None]]:
        return storage.take_changes(self.pool)

    def take_usage(self) -> list[Usage]:
        return self.pool.daily_use.take_reports(self.pool.now_ns)

    def _checked(self, kind: str | None, event: Event) -> Callable[[], None]:
        pool = self.pool
        match kind:
            case "node":
                record = event.node.SerializeToString(deterministic=True)
                membership.check_room_for(pool, event.node.name, len(record))
                return partial(membership.report, pool, describe(event.node), record)
            case "removeNode":
                return partial(membership.remove, pool, event.removeNode.name)
            case "nodeControl":
                name, mode = event.nodeControl.name, event.nodeControl.mode
                check_name("nodeControl.name", name, MAX_NODE_NAME_BYTES)
                if mode not in NodeControl.Mode.values():
                    raise InvalidInputError(f"nodeControl.mode is {mode}, which is no mode.")
                membership.check_room_for(pool, name)
                return partial(membership.control, pool, name, mode)
            case "qosPublished":
                rules = Rules(Slurmdb_qos_rec.FromString(event.qosPublished.SerializeToString()))
                return partial(operations.set_rules, pool, rules.name.lower(), rules)
            case "qosWithdrawn":
                if event.qosWithdrawn.lower() == NORMAL:
                    raise InvalidInputError(f"The QoS {NORMAL} cannot be withdrawn.")
                return partial(operations.withdraw_rules, pool, event.qosWithdrawn.lower())
            case "settings":
                chosen = settings.changed(pool.settings, event.settings)
                return partial(operations.use_settings, pool, chosen)
            case "activated":
                return pool.queue.judge_again
            case "tick":
                return lambda: None
        raise InvalidInputError(f"The placer does not take an event of the kind {kind}.")

    def _answer(self, kind: str | None, event: Event) -> ServerReply:
        """The task's state after all that the event set off."""
        pool = self.pool
        earlier = len(pool.replies)
        answer = None
        if kind == "submit":
            name, answer = event.submit.spec.task.name, submission.submit(pool, event.submit)
        elif kind == "adopt":
            name, answer = event.adopt.task.name, adoption.adopt(pool, event.adopt)
        else:
            name = self._report(kind, getattr(event, kind or ""))
        if answer:
            pool.replies.append(answer)
        scheduling.settle(pool)
        answer = answer or next((r for r in pool.replies[earlier:][::-1] if r.task == name), None)
        if answer is None:
            answer = self._status(name)
            pool.replies.append(answer)
        if kind == "status" and answer.state == QUEUED:
            self._add_outlook(answer)
        if kind == "submit":
            submission.speak_as_pipego(pool, event.submit, answer)
        return answer

    def _report(self, kind: str | None, report: TaskRef | Finish) -> str:
        task = self.pool.tasks.by_name.get(report.task)
        if task and report.attempt in (0, task.attempt):
            if isinstance(report, Finish):
                lifecycle.finish(self.pool, task, report)
            elif kind == "started":
                lifecycle.started(self.pool, task)
            elif kind == "cancel":
                lifecycle.cancel(self.pool, task)
            elif kind in ("hold", "release"):
                lifecycle.hold(self.pool, task, held=kind == "hold")
        return report.task

    def _status(self, name: str) -> ServerReply:
        task = self.pool.tasks.by_name.get(name)
        if task is None:
            return reply_without_task(name, UNKNOWN, self.pool.now_ns, _UNKNOWN)
        return reply_for(task, why_waiting(self.pool, task) if task.state == QUEUED else None)

    def _add_outlook(self, answer: ServerReply) -> None:
        pool, task = self.pool, self.pool.tasks.by_name[answer.task]
        answer.queuePosition = pool.queue.position_of(task)
        keep = task.keep
        if pool.head and pool.head.task is task:
            keep = reservation.of_head(pool, pool.head)
        if keep and keep.start_ns:
            set_ns(answer.expectedStart, keep.start_ns)
