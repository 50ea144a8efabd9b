"""A service's inputs, in the order that it must decide them."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Final

from aiokafka import AIOKafkaConsumer

from rackfit_bus.clients import Cluster
from rackfit_bus.reader import TopicReader, end_offsets, open_reader
from rackfit_bus.records import Record

MAX_BATCH_RECORDS: Final = 1000
# Longer than a dead QoS service's transaction can stay open.
_FEED_TIMEOUT_S: Final = 60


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
    ) -> None:
        self._requests = requests
        self._feeds = feeds
        self._followed: dict[str, TopicReader] = {}
        self._readers = [*feeds, requests]
        self._probe = probe
        self._open_followed = open_followed

    def offsets(self) -> dict[str, int]:
        return {reader.topic: reader.next_offset for reader in self._readers}

    async def follow(self, pattern: re.Pattern[str]) -> None:
        for topic in sorted(await self._probe.topics()):
            if topic not in self._followed and pattern.fullmatch(topic):
                self._followed[topic] = await self._open_followed(topic)
                self._readers.append(self._followed[topic])

    async def take(self, wait_s: float) -> list[Record]:
        """The next batch; empty if nothing came in time."""
        fetches = [reader.fetch() for reader in self._readers if not reader.fetched]
        if len(fetches) == len(self._readers):
            await asyncio.wait(fetches, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        # Requests that are fetched while the feeds catch up wait for the next batch.
        cleared = len(self._requests.fetched)
        if self._feeds and any(reader.fetched for reader in self._readers):
            await self._catch_up()
        batch = self._take_feeds()
        for _ in range(min(cleared, MAX_BATCH_RECORDS - len(batch))):
            batch.append(self._requests.fetched.popleft())
        for reader in self._followed.values():
            batch += (reader.fetched.popleft() for _ in range(len(reader.fetched)))
        return batch

    async def _catch_up(self) -> None:
        async with asyncio.timeout(_FEED_TIMEOUT_S):
            ends = await end_offsets(self._probe, [feed.topic for feed in self._feeds])
            for feed in self._feeds:
                await feed.fetch_until(ends[feed.topic])

    def _take_feeds(self) -> list[Record]:
        """Oldest first across the feeds, by the broker's clock."""
        batch: list[Record] = []
        while len(batch) < MAX_BATCH_RECORDS:
            waiting = [feed.fetched for feed in self._feeds if feed.fetched]
            if not waiting:
                break
            batch.append(min(waiting, key=lambda records: records[0].timestamp_ms).popleft())
        return batch


@asynccontextmanager
async def open_inbox(
    cluster: Cluster, requests: str, feeds: Sequence[str], offsets: Mapping[str, int]
) -> AsyncIterator[Inbox]:
    async with AsyncExitStack() as stack:
        readers = [
            await stack.enter_async_context(open_reader(cluster, topic, offsets.get(topic)))
            for topic in (requests, *feeds)
        ]
        probe = await stack.enter_async_context(cluster.consumer(committed=False))

        async def open_followed(topic: str) -> TopicReader:
            # Their records are totals, so reading one again does no harm.
            reader = open_reader(cluster, topic, offsets.get(topic), rewind=True)
            return await stack.enter_async_context(reader)

        yield Inbox(readers[0], readers[1:], probe, open_followed)
