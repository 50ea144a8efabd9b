"""The QoS service's shell: it publishes the catalogue and the accounts, and keeps the ledger."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Final

from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.deciding.senders import Verifying, name_sender
from rackfit_bus.deciding.service import Gauge, Reading, Service
from rackfit_bus.records import BY, Headers, Record, check_format, format_headers
from rackfit_bus.topics import QosTopics
from rackfit_proto import Attempt, Event, QosResult
from rackfit_proto.accounts import account_key
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.history import HISTORY_FORMAT, history_key
from rackfit_proto.qos import NORMAL
from rackfit_proto.usage import USAGE_FORMAT, usage_key
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core import catalogue, ledger
from rackfit_qos.core.accounts import ACCOUNT_EVENTS, Organisation, published_value
from rackfit_qos.core.catalogue import Catalogue, Update

RECORDS: Final = Gauge("rackfit_qos_records", "In the catalogue.")
_LEDGER_HEADERS: Final = format_headers(USAGE_FORMAT)
_HISTORY_HEADERS: Final = format_headers(HISTORY_FORMAT)


class QosMachine:
    def __init__(
        self, topics: QosTopics, records: Mapping[str, bytes], verifier: Verifying | None = None
    ) -> None:
        self._topics, self._verifier = topics, verifier
        self._catalogue = Catalogue(records)
        self._organisation = Organisation(records)
        self._first_start = not records

    def check_can_lead(self) -> None:
        """Kafka's ACLs alone guard its changes, so it needs no key."""

    def activate(self, now_ns: int, outbox: Outbox) -> None:
        if self._first_start:
            self._first_start = False
            self._publish([(NORMAL, self._catalogue.records[NORMAL])], (), outbox)

    def note_unread(self, sent_ms: int) -> None:
        """It has no leases."""

    def handle(self, record: Record, now_ns: int, outbox: Outbox) -> None:
        if reports := self._topics.any_pools_reports.fullmatch(record.topic):
            pool, kind = reports.groups()
            (self._enter_usage if kind == "usage" else self._enter_attempt)(pool, record, outbox)
            return
        sender = {}
        try:
            name_sender(event := record.parse(Event), record, self._verifier)
            sender = {"by": event.by.user} if event.by.user else {}
            result = self._apply(event, outbox)
        except InvalidInputError as error:
            # Its sender may be waiting, and would not think to read the dead letters.
            outbox.dead_letter(record, str(error))
            result = QosResult(error=str(error), refusal=QosResult.INVALID)
        outbox.add(self._topics.results, record.key, result.SerializeToString(), record.echo())
        outbox.copy_answer(record, self._topics.results)
        outbox.log("change", record, names=list(result.names), error=result.error, **sender)

    def replay(self, record: Record) -> None:
        """It has no journal: its state is small enough to restore on taking over."""

    def next_deadline_ns(self) -> None:
        return None

    def tick(self, now_ns: int, outbox: Outbox) -> None:
        """It has no deadlines."""

    def end_batch(self, outbox: Outbox) -> Iterable[tuple[str, bytes | None]]:
        return [*self._catalogue.take_changes(), *self._organisation.take_changes()]

    def readings(self) -> Iterable[Reading]:
        return [Reading(RECORDS, {}, len(self._catalogue.records))]

    def _enter_usage(self, pool: str, record: Record, outbox: Outbox) -> None:
        check_format(record, USAGE_FORMAT)
        entry = ledger.entry_for(pool, record.parse(Usage))
        value = entry.SerializeToString()
        outbox.add(self._topics.ledger, usage_key(entry), value, _LEDGER_HEADERS)

    def _enter_attempt(self, pool: str, record: Record, outbox: Outbox) -> None:
        check_format(record, HISTORY_FORMAT)
        if (attempt := record.parse(Attempt)).pool != pool or not attempt.HasField("ended"):
            raise InvalidInputError("An Attempt must have ended, in the pool whose topic it is on.")
        outbox.add(self._topics.history, history_key(attempt), record.value, _HISTORY_HEADERS)

    def _apply(self, event: Event, outbox: Outbox) -> QosResult:
        # Placers copy it into their journals, where `rackfit audit` finds it.
        sender = [(BY, event.by.SerializeToString())] if event.by.user else []
        if event.WhichOneof("kind") in ACCOUNT_EVENTS:
            result, update = self._organisation.apply(event)
            if update is not None:
                outbox.add(
                    self._topics.accounts, account_key(update), published_value(update), sender
                )
        else:
            result, updates = self._catalogue.apply(event)
            self._publish(updates, sender, outbox)
        return result

    def _publish(self, updates: Iterable[Update], headers: Headers, outbox: Outbox) -> None:
        for name, record in updates:
            value = None if record is None else record.SerializeToString()
            outbox.add(self._topics.catalogue, name.encode(), value, headers)


def qos_service(
    topics: QosTopics, verifier: Verifying | None = None, history_s: float | None = None
) -> Service:
    """With no `history_s`, the history is kept for as long as its topic says."""
    history = topics.history
    if history_s is not None:
        history = dataclasses.replace(
            history, chosen={"retention.ms": str(round(history_s * 1000))}
        )
    return Service(
        transactional_id=topics.service_id,
        # Placers wait for an open transaction on the catalogue, so a dead one must not last long.
        transaction_timeout_s=10,
        requests=topics.changes,
        feeds=[],
        outputs=[topics.results, topics.catalogue, topics.accounts, topics.ledger, history],
        dead_letters=topics.dead_letters,
        state=topics.state,
        state_format=catalogue.FORMAT,
        restore=lambda records: QosMachine(topics, records, verifier),
        followed=topics.any_pools_reports,
    )
