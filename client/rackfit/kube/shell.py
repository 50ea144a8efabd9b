"""The executor's side of Kafka. Pods run on while Kafka, or the executor itself, is away."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Final, NoReturn

import structlog

from rackfit.executing.output_server import OutputServer
from rackfit.executing.standing import Standing
from rackfit.kube.api import Api
from rackfit.kube.executor import Executor
from rackfit.kube.fleet import Fleet
from rackfit.kube.manifests import Manifests
from rackfit.kube.mirror import Mirror
from rackfit.kube.output import PodLogs
from rackfit_bus.kafka.admin import has_topic
from rackfit_bus.kafka.caller import write
from rackfit_bus.kafka.clients import KAFKA_FAILURES, REQUEST_TIMEOUT_S, Cluster
from rackfit_bus.kafka.reader import end_offsets, open_reader
from rackfit_bus.racing import first_of
from rackfit_bus.records import EVENT_HEADERS, Outgoing
from rackfit_bus.topics import PoolTopics
from rackfit_proto import ServerReply
from rackfit_proto.errors import InvalidInputError

_WORKERS: Final = 32
_RETRY_S: Final = 1
_REPORT_PAUSE_S: Final = 0.1
_NODES_A_WRITE: Final = 500

log = structlog.get_logger()


class Shell:
    def __init__(
        self,
        cluster: Cluster,
        topics: PoolTopics,
        api: Api,
        manifests: Manifests,
        fleet: Fleet,
        node_selector: str,
        keep_s: float,
    ) -> None:
        self._cluster, self._topics, self._fleet = cluster, topics, fleet
        self._executor = executor = Executor(api, manifests, fleet, keep_s)
        self._mirrors = (
            Mirror(api, "/api/v1/nodes", {"labelSelector": node_selector}, fleet.take_node),
            Mirror(
                api, "/api/v1/pods", {"fieldSelector": "spec.nodeName!="}, executor.runs.take_pod
            ),
        )
        self._logs = PodLogs(api, manifests.pods_path, executor.runs)
        self._output = OutputServer(lambda node: node.startswith(fleet.prefix), self._logs.read)
        self._standing = Standing(cluster)
        self._offset: int | None = None
        self._has_caught_up = asyncio.Event()
        self.is_ready = False

    async def run(self) -> None:
        try:
            await first_of(
                *(mirror.follow() for mirror in self._mirrors),
                *(self._executor.work() for _ in range(_WORKERS)),
                self._serve_through_failures(),
                self._output.serve(self._cluster, self._topics),
            )
        finally:
            self._logs.sweep(0)

    async def _serve_through_failures(self) -> NoReturn:
        for mirror in self._mirrors:
            await mirror.was_listed.wait()
        while True:
            try:
                if await has_topic(self._cluster, self._topics.replies):
                    async with self._cluster.producer() as producer:
                        await first_of(self._execute(producer), self._report_nodes(producer))
                log.warning("the pool has no topics yet; waiting for its placer")
            except KAFKA_FAILURES as error:
                log.warning("Kafka failed; trying again", error=repr(error))
            self.is_ready = False
            await asyncio.sleep(_RETRY_S)

    async def _execute(self, producer: Any) -> NoReturn:
        cluster, topic, executor = self._cluster, self._topics.replies.name, self._executor
        async with (
            cluster.consumer() as probe,
            open_reader(cluster, topic, self._offset, rewind=True) as replies,
        ):
            while True:
                executor.has_news.clear()
                began, end = time.monotonic(), (await end_offsets(probe, [topic]))[topic]
                async with asyncio.timeout(
                    None if self._offset is None else 10 * REQUEST_TIMEOUT_S
                ):
                    async for record in replies.read_until(end):
                        with suppress(InvalidInputError):
                            reply = record.parse(ServerReply)
                            if executor.runs.of(reply.task):
                                self._standing.see(record, reply)
                            executor.runs.see(reply)
                            self._output.see(record, reply)
                self._offset = replies.next_offset
                executor.caught_up(began)
                self._has_caught_up.set()
                if events := executor.take_reports():
                    headers = [*EVENT_HEADERS, *await self._standing.headers()]
                    records = (Outgoing(None, each.SerializeToString(), headers) for each in events)
                    await write(producer, self._topics.requests, *records)
                news: list[asyncio.Future[Any]] = [asyncio.ensure_future(executor.has_news.wait())]
                try:
                    await asyncio.wait(
                        [*news, replies.fetch()], return_when=asyncio.FIRST_COMPLETED
                    )
                finally:
                    news[0].cancel()

    async def _report_nodes(self, producer: Any) -> NoReturn:
        """Each at once when it changes, and all at each interval."""
        fleet, due, closed_for = self._fleet, 0.0, ""
        told: dict[str, int] = {}
        await self._has_caught_up.wait()  # A description depends on the cards that are booked.
        while True:
            if (trouble := self._trouble()) != closed_for or time.monotonic() >= due:
                due, closed_for, told = time.monotonic() + fleet.report_s, trouble, {}
                fleet.changed.update(fleet)
                self._logs.sweep()
            while fleet.changed:
                names = [
                    fleet.changed.pop() for _ in range(min(len(fleet.changed), _NODES_A_WRITE))
                ]
                records = []
                for name in names:
                    node = fleet.describe(name, trouble)
                    body = node.SerializeToString(deterministic=True) if node else None
                    if told.get(name) != hash(body):
                        told[name] = hash(body)
                        records.append(Outgoing(name.encode(), body))
                try:
                    await write(producer, self._topics.nodes, *records)
                except BaseException:
                    fleet.changed.update(names)
                    raise
            if not self.is_ready:
                self.is_ready = True
                log.info("ready")
            await asyncio.sleep(_REPORT_PAUSE_S)

    def _trouble(self) -> str:
        if self._standing.is_denied:
            return "the pool denies its executor's token"
        return (
            "its executor cannot reach the cluster" if any(m.is_away for m in self._mirrors) else ""
        )
