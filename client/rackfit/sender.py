"""Producing a log's events to a live stack."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack
from itertools import groupby, islice
from typing import Final

from rackfit_bus.admin import require_topic
from rackfit_bus.caller import Caller, open_caller, produce
from rackfit_bus.clients import Cluster
from rackfit_bus.records import EVENT_HEADERS, Outgoing
from rackfit_bus.topics import PoolTopics, Topic
from rackfit_placer.core.inventory import describe
from rackfit_placer.core.placer import TASK_EVENTS
from rackfit_proto import Event, Outcome, QosResult, ServerReply
from rackfit_proto.errors import InvalidInputError, RackfitError
from rackfit_qos.core.catalogue import CHANGE_EVENTS

Numbered = tuple[int, Event]
_IN_FLIGHT: Final = 5000


def route(pool: PoolTopics, event: Event) -> tuple[Topic, Outgoing] | None:
    """None for an event that only a log can hold, such as a tick."""
    kind = event.WhichOneof("kind")
    if kind == "submit":
        return pool.requests, Outgoing(None, event.submit.SerializeToString())
    if kind in TASK_EVENTS:
        return pool.requests, Outgoing(None, event.SerializeToString(), EVENT_HEADERS)
    if kind in CHANGE_EVENTS:
        return pool.qos.changes, Outgoing(None, event.SerializeToString())
    if kind == "node":
        return pool.nodes, Outgoing(event.node.name.encode(), event.node.SerializeToString())
    if kind == "removeNode":
        return pool.nodes, Outgoing(event.removeNode.name.encode(), None)
    if kind == "nodeControl":
        control = event.nodeControl
        value = control.SerializeToString() if control.mode else None
        return pool.controls, Outgoing(control.name.encode(), value)
    return None


class Sender(AsyncExitStack):
    def __init__(self, cluster: Cluster, pool: PoolTopics, timeout_s: float) -> None:
        super().__init__()
        self._cluster = cluster
        self._pool = pool
        self._timeout_s = timeout_s
        self._callers: dict[Topic, Caller] = {}

    async def send(self, events: Iterable[Numbered]) -> AsyncIterator[Outcome]:
        """The direct answers. Topics have no order between them, so each waits for the last."""
        routed = ((n, event, to) for n, event in events if (to := route(self._pool, event)))
        for topic, run in groupby(routed, key=lambda each: each[2][0]):
            while chunk := [(n, event, to[1]) for n, event, to in islice(run, _IN_FLIGHT)]:
                if topic.compacted:
                    outcomes = await self._feed(topic, chunk)
                else:
                    outcomes = await self._call(topic, chunk)
                for outcome in outcomes:
                    yield outcome

    async def _feed(
        self, topic: Topic, chunk: Sequence[tuple[int, Event, Outgoing]]
    ) -> list[Outcome]:
        """A node gets no answer, so the placer's check is made here, where it can be shown."""
        await require_topic(self._cluster, topic)
        refused, deliveries = [], []
        async with self._cluster.producer() as producer, asyncio.timeout(self._timeout_s):
            for number, event, record in chunk:
                try:
                    if event.HasField("node"):
                        describe(event.node)
                    deliveries.append(await produce(producer, topic, record))
                except InvalidInputError as error:
                    refused.append(Outcome(event=number, refused=str(error)))
            await asyncio.gather(*deliveries)
        return refused

    async def _call(
        self, topic: Topic, chunk: Sequence[tuple[int, Event, Outgoing]]
    ) -> list[Outcome]:
        of_qos = topic == self._pool.qos.changes
        if topic not in self._callers:
            answers = self._pool.qos.results if of_qos else self._pool.replies
            opening = open_caller(self._cluster, topic, answers)
            self._callers[topic] = await self.enter_async_context(opening)
        try:
            async with asyncio.timeout(self._timeout_s):
                pending = [await self._callers[topic].send(record) for _, _, record in chunk]
                answered = [await answer for answer in pending]
        except TimeoutError:
            service = "QoS service" if of_qos else f"placer of the pool {self._pool.pool}"
            raise RackfitError(
                f"The {service} did not answer in {self._timeout_s:g} seconds. What was sent "
                f"stays in {topic.name}, and is decided when it runs."
            ) from None
        return [
            Outcome(event=number, qosResult=answer.parse(QosResult))
            if of_qos
            else Outcome(event=number, reply=answer.parse(ServerReply))
            for (number, _, _), answer in zip(chunk, answered, strict=True)
        ]
