"""The leader's logic, with no I/O: records in, one transaction out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.deciding.service import Machine, Service
from rackfit_bus.records import (
    CHECKPOINT_KEY,
    COMMIT,
    NewerFormatError,
    Record,
    check_input,
    format_headers,
)
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.state_pb2 import Checkpoint

# Past either, the rest of a batch waits for the next transaction.
MAX_BATCH_BYTES: Final = 16 << 20
MAX_BATCH_NS: Final = 500_000_000
UNHEARD_NS: Final = 5_000_000_000  # A longer gap between two batches counts as a restart.

Poisoned = dict[tuple[str, int], str]  # By topic and offset: why the core failed on a record.


class CoreFailedError(Exception):
    """The core raised part-way through a record, so its state cannot be trusted."""


def _first_sent_ms(records: Sequence[Record], topic: str) -> int:
    return next((each.timestamp_ms for each in records if each.topic == topic), 0)


class Decider:
    def __init__(
        self,
        service: Service,
        machine: Machine,
        last: Checkpoint,
        clock: Callable[[], int],
        poisoned: Poisoned,
        reply_topics: Mapping[str, int] = {},
    ) -> None:
        self.machine = machine
        self.term = last.term + 1
        self._service = service
        self._sequence = last.sequence
        self._clock = clock
        self._poisoned = poisoned
        self._reply_topics = reply_topics
        self._state_headers = format_headers(service.state_format)

    def decide(
        self,
        records: Sequence[Record],
        offsets: Mapping[str, int],
        *,
        unheard: bool,
        unread_ms: int = 0,
    ) -> tuple[Outbox, Sequence[Record]]:
        """Also gives the records that it left. `offsets` lie past all of `records`.

        `unheard` says that for a while nobody could reach the service, so no lease may run out.
        `unread_ms` is when the first request that waits behind `records` was sent, if one does.
        """
        machine, began_ns = self.machine, self._clock()
        outbox = Outbox(self._service.dead_letters, self._reply_topics)
        requests = self._service.requests.name
        machine.note_unread(_first_sent_ms(records, requests) or unread_ms)
        if unheard:
            machine.activate(began_ns, outbox)
        left: Sequence[Record] = ()
        for index, record in enumerate(records):
            now_ns = self._clock()
            if index and (outbox.size > MAX_BATCH_BYTES or now_ns - began_ns > MAX_BATCH_NS):
                left = records[index:]
                break
            if record.topic == requests:
                machine.note_unread(record.timestamp_ms)
            self._handle(record, now_ns, outbox)
        machine.note_unread(_first_sent_ms(left, requests) or unread_ms)
        deadline_ns, now_ns = machine.next_deadline_ns(), self._clock()
        # After a pause or a jump of the clock, the next batch must first renew the leases.
        if deadline_ns is not None and deadline_ns <= now_ns <= began_ns + UNHEARD_NS:
            machine.tick(now_ns, outbox)
        self._seal(outbox, {**offsets, **{each.topic: each.offset for each in reversed(left)}})
        return outbox, left

    def _handle(self, record: Record, now_ns: int, outbox: Outbox) -> None:
        if self._poisoned and (cause := self._poisoned.get((record.topic, record.offset))):
            outbox.dead_letter(record, cause)
            return
        try:
            check_input(record)
            self.machine.handle(record, now_ns, outbox)
        except InvalidInputError as error:
            outbox.dead_letter(record, str(error))
        except NewerFormatError:
            raise
        except Exception as error:
            # A fault of ours. Stopping would only meet the same record after every restart.
            self._poisoned[record.topic, record.offset] = f"rackfit failed on it: {error!r}"
            raise CoreFailedError from error

    def _seal(self, outbox: Outbox, offsets: Mapping[str, int]) -> None:
        """Outputs, changed state and input offsets are published together, or not at all."""
        service, headers = self._service, self._state_headers
        for key, value in self.machine.end_batch(outbox):
            outbox.add(service.state, key.encode(), value, headers)
        self._sequence += 1
        checkpoint = Checkpoint(offsets=offsets, term=self.term, sequence=self._sequence)
        if service.journal and (journal := outbox.records.get(service.journal.name)):
            checkpoint.journal_count = len(journal)
            mark = COMMIT, b"%d" % self._sequence
            journal[0] = journal[0]._replace(headers=[*journal[0].headers, mark])
        outbox.add(service.state, CHECKPOINT_KEY.encode(), checkpoint.SerializeToString(), headers)
