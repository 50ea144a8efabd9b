"""A service's inputs, in the order that it must decide them."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Final, NamedTuple

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition

from rackfit_bus.deciding.service import Service
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import TopicReader, end_offsets, open_reader
from rackfit_bus.records import Record

MAX_BATCH_RECORDS: Final = 1000
_STALL_S: Final = 2.0  # A healthy transaction is over long before this.


class Stall(NamedTuple):
    topic: str
    offset: int

    def __str__(self) -> str:
        return (
            f"A transaction that began at offset {self.offset} of {self.topic} is still open. "
            "Nothing after it can be read until its producer ends it, or Kafka times it out."
        )


class Inbox:
    """A request comes after every feed record that was acknowledged before it was sent.

    Those records are below the feeds' high watermarks as read after the request was fetched. The
    last stable offset would not do: a transaction's markers reach its topics one by one, so a QoS
    change's result can be seen a moment before its record in the catalogue can.
    """

    def __init__(
        self,
        requests: TopicReader,
        feeds: Sequence[TopicReader],
        probe: AIOKafkaConsumer,
        open_followed: Callable[[str], Awaitable[TopicReader]],
        began_at: Mapping[str, int],
    ) -> None:
        self._began_at = began_at
        self._requests = requests
        self._feeds = feeds
        self._followed: dict[str, TopicReader] = {}
        self._readers = [*feeds, requests]
        self._probe = probe
        self._open_followed = open_followed
        # While the feeds catch up: the requests that this will clear, and the offsets to reach.
        self._catching_up: tuple[int, dict[str, int]] | None = None
        self._blocked_since: dict[Stall, float] = {}
        self._last_sent_ms = 0  # Of the requests that were taken.

    def offsets(self) -> dict[str, int]:
        """A followed topic that has not been opened yet keeps the offset that it had."""
        return {**self._began_at, **{each.topic: each.next_offset for each in self._readers}}

    async def follow(self, pattern: re.Pattern[str]) -> None:
        for topic in sorted(await self._probe.topics()):
            if topic not in self._followed and pattern.fullmatch(topic):
                self._followed[topic] = await self._open_followed(topic)
                self._readers.append(self._followed[topic])

    def lag(self) -> dict[str, int]:
        return {each.topic: each.backlog + len(each.fetched) for each in self._readers}

    def unread_ms(self) -> int:
        """The first request that is not yet taken was sent no sooner than this. 0: none waits."""
        if self._requests.fetched:
            return self._requests.fetched[0].timestamp_ms
        return self._last_sent_ms if self._requests.backlog else 0

    async def look_for_unread(self) -> None:
        """After this process was paused, `take` can time out before its fetch brings anything."""
        requests = self._requests
        if not requests.fetched and requests.blocked_at is None:
            end = (await end_offsets(self._probe, [requests.topic]))[requests.topic]
            await _catch_up([requests], {requests.topic: min(end, requests.next_offset + 1)})

    def stall(self) -> Stall | None:
        now, readers = time.monotonic(), (self._requests, *self._feeds)
        blocked = [Stall(each.topic, at) for each in readers if (at := each.blocked_at) is not None]
        self._blocked_since = {stall: self._blocked_since.get(stall, now) for stall in blocked}
        return next((s for s, since in self._blocked_since.items() if now - since > _STALL_S), None)

    def put_back(self, records: Sequence[Record]) -> None:
        for record in reversed(records):
            next(r for r in self._readers if r.topic == record.topic).fetched.appendleft(record)

    async def take(self, wait_s: float) -> list[Record]:
        """The next batch; empty if nothing came in time."""
        fetches = [reader.fetch() for reader in self._readers if not reader.fetched]
        if len(fetches) == len(self._readers):
            await asyncio.wait(fetches, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        cleared = len(self._requests.fetched)
        if self._feeds and any(reader.fetched for reader in self._readers):
            # Requests that are fetched while the feeds catch up wait for the next batch.
            if self._catching_up is None:
                feeds = [feed.topic for feed in self._feeds]
                self._catching_up = cleared, await end_offsets(self._probe, feeds)
            cleared, ends = self._catching_up
            if not await _catch_up(self._feeds, ends):
                return []
            self._catching_up = None
        batch = self._take_feeds()
        for _ in range(min(cleared, MAX_BATCH_RECORDS - len(batch))):
            batch.append(self._requests.fetched.popleft())
            self._last_sent_ms = batch[-1].timestamp_ms
        for reader in self._followed.values():
            batch += (reader.fetched.popleft() for _ in range(len(reader.fetched)))
        return batch

    def _take_feeds(self) -> list[Record]:
        """Oldest first across the feeds, by the broker's clock."""
        batch: list[Record] = []
        while len(batch) < MAX_BATCH_RECORDS:
            waiting = [feed.fetched for feed in self._feeds if feed.fetched]
            if not waiting:
                break
            batch.append(min(waiting, key=lambda records: records[0].timestamp_ms).popleft())
        return batch


async def _catch_up(readers: Sequence[TopicReader], ends: Mapping[str, int]) -> bool:
    """Gives up for now after a second, so that deadlines still fall during a stall."""
    give_up_at = time.monotonic() + 1
    for reader in readers:
        while not await reader.advance(ends[reader.topic]):
            if time.monotonic() > give_up_at:
                return False
    return True


@asynccontextmanager
async def open_inbox(
    cluster: Cluster, service: Service, offsets: Mapping[str, int], skip_lost: bool
) -> AsyncIterator[Inbox]:
    async with AsyncExitStack() as stack:
        readers = [
            await stack.enter_async_context(
                open_reader(cluster, topic.name, offsets.get(topic.name), rewind=skip_lost)
            )
            for topic in (service.requests, *service.feeds)
        ]
        probe = await stack.enter_async_context(cluster.consumer(committed=False))
        if skip_lost:
            await _log_losses(probe, readers)

        async def open_followed(topic: str) -> TopicReader:
            # If retention has taken unread records, the rest are still worth having.
            reader = open_reader(cluster, topic, offsets.get(topic), rewind=True)
            return await stack.enter_async_context(reader)

        yield Inbox(readers[0], readers[1:], probe, open_followed, offsets)


async def _log_losses(probe: AIOKafkaConsumer, readers: Sequence[TopicReader]) -> None:
    firsts = await probe.beginning_offsets([TopicPartition(each.topic, 0) for each in readers])
    for reader in readers:
        if (lost := firsts[TopicPartition(reader.topic, 0)] - reader.next_offset) > 0:
            structlog.get_logger().warning("skipping lost input", topic=reader.topic, offsets=lost)
