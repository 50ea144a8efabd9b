"""The placer's shell: records become events, and replies become records."""

from collections.abc import Iterable, Mapping
from typing import Final

from google.protobuf.empty_pb2 import Empty

from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.deciding.senders import Verifying
from rackfit_bus.deciding.service import Reading, Service
from rackfit_bus.records import (
    BY,
    IDENTITY,
    TOKEN_FAULT,
    Headers,
    Record,
    check_format,
    format_headers,
)
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.placer import EDITION, STATE_FORMAT, Placer, settings_with
from rackfit_placer.core.view import View
from rackfit_placer.inputs import event_for
from rackfit_placer.journal import JOURNAL_FORMAT, SNAPSHOT_KEY, Journal
from rackfit_placer.pool_time import PoolTime
from rackfit_placer.readings import readings
from rackfit_proto import (
    Attempt,
    Event,
    Settings,
)
from rackfit_proto.errors import RackfitError
from rackfit_proto.history import HISTORY_FORMAT, history_key
from rackfit_proto.states import STATE_NAMES
from rackfit_proto.units import INT64_MAX, set_ns
from rackfit_proto.usage import USAGE_FORMAT, usage_key

_SNAPSHOT_PAUSE_NS: Final = 50_000_000
_USAGE_HEADERS: Final = format_headers(USAGE_FORMAT)
_HISTORY_HEADERS: Final = format_headers(HISTORY_FORMAT)
_IDENTITY_ON: Final = (IDENTITY, b"on")


def placer_service(
    pool: PoolTopics, chosen: Settings, verifier: Verifying | None = None
) -> Service:
    return Service(
        transactional_id=pool.service_id,
        # Only what it wrote itself waits for it, and its successor's fence ends it at once.
        transaction_timeout_s=600,
        requests=pool.requests,
        feeds=[pool.qos.catalogue, pool.qos.accounts, pool.controls, pool.nodes, pool.reservations],
        outputs=[pool.replies, pool.journal, pool.usage, pool.attempts],
        hosted=[pool.output_requests, pool.output],
        journal=pool.journal,
        dead_letters=pool.dead_letters,
        state=pool.state,
        state_format=STATE_FORMAT,
        restore=lambda records: PlacerMachine(pool, chosen, records, verifier),
    )


class PlacerMachine:
    def __init__(
        self,
        pool: PoolTopics,
        chosen: Settings,
        records: Mapping[str, bytes],
        verifier: Verifying | None = None,
    ) -> None:
        self._topics = pool
        self._chosen, self._verifier = chosen, verifier
        self.placer = Placer(records)
        self._journal = Journal(pool.journal, self.placer, records)
        self._time = PoolTime()
        self._now_ns = self._unread_ms = 0

    def next_deadline_ns(self) -> int | None:
        """A snapshot is written a little at a time, and must go on in an idle pool too."""
        deadline_ns = self._pools_deadline_ns()
        if self._journal.snapshot:
            return min(self._now_ns + _SNAPSHOT_PAUSE_NS, deadline_ns or INT64_MAX)
        return deadline_ns

    def _pools_deadline_ns(self) -> int | None:
        deadline_ns = self.placer.next_deadline_ns()
        return None if deadline_ns is None else self._time.on_clock(deadline_ns)

    def note_unread(self, sent_ms: int) -> None:
        self._unread_ms = sent_ms

    def check_can_lead(self) -> None:
        """A flag that was forgotten must not open the pool to everyone."""
        if View(self.placer).settings.identity and not self._chosen.HasField("identity"):
            raise RackfitError(
                f"The pool {self._topics.pool} has identity on. Give --identity-key or "
                "--identity-issuer (to `rackfit up`, --identity), or else --no-identity."
            )

    def activate(self, now_ns: int, outbox: Outbox) -> None:
        self._apply(Event(activated=Empty(), edition=EDITION), None, now_ns, outbox)
        # In full, so that a journal replays alike in a release with other defaults.
        self._apply(Event(settings=settings_with(self._chosen)), None, now_ns, outbox)

    def handle(self, record: Record, now_ns: int, outbox: Outbox) -> None:
        if event := event_for(record, self._topics, self._verifier):
            self._apply(event, record, now_ns, outbox)

    def replay(self, record: Record) -> None:
        check_format(record, JOURNAL_FORMAT)
        if record.key != SNAPSHOT_KEY:
            self.placer.apply(record.parse(Event))
            self._journal.count += 1

    def tick(self, now_ns: int, outbox: Outbox) -> None:
        self._now_ns = now_ns
        if (deadline_ns := self._pools_deadline_ns()) is not None and deadline_ns <= now_ns:
            self._apply(Event(tick=Empty()), None, now_ns, outbox)

    def end_batch(self, outbox: Outbox) -> Iterable[tuple[str, bytes | None]]:
        for usage in self.placer.take_usage():
            value = usage.SerializeToString()
            outbox.add(self._topics.usage, usage_key(usage), value, _USAGE_HEADERS)
        return self._journal.end_batch(self.placer.take_changes(), outbox)

    def readings(self) -> Iterable[Reading]:
        return readings(View(self.placer))

    def _apply(self, event: Event, cause: Record | None, now_ns: int, outbox: Outbox) -> None:
        set_ns(event.time, self._time.at(now_ns, self.placer.now_ns))
        waited_ms = now_ns // 1_000_000 - self._unread_ms if self._unread_ms > 0 else 0
        event.backlogSeconds = max(waited_ms // 1000, 0)
        notices, answer, _ = self.placer.apply(event)
        self._journal.add(event, outbox)
        for reply, change in notices:
            asked_by, name = cause if reply is answer else None, reply.task
            headers = asked_by.echo() if asked_by else ()
            if asked_by and not name and self._verifier:
                headers = [*headers, *_who_asks(event)]
            if self._verifier and reply.placements:
                headers = [*headers, _IDENTITY_ON]
            if change and reply.HasField("record") and reply.record.HasField("ended"):
                self._add_to_history(reply.record, outbox)
            if self._topics.replies.name not in outbox.records:
                headers = [*headers, *self._journal.number_header()]
            outbox.add(self._topics.replies, name.encode(), reply.SerializeToString(), headers)
            if asked_by and asked_by.headers:
                outbox.copy_answer(asked_by, self._topics.replies)
            outbox.log(
                "reply",
                asked_by,
                task=name,
                state=STATE_NAMES[reply.state],
                node=reply.name,
                reason=reply.reason,
                **({"by": event.by.user} if asked_by and self._verifier else {}),
            )

    def _add_to_history(self, record: Attempt, outbox: Outbox) -> None:
        entry = Attempt(pool=self._topics.pool)
        entry.MergeFrom(record)
        value = entry.SerializeToString()
        outbox.add(self._topics.attempts, history_key(entry), value, _HISTORY_HEADERS)


def _who_asks(event: Event) -> Headers:
    """A `status` of no task is how `rackfit whoami` learns what the pool makes of a token."""
    return [(BY, event.by.SerializeToString()), (TOKEN_FAULT, event.tokenFault.encode())]
