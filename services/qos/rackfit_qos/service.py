"""The QoS service's shell: it answers changes, publishes the catalogue and keeps the ledger."""

from collections.abc import Iterable, Mapping
from typing import Final

from rackfit_bus import topics
from rackfit_bus.outbox import Outbox
from rackfit_bus.records import Record, check_format, format_headers
from rackfit_bus.service import Service
from rackfit_proto import Event, QosResult
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.qos import NORMAL
from rackfit_proto.usage import USAGE_FORMAT, usage_key
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core import catalogue, ledger
from rackfit_qos.core.catalogue import Catalogue, Update

_LEDGER_HEADERS: Final = format_headers(USAGE_FORMAT)


class QosMachine:
    def __init__(self, records: Mapping[str, bytes]) -> None:
        self._catalogue = Catalogue(records)
        self._first_start = not records

    def activate(self, now_ns: int, outbox: Outbox) -> None:
        if self._first_start:
            self._first_start = False
            _publish([(NORMAL, self._catalogue.records[NORMAL])], outbox)

    def handle(self, record: Record, now_ns: int, outbox: Outbox) -> None:
        if usage_topic := topics.ANY_POOLS_USAGE.fullmatch(record.topic):
            usage = record.parse(Usage)
            entry = ledger.entry_for(usage_topic[1], usage)
            check_format(record, USAGE_FORMAT)
            outbox.add(topics.LEDGER, usage_key(entry), entry.SerializeToString(), _LEDGER_HEADERS)
            return
        try:
            result, updates = self._catalogue.apply(record.parse(Event))
        except InvalidInputError as error:
            # Its sender may be waiting, and would not think to read the dead letters.
            outbox.dead_letter(record, str(error))
            result, updates = QosResult(error=str(error), refusal=QosResult.INVALID), []
        _publish(updates, outbox)
        outbox.add(topics.QOS_RESULTS, record.key, result.SerializeToString(), record.echo())
        outbox.log("change", record, names=list(result.names), error=result.error)

    def next_deadline_ns(self) -> None:
        return None

    def tick(self, now_ns: int, outbox: Outbox) -> None:
        """It has no deadlines."""

    def end_batch(self, outbox: Outbox) -> Iterable[tuple[str, bytes | None]]:
        return self._catalogue.take_changes()


def _publish(updates: Iterable[Update], outbox: Outbox) -> None:
    for name, record in updates:
        value = None if record is None else record.SerializeToString()
        outbox.add(topics.QOS_CATALOGUE, name.encode(), value)


QOS_SERVICE: Final = Service(
    transactional_id="rackfit.qos",
    # Placers wait for an open transaction on the catalogue, so a dead one must not last long.
    transaction_timeout_s=10,
    requests=topics.QOS_CHANGES,
    feeds=[],
    outputs=[topics.QOS_RESULTS, topics.QOS_CATALOGUE, topics.LEDGER],
    dead_letters=topics.QOS_DEAD_LETTERS,
    state=topics.QOS_STATE,
    state_format=catalogue.FORMAT,
    restore=QosMachine,
    followed=topics.ANY_POOLS_USAGE,
)
