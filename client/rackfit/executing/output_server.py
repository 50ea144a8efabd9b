"""Answering those who ask for a task's output, if the placer has granted it to their key."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final, NamedTuple, NoReturn

import structlog

from rackfit_bus.kafka.admin import has_topic
from rackfit_bus.kafka.caller import write
from rackfit_bus.kafka.clients import KAFKA_FAILURES, Cluster
from rackfit_bus.kafka.reader import offset_at, open_reader
from rackfit_bus.racing import background
from rackfit_bus.records import Outgoing, Record, check_input
from rackfit_bus.sealing import seal
from rackfit_bus.topics import PoolTopics
from rackfit_proto import ServerReply
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.output_limits import OUTPUT_GRANT_S, OUTPUT_WAIT_S
from rackfit_proto.output_pb2 import OutputPart, OutputRequest
from rackfit_proto.units import SECOND_NS

_MAX_GRANTS: Final = 10_000
_MAX_WAITING: Final = 256
_POLL_S: Final = 0.1
_RETRY_S: Final = 2
# Compressed, for all readers together. Brokers delete only every few minutes, so this is what keeps
# a reader of endless output from filling their disks.
_BYTES_A_SECOND: Final = 1 << 20
_BURST_S: Final = 16

log = structlog.get_logger()


class Owner(NamedTuple):
    user: str
    account: str  # In lower case.


Read = Callable[[OutputRequest, Owner], Awaitable[OutputPart]]


class OutputServer:
    def __init__(self, is_mine: Callable[[str], bool], read: Read) -> None:
        """`is_mine` takes a node's name. `read` gives what there is now, and does not wait."""
        self._is_mine, self._read = is_mine, read
        self._grants: dict[tuple[bytes, str], tuple[Owner, float]] = {}
        self._news = asyncio.Event()
        self._waiting = 0
        self._spent_until = 0.0

    def see(self, record: Record, reply: ServerReply) -> None:
        ends = record.timestamp_ms / 1000 + OUTPUT_GRANT_S
        if reply.HasField("grant") and ends > time.time():
            owner = Owner(reply.grant.user, reply.grant.account)
            # A reader makes a new key for each grant, so a second for one key is somebody else's.
            self._grants.setdefault((reply.grant.key, reply.task), (owner, ends))
            if len(self._grants) > _MAX_GRANTS:
                del self._grants[next(iter(self._grants))]
            self.wake()

    def wake(self) -> None:
        """Whoever waits for more looks again now."""
        self._news.set()
        self._news = asyncio.Event()

    async def serve(self, cluster: Cluster, topics: PoolTopics) -> NoReturn:
        """Tasks run all the same while this cannot work, as under an older placer."""
        told = ""
        while True:
            try:
                if await has_topic(cluster, topics.output_requests):
                    await self._serve(cluster, topics)
                cause = f"{topics.output_requests.name} does not exist, or may not be read"
            except KAFKA_FAILURES as error:
                cause = repr(error)
            if cause != told:
                log.warning("nobody can read tasks' output for now", cause=(told := cause))
            await asyncio.sleep(_RETRY_S)

    async def _serve(self, cluster: Cluster, topics: PoolTopics) -> None:
        name = topics.output_requests.name
        start = await offset_at(cluster, name, time.time_ns() - OUTPUT_WAIT_S * SECOND_NS)
        async with (
            cluster.producer() as producer,
            open_reader(cluster, name, start, rewind=True) as requests,
            background() as answering,
        ):
            while True:
                await requests.fetch()
                while requests.fetched:
                    record = requests.fetched.popleft()
                    node = (record.key or b"").decode(errors="replace")
                    if self._is_mine(node) and self._waiting < _MAX_WAITING:
                        self._waiting += 1
                        answer = answering.create_task(self._answer(record, producer, topics))
                        answer.add_done_callback(self._answered)

    def _answered(self, _: object) -> None:
        self._waiting -= 1

    async def _answer(self, record: Record, producer: Any, topics: PoolTopics) -> None:
        """A request with no grant gets no answer. Its reader, if it has one, asks again."""
        try:
            check_input(record)
            request = record.parse(OutputRequest)
        except InvalidInputError:
            return
        if part := await self._part_for(request):
            with suppress(ValueError):
                sealed = seal(part, request.key)
                await self._pace(len(sealed))
                await write(producer, topics.output, Outgoing(None, sealed, record.echo()))

    async def _part_for(self, request: OutputRequest) -> OutputPart | None:
        part, give_up_at = None, time.monotonic() + OUTPUT_WAIT_S
        while time.monotonic() < give_up_at:
            news = self._news
            # The request may have overtaken its grant.
            owner, ends = self._grants.get((request.key, request.task), (None, 0.0))
            if owner and ends > time.time():
                part = await self._read(request, owner)
                if part.data or part.ended or part.error or not request.wait:
                    break
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _POLL_S)
        return part

    async def _pace(self, size: int) -> None:
        now = time.monotonic()
        self._spent_until = max(self._spent_until, now - _BURST_S) + size / _BYTES_A_SECOND
        await asyncio.sleep(self._spent_until - now)
