"""The agent's side of Kafka. Its tasks go on while Kafka, or the agent itself, is away."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Final, NamedTuple

import structlog

from rackfit.agent.executor import Executor
from rackfit.agent.health import HealthCheck
from rackfit.agent.host import Host
from rackfit.executing.output_server import OutputServer, Owner
from rackfit.executing.standing import Standing
from rackfit_bus.kafka.admin import has_topic
from rackfit_bus.kafka.caller import write
from rackfit_bus.kafka.clients import KAFKA_FAILURES, KAFKA_REFUSALS, REQUEST_TIMEOUT_S, Cluster
from rackfit_bus.kafka.reader import TopicReader, end_offsets, open_reader
from rackfit_bus.racing import first_of
from rackfit_bus.records import EVENT_HEADERS, IDENTITY, Outgoing
from rackfit_bus.serving.process import stop_on_signal
from rackfit_bus.topics import PoolTopics, Topic
from rackfit_proto import Node, ServerReply
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.output_pb2 import OutputPart, OutputRequest

_POLL_S: Final = 0.1
_RETRY_S: Final = 1
_SWEEP_S: Final = 60

log = structlog.get_logger()


class Upkeep(NamedTuple):
    report_s: float
    health_s: float
    keep_s: float  # Ended tasks' folders are kept for so long,
    keep_bytes: int  # while they take no more than this.


class Agent:
    def __init__(
        self,
        cluster: Cluster,
        topics: PoolTopics,
        host: Host,
        executor: Executor | None,
        upkeep: Upkeep,
    ) -> None:
        self._cluster, self._topics, self._upkeep = cluster, topics, upkeep
        self._host, self._executor = host, executor
        self._standing = Standing(cluster)
        self._output = OutputServer(self._is_this_node, self._read_output)
        self._refusing: set[str] = set()
        self._member_ended, self._looked_at_host = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        """Cards are read, and tasks signalled, apart from the rest, so none holds up another."""
        work = [self._read_cards(), self._serve_through_failures()]
        if self._host.health:
            work.append(self._check_health(self._host.health))
        if executor := self._executor:
            executor.spawner.start()
            asyncio.get_running_loop().add_reader(executor.spawner.news, self._wake, executor)
            work += self._tend(executor), self._sweep(executor)
            work.append(self._output.serve(self._cluster, self._topics))
        await first_of(*work, stop_on_signal().wait())

    def _wake(self, executor: Executor) -> None:
        executor.spawner.take_news()
        self._member_ended.set()
        self._output.wake()

    def _is_this_node(self, name: str) -> bool:
        return bool(self._executor and self._executor.node == name)

    async def _read_output(self, request: OutputRequest, owner: Owner) -> OutputPart:
        assert self._executor
        try:
            return self._executor.output(request, owner)
        except OSError as error:
            return OutputPart(error=f"it cannot be read there: {error.strerror}")

    async def _read_cards(self) -> None:
        async for _ in _every(self._upkeep.report_s):
            await self._host.cards.read()
            self._looked_at_host.set()

    async def _check_health(self, check: HealthCheck) -> None:
        async for _ in _every(self._upkeep.health_s):
            await check.run()
            self._looked_at_host.set()

    async def _tend(self, executor: Executor) -> None:
        async for _ in _every(_RETRY_S):
            executor.tend()

    async def _sweep(self, executor: Executor) -> None:
        _, _, keep_s, keep_bytes = self._upkeep
        async for _ in _every(min(max(keep_s, 1), _SWEEP_S)):
            limits = executor.folders_in_use(), time.time(), keep_s, keep_bytes
            with suppress(OSError):
                if deleted := await asyncio.to_thread(executor.folders.sweep, *limits):
                    log.info("deleted the folders of ended tasks", count=deleted)

    async def _serve_through_failures(self) -> None:
        await self._host.cards.was_read.wait()
        while True:
            try:
                if await has_topic(self._cluster, self._topics.replies):
                    await self._serve()
                log.warning("the pool has no topics yet; waiting for its placer")
            except KAFKA_FAILURES as error:
                log.warning("Kafka failed; trying again", error=repr(error))
            await asyncio.sleep(_RETRY_S)

    async def _serve(self) -> None:
        cluster, executor = self._cluster, self._executor
        # A new agent reads the past before it reports its node. A gang that the report lets start
        # could otherwise be taken for one that an earlier agent launched.
        if executor and executor.offset is None:
            async with (
                cluster.consumer() as probe,
                open_reader(cluster, self._topics.replies.name, rewind=True) as replies,
            ):
                await self._catch_up(executor, replies, probe)
            executor.disown_started()
            executor.save_and_launch(self._host.cards.cuda_names)
        async with cluster.producer() as producer:
            executing = [self._execute(executor, producer)] if executor else []
            await first_of(self._report(producer), *executing)

    def _description(self) -> Node:
        fault = self._executor and self._executor.fault
        return self._host.describe(
            f"its agent cannot launch tasks: {fault}" if fault else "",
            "the pool denies its agent's token" if self._standing.is_denied else "",
        )

    async def _report(self, producer: Any) -> None:
        """At each interval, and at once when a card or the host turns out to be unwell, or well."""
        ready = False
        while True:
            due = time.monotonic() + self._upkeep.report_s
            node = self._description()
            record = Outgoing(node.name.encode(), node.SerializeToString())
            if not await self._delivered(producer, self._topics.nodes, record):
                continue
            if not ready:
                ready = True
                log.info("ready")
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    while self._description() == node:
                        self._looked_at_host.clear()
                        await self._looked_at_host.wait()

    async def _execute(self, executor: Executor, producer: Any) -> None:
        cluster, topics = self._cluster, self._topics
        executor.report_again()
        async with (
            cluster.consumer() as probe,
            open_reader(cluster, topics.replies.name, executor.offset, rewind=True) as replies,
        ):
            while True:
                self._member_ended.clear()
                # Only the latest word on a task is acted on, so a stale RUNNING launches nothing.
                async with asyncio.timeout(10 * REQUEST_TIMEOUT_S):
                    await self._catch_up(executor, replies, probe)
                events = list(executor.step(self._host.cards.cuda_names))
                headers = [*EVENT_HEADERS, *await self._standing.headers()] if events else []
                records = [Outgoing(None, each.SerializeToString(), headers) for each in events]
                if records and not await self._delivered(producer, topics.requests, *records):
                    executor.report_again()
                await self._wait_for_news(replies, _POLL_S if executor.busy else None)

    async def _wait_for_news(self, replies: TopicReader, timeout_s: float | None) -> None:
        if not replies.fetched:
            ended = asyncio.ensure_future(self._member_ended.wait())
            news: list[asyncio.Future[Any]] = [replies.fetch(), ended]
            try:
                await asyncio.wait(news, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            finally:
                ended.cancel()

    async def _catch_up(self, executor: Executor, replies: TopicReader, probe: Any) -> None:
        end = (await end_offsets(probe, [replies.topic]))[replies.topic]
        async for record in replies.read_until(end):
            with suppress(InvalidInputError):
                reply = record.parse(ServerReply)
                if executor.runs(reply.task):
                    self._standing.see(record, reply)
                executor.see(reply, record.offset, identity=bool(record.header(IDENTITY)))
                self._output.see(record, reply)
        executor.offset = replies.next_offset

    async def _delivered(self, producer: Any, topic: Topic, *records: Outgoing) -> bool:
        """After a refusal it waits a moment, and the caller tries again with what is then due."""
        try:
            await write(producer, topic, *records)
        except KAFKA_REFUSALS as error:
            if topic.name not in self._refusing:
                log.error(
                    "Kafka refused a write; trying again", topic=topic.name, error=repr(error)
                )
            self._refusing.add(topic.name)
            await asyncio.sleep(_RETRY_S)
            return False
        if topic.name in self._refusing:
            self._refusing.remove(topic.name)
            log.info("Kafka takes writes again", topic=topic.name)
        return True


async def _every(period_s: float) -> AsyncIterator[None]:
    """The time that the loop's body takes counts towards the period."""
    clock = asyncio.get_running_loop().time
    while True:
        due = clock() + period_s
        yield
        await asyncio.sleep(due - clock())
