"""The end of the history, kept in memory for a server, and the rest a page at a time.

Kafka has no index, so a page that asked it for a user's tasks every second would read it all anew.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from itertools import dropwhile
from typing import Final, NamedTuple

from rackfit.live.history import Search
from rackfit_bus.kafka.admin import require_topic
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import TopicReader, end_offset, offset_at, open_reader
from rackfit_bus.records import Record, check_format
from rackfit_proto import Attempt
from rackfit_proto.history import HISTORY_FORMAT, key_part
from rackfit_proto.units import MINUTE_NS

KEPT: Final = 100_000
_CLOCK_SLACK_NS: Final = 10 * MINUTE_NS


class _Entry(NamedTuple):
    offset: int
    key: bytes
    value: bytes


class HistoryPage(NamedTuple):
    attempts: list[Attempt]  # Newest first.
    before: int | None  # Where the next page begins. None: there is no more.


class RecentHistory:
    def __init__(self, cluster: Cluster, pool: str, kept: int = KEPT) -> None:
        """It keeps `kept` attempts, and one page reads as many offsets of what is older."""
        self._cluster, self._pool, self._kept = cluster, pool, kept
        self._topic = cluster.qos.history
        self._entries = deque[_Entry]()
        self._first = self._start = 0  # The topic's first offset, and the first that is in memory.
        self.end: int | None = None  # After the last entry. None until the topic has been read.

    @property
    def is_whole(self) -> bool:
        return self.end is not None and self._start <= self._first

    async def follow(self) -> None:
        """Until Kafka fails. Calling it again starts afresh."""
        cluster, topic = self._cluster, self._topic.name
        self.end = None
        self._entries.clear()
        await require_topic(cluster, self._topic)
        self._first = await offset_at(cluster, topic, 0)
        end = await end_offset(cluster, topic, committed=True)
        self._start = max(self._first, end - 2 * self._kept)  # Markers have offsets too.
        async with self._reader(self._start, self._pool) as reader:
            async for record in reader.read_until(end):
                self._keep(record)
            while True:
                self.end = self._entries[-1].offset + 1 if self._entries else end
                await reader.fetch()
                while reader.fetched:
                    self._keep(reader.fetched.popleft())

    def newest_first(self, search: Search) -> Iterator[Attempt]:
        """Of those in memory now. Another thread may go through them."""
        return (attempt for _, attempt in self._matches(list(self._entries), search))

    async def page(self, search: Search, size: int, before: int | None = None) -> HistoryPage:
        """It reads a bounded stretch, so it may be short, or empty, and yet not the last."""
        if self.end is not None and (before is None or before > self._start):
            entries, start, first = list(self._entries), self._start, self._first
        else:
            entries, start, first = await self._older(search, before)

        def pick() -> HistoryPage:
            attempts: list[Attempt] = []
            for offset, attempt in self._matches(entries, search, before):
                if len(attempts) == size:
                    return HistoryPage(attempts, offset + 1)
                attempts.append(attempt)
            return HistoryPage(attempts, start if start > first else None)

        return await asyncio.to_thread(pick)

    async def _older(self, search: Search, before: int | None) -> tuple[list[_Entry], int, int]:
        cluster, topic = self._cluster, self._topic.name
        await require_topic(cluster, self._topic)
        first = await offset_at(cluster, topic, search.since_ns - _CLOCK_SLACK_NS)
        end = await end_offset(cluster, topic, committed=True)
        end = end if before is None else min(before, end)
        if (start := max(first, end - self._kept)) >= end:
            return [], first, first
        async with self._reader(start, self._pool if search.name is None else search.name) as found:
            entries = [_entry(each) async for each in found.read_until(end) if each.offset < end]
        return entries, start, first

    def _reader(self, start: int, name: str) -> AbstractAsyncContextManager[TopicReader]:
        topic = self._topic.name
        return open_reader(self._cluster, topic, start, rewind=True, key_part=key_part(name))

    def _keep(self, record: Record) -> None:
        self._entries.append(_entry(record))
        if len(self._entries) > self._kept:
            self._start = self._entries.popleft().offset + 1

    def _matches(
        self, entries: list[_Entry], search: Search, before: int | None = None
    ) -> Iterator[tuple[int, Attempt]]:
        part = b"" if search.name is None else key_part(search.name)
        wanted: Iterable[_Entry] = reversed(entries)
        if before is not None:
            wanted = dropwhile(lambda each: each.offset >= before, wanted)
        for offset, key, value in wanted:
            if part in key:
                attempt = Attempt.FromString(value)
                if attempt.pool == self._pool and search.matches(attempt):
                    yield offset, attempt


def _entry(record: Record) -> _Entry:
    check_format(record, HISTORY_FORMAT)
    return _Entry(record.offset, record.key or b"", record.value or b"")
