"""Following a service's topics, so as to be able to take over, or only to look."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Final, TypeVar

import structlog

from rackfit_bus.collector import collect_everything
from rackfit_bus.deciding.replica import Replica
from rackfit_bus.deciding.service import Machine, Service
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import TopicReader, end_offset, open_reader
from rackfit_bus.topics import MIN_TOMBSTONE_S
from rackfit_proto.state_pb2 import Checkpoint

T = TypeVar("T")

_JOURNAL_PATIENCE_S: Final = 5
_WARM_AGAIN_S: Final = 10
# With a longer backlog, and one longer than the state, restoring is quicker than deciding again.
_REPLAYED_RECORDS: Final = 50_000

log = structlog.get_logger()


class FellBehindError(Exception):
    """Deletions may have been cleaned away unread, so the copy must be made afresh."""


class Standby:
    def __init__(
        self, cluster: Cluster, service: Service, state: TopicReader, stack: AsyncExitStack
    ) -> None:
        self.replica = Replica(service)
        self.changing = asyncio.Lock()  # Hold it to read the machine; a thread changes it.
        self._cluster, self._service, self._state = cluster, service, state
        self._journal: TopicReader | None = None
        self._journal_stack = stack
        self._caught_up_at = self._warmed_at = self._advanced_at = time.time()

    async def warm_up(self) -> None:
        """Read all that is committed, and build a core if the journal can keep one up to date."""
        await self._journal_stack.aclose()
        if journal := self._service.journal:
            start = await end_offset(self._cluster, journal.name, committed=True)
            reader = open_reader(self._cluster, journal.name, start)
            self._journal = await self._journal_stack.enter_async_context(reader)
        await self._read_state(await end_offset(self._cluster, self._state.topic, committed=True))
        if journal:
            try:
                await self._in_thread(self.replica.warm)
            except Exception:
                # The cleaner may have left a mix of two states. Taking over meets any real fault.
                log.exception("the state could not be restored yet")
        self._warmed_at = self._advanced_at = time.time()

    async def step(self, *interrupts: asyncio.Future[None]) -> None:
        """Take in what comes within a second, or before one of `interrupts` is done."""
        replica = self.replica
        if not replica.machine and self._journal and time.time() > self._warmed_at + _WARM_AGAIN_S:
            log.warning("restoring the standby's core", cause=replica.cold_because)
            collect_everything()
            await self.warm_up()
        reader = self._journal if self._journal and replica.needs_journal else self._state
        fetching = reader.fetch()
        if not reader.fetched:
            await asyncio.wait([fetching, *interrupts], return_when=asyncio.FIRST_COMPLETED)
        await self._take(reader)

    async def take_over(self) -> tuple[Checkpoint, Machine]:
        """Call after the fence, when the topics have stopped growing."""
        replica = self.replica
        await self._read_state(await end_offset(self._cluster, self._state.topic, committed=False))
        if self._journal and replica.needs_journal:
            end = await end_offset(self._cluster, self._journal.topic, committed=False)
            while not await self._journal.advance(end) or self._journal.fetched:
                await self._take(self._journal)
        if replica.needs_journal:
            await self._in_thread(lambda: replica.cool("the journal lacks a commit"))
        log.info("taking over", hot=replica.machine is not None)
        machine = replica.machine or await self._in_thread(replica.warm)
        replica.table.clear()
        await self._journal_stack.aclose()
        await self._state.release()
        return replica.checkpoint, machine

    async def _read_state(self, end: int) -> None:
        while not await self._state.advance(end) or self._state.fetched:
            await self._take(self._state)
        self._check_in_time()

    async def _take(self, reader: TopicReader) -> None:
        replica, records = self.replica, list(reader.fetched)
        reader.fetched.clear()
        self._check_in_time()
        if replica.machine and self._state.backlog > max(_REPLAYED_RECORDS, len(replica.table)):
            await self._in_thread(lambda: replica.cool("it fell far behind"))
        if records:
            take = replica.take_state if reader is self._state else replica.take_journal
            await self._in_thread(lambda: take(records))
        if records or not replica.needs_journal:
            self._advanced_at = time.time()
        elif reader is self._journal and time.time() > self._advanced_at + _JOURNAL_PATIENCE_S:
            await self._in_thread(lambda: replica.cool("the journal lacks a commit"))
        if not self._state.backlog:
            self._caught_up_at = time.time()

    def _check_in_time(self) -> None:
        if time.time() - self._caught_up_at > MIN_TOMBSTONE_S / 2:
            raise FellBehindError

    async def _in_thread(self, work: Callable[[], T]) -> T:
        async with self.changing:
            return await asyncio.to_thread(work)


@asynccontextmanager
async def open_standby(cluster: Cluster, service: Service) -> AsyncIterator[Standby]:
    """It has read the state by the time that it is given. It needs only the right to read."""
    async with open_reader(cluster, service.state.name) as state, AsyncExitStack() as stack:
        standby = Standby(cluster, service, state, stack)
        await standby.warm_up()
        yield standby
