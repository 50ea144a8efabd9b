"""The only way to change a pool: events in, replies out."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from rackfit_placer.core.handlers import inline
from rackfit_placer.core.handlers.pool_events import POOL_HANDLERS
from rackfit_placer.core.handlers.task_events import TASK_HANDLERS, answer_task_event
from rackfit_placer.core.pool.pool import EDITION, Pool
from rackfit_placer.core.pool.settings import as_meant, settings_with
from rackfit_placer.core.scheduling.passes import advance, run_pass
from rackfit_placer.core.storage.records import STATE_FORMAT, Entry, restore, take_changed_records
from rackfit_placer.core.tasks.outbox import Notice
from rackfit_placer.core.tasks.transitions import Cause
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.events_pb2 import Event, Settings
from rackfit_proto.scheduler_pb2 import ServerReply, ServerRequest
from rackfit_proto.units import to_ns
from rackfit_proto.usage_pb2 import Usage

__all__ = [
    "EDITION",
    "STATE_FORMAT",
    "TASK_EVENTS",
    "Cause",
    "Decision",
    "Placer",
    "answer_inline",
    "as_meant",
    "settings_with",
]

TASK_EVENTS: Final = tuple(TASK_HANDLERS)


class Decision(NamedTuple):
    notices: list[Notice]
    answer: ServerReply | None  # The one of the replies that answers the event itself.
    arrived: bool = False  # The event made a new task, even if that was rejected at once.

    @property
    def replies(self) -> list[ServerReply]:
        return [notice.reply for notice in self.notices]


def answer_inline(settings: Settings, sent: ServerRequest, now_ns: int) -> ServerReply | None:
    """A request that brings its own nodes and names no QoS needs no pool. None for any other.

    That includes one that asks for closeness, since only the pool knows its levels.
    """
    if not inline.books_nothing(sent) or sent.spec.task.HasField("topology"):
        return None
    return inline.answer(settings, sent, now_ns)


class Placer:
    def __init__(self, records: Mapping[str, bytes] = {}) -> None:
        """`records` is the latest value of each key that `take_changes` gave."""
        self.pool = Pool()  # For the core alone. Everyone else looks through a `View`.
        restore(self.pool, records)
        run_pass(self.pool)

    @property
    def now_ns(self) -> int:
        return self.pool.clock.now_ns

    def apply(self, event: Event) -> Decision:
        """Raises `InvalidInputError`, having changed nothing, for an event that is refused."""
        pool, kind = self.pool, event.WhichOneof("kind")
        now_ns, arrivals = max(pool.clock.now_ns, to_ns(event.time)), pool.tasks.arrivals
        pool.clock.backlog_s = event.backlogSeconds
        if kind in TASK_HANDLERS:
            advance(pool, now_ns)
            answer = answer_task_event(pool, kind, event)
            is_new = pool.tasks.arrivals != arrivals and kind != "requeue"
            return Decision(pool.outbox.take(), answer, is_new)
        if kind not in POOL_HANDLERS:
            raise InvalidInputError(f"The placer does not take an event of the kind {kind}.")
        action = POOL_HANDLERS[kind](pool, event)
        advance(pool, now_ns)
        action()
        run_pass(pool)
        return Decision(pool.outbox.take(), None)

    def next_deadline_ns(self) -> int | None:
        return self.pool.clock.next_ns()

    def take_changes(self) -> list[Entry]:
        return take_changed_records(self.pool)

    def take_usage(self) -> list[Usage]:
        return self.pool.quota.daily_use.take_reports(self.now_ns)
