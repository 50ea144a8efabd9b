"""All that one batch produces, and the transaction that publishes it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from aiokafka import AIOKafkaProducer

from rackfit_bus.logs import Line
from rackfit_bus.records import (
    CAUSE,
    CORRELATION_ID,
    MAX_OUTPUT_BYTES,
    SOURCE,
    Headers,
    Outgoing,
    Record,
    size_of,
)
from rackfit_bus.topics import Topic

_CUT_BYTES = 1024


class Outbox:
    def __init__(self, dead_letters: Topic) -> None:
        self._dead_letters = dead_letters
        self.records: defaultdict[str, list[Outgoing]] = defaultdict(list)
        self.size = 0
        # Logged only after the commit, so that the log tells of nothing that did not happen.
        self.log_lines: list[Line] = []

    def add(
        self, topic: Topic, key: bytes | None, value: bytes | None, headers: Headers = ()
    ) -> None:
        record, size = Outgoing(key, value, headers), len(key or b"") + len(value or b"")
        # Only a dead letter has large headers, and it was measured with them.
        if size > MAX_OUTPUT_BYTES // 2 and size_of(record) > MAX_OUTPUT_BYTES:
            raise ValueError(f"a record for {topic.name} is too large to commit")
        self.size += size
        self.records[topic.name].append(record)

    def log(self, event: str, about: Record | None, level: str = "info", **fields: object) -> None:
        if about and (correlation_id := about.header(CORRELATION_ID)) is not None:
            fields["correlation_id"] = correlation_id[:_CUT_BYTES].decode(errors="backslashreplace")
        self.log_lines.append((level, event, fields))

    def dead_letter(self, record: Record, cause: str) -> None:
        source = f"{record.topic}@{record.offset}"
        notes = [(CAUSE, cause.encode()[:_CUT_BYTES]), (SOURCE, source.encode())]
        letter = Outgoing(record.key, record.value, [*record.headers, *notes])
        if size_of(letter) > MAX_OUTPUT_BYTES:
            # Compression let it in. The source header says where the whole record is.
            letter = Outgoing((record.key or b"")[:_CUT_BYTES], b"", notes)
        self.add(self._dead_letters, *letter)
        self.size += size_of(letter._replace(key=None, value=None))
        self.log("dead letter", record, "warning", cause=cause, source=source)

    async def commit(self, producer: AIOKafkaProducer) -> None:
        """After any error the outcome is unknown: drop the producer and restore."""
        await producer.begin_transaction()
        deliveries = [
            await producer.send_batch(batch, topic, partition=0)
            for topic, records in self.records.items()
            for batch in _batches(producer, records)
        ]
        # aiokafka would commit even if the broker had refused one of these.
        for outcome in await asyncio.gather(*deliveries, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        await producer.commit_transaction()


def _batches(producer: AIOKafkaProducer, records: Iterable[Outgoing]) -> Iterator[Any]:
    """A tenth of the cost of a `send` for each record."""
    batch = producer.create_batch()
    for key, value, headers in records:
        while batch.append(timestamp=None, key=key, value=value, headers=list(headers)) is None:
            yield batch
            batch = producer.create_batch()
    yield batch
