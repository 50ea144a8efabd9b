"""Reading the committed records of one topic, from an offset that the caller keeps."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Final

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.records import Record, check_format
from rackfit_bus.topics import Topic
from rackfit_proto.errors import RackfitError

_IDLE_POLL_MS: Final = 1000
_MARKER_POLL_S: Final = 0.002


class LostInputError(RackfitError):
    pass


class TopicReader:
    """Each has a connection of its own, so that one topic's long poll never delays another's."""

    def __init__(
        self, consumer: AIOKafkaConsumer, topic: str, offset: int, key_part: bytes = b""
    ) -> None:
        """With `key_part`, it passes over the records whose keys do not hold that."""
        self.topic = topic
        self._key_part = key_part
        self.fetched: deque[Record] = deque()
        self._consumer = consumer
        self._partition = TopicPartition(topic, 0)
        self._position = offset
        self._fetching: asyncio.Task[None] | None = None

    @property
    def next_offset(self) -> int:
        """Where to start again so as to see every record not yet taken from `fetched`."""
        return self.fetched[0].offset if self.fetched else self._position

    @property
    def backlog(self) -> int:
        """How many committed offsets were not yet fetched, when the broker last said."""
        stable: int | None = self._consumer.last_stable_offset(self._partition)
        return max(0, (stable or 0) - self._position)

    @property
    def blocked_at(self) -> int | None:
        """Where an open transaction began, if all before it has been fetched."""
        stable: int | None = self._consumer.last_stable_offset(self._partition)
        written = self._consumer.highwater(self._partition) or 0
        return stable if stable is not None and stable <= self._position < written else None

    def fetch(self) -> asyncio.Task[None]:
        """A task that ends when more has been fetched, or after a second with nothing."""
        if self._fetching and self._fetching.done():
            self._fetching.result()
            self._fetching = None
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return self._fetching

    async def read_until(self, end_offset: int) -> AsyncIterator[Record]:
        while True:
            while self.fetched:
                yield self.fetched.popleft()
            if await self.advance(end_offset) and not self.fetched:
                return

    async def advance(self, end_offset: int) -> bool:
        """Fetch for a moment, and say whether all before the offset has been fetched."""
        # Markers and aborted records move the position and wake nobody, hence the polling.
        if self._position < end_offset:
            await asyncio.wait([self.fetch()], timeout=_MARKER_POLL_S)
            self._position = await self._consumer.position(self._partition)
        return self._position >= end_offset

    async def _fetch(self) -> None:
        try:
            batches = await self._consumer.getmany(timeout_ms=_IDLE_POLL_MS)
        except OffsetOutOfRangeError:
            raise LostInputError(
                f"{self.topic} no longer holds offset {self._position}, the next to be read: "
                "retention deleted unread records, or the topic was made again."
            ) from None
        records = batches.get(self._partition, ())
        if part := self._key_part:
            records = [each for each in records if each.key and part in each.key]
        self.fetched.extend(
            Record(each.key, each.value, each.headers, each.topic, each.offset, each.timestamp)
            for each in records
        )
        self._position = await self._consumer.position(self._partition)

    async def release(self) -> None:
        """Stop fetching, for good."""
        await self.close()
        self._consumer.pause(self._partition)

    async def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await asyncio.gather(self._fetching, return_exceptions=True)


@asynccontextmanager
async def open_reader(
    cluster: Cluster,
    topic: str,
    offset: int | None = None,
    *,
    rewind: bool = False,
    key_part: bytes = b"",
) -> AsyncIterator[TopicReader]:
    """Read from `offset`, or else from the topic's first record."""
    partition = TopicPartition(topic, 0)
    async with cluster.consumer(rewind=rewind) as consumer:
        consumer.assign([partition])
        if offset is None:
            offset = (await consumer.beginning_offsets([partition]))[partition]
        consumer.seek(partition, offset)
        reader = TopicReader(consumer, topic, offset, key_part)
        try:
            yield reader
        finally:
            await reader.close()


async def end_offsets(consumer: AIOKafkaConsumer, topics: Sequence[str]) -> dict[str, int]:
    """A `committed` consumer's ends stop at the oldest open transaction; another's do not."""
    ends = await consumer.end_offsets([TopicPartition(topic, 0) for topic in topics])
    return {partition.topic: offset for partition, offset in ends.items()}


async def end_offset(cluster: Cluster, topic: str, *, committed: bool) -> int:
    async with cluster.consumer(committed=committed) as probe:
        return (await end_offsets(probe, [topic]))[topic]


async def read_all(cluster: Cluster, topic: str, *, wait: bool = True) -> AsyncIterator[Record]:
    """Every committed record so far. Unless `wait`, stop at the oldest open transaction."""
    async with cluster.consumer(committed=not wait) as probe, open_reader(cluster, topic) as reader:
        # The second round brings what replaced any record that the cleaner took during the first.
        for _ in range(2):
            end = (await end_offsets(probe, [topic]))[topic]
            async for record in reader.read_until(end):
                # The committed end lies between two transactions, and a fetch's end may not.
                if record.offset >= end and not wait:
                    reader.fetched.appendleft(record)
                    break
                yield record


async def read_table(cluster: Cluster, topic: str, *, wait: bool = True) -> dict[bytes, Record]:
    """The latest record of each key of a compacted topic, less the deleted keys."""
    table: dict[bytes, Record] = {}
    async for record in read_all(cluster, topic, wait=wait):
        if record.value is None:
            table.pop(record.key or b"", None)
        else:
            table[record.key or b""] = record
    return table


async def read_state(
    cluster: Cluster, topic: Topic, known_format: int, *, wait: bool
) -> dict[str, bytes]:
    """What a service has stored in its state topic, by key."""
    state = {}
    for key, record in (await read_table(cluster, topic.name, wait=wait)).items():
        check_format(record, known_format)
        state[key.decode()] = record.value or b""
    return state


async def offset_at(cluster: Cluster, topic: str, time_ns: int) -> int:
    """The offset of the first record stamped at or after the moment, or else the committed end."""
    partition = TopicPartition(topic, 0)
    async with cluster.consumer() as probe:
        end = (await end_offsets(probe, [topic]))[topic]
        found = (await probe.offsets_for_times({partition: max(time_ns // 10**6, 0)}))[partition]
    return min(found.offset, end) if found else end
