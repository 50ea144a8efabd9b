"""The active process's work: decide and commit one batch after another."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Final

import structlog
from aiokafka import AIOKafkaProducer

from rackfit_bus.deciding.decider import UNHEARD_NS, Decider
from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.deciding.service import Service
from rackfit_bus.kafka.clients import REQUEST_TIMEOUT_S
from rackfit_bus.leading.election import Candidacy
from rackfit_bus.leading.inbox import MAX_BATCH_RECORDS, Inbox
from rackfit_bus.leading.metrics import Metrics
from rackfit_bus.leading.phases import OnPhase, Phase
from rackfit_bus.logs import log_many
from rackfit_bus.racing import background
from rackfit_bus.records import Record
from rackfit_proto.units import SECOND_NS

# An idle service commits too, or it would never learn that it was fenced or that Kafka is gone.
_HEARTBEAT_S: Final = 3.0
_WATCHED_HEARTBEAT_S: Final = 0.5  # It spares a standby the need to call the roll.
_SLOWEST_BYTES_A_SECOND: Final = 2 << 20

log = structlog.get_logger()


class Leader:
    def __init__(
        self,
        service: Service,
        decider: Decider,
        producer: AIOKafkaProducer,
        inbox: Inbox,
        committing: asyncio.Lock,
        metrics: Metrics,
        candidacy: Candidacy,
    ) -> None:
        self._candidacy = candidacy
        self._service = service
        self._decider = decider
        self._producer = producer
        self._inbox = inbox
        self._committing = committing
        self._metrics = metrics
        self._publishing: asyncio.Task[None] | None = None

    async def lead(self, enter: OnPhase) -> None:
        """Ends only by raising."""
        async with background() as self._publishers:
            await self._lead(enter)

    async def _lead(self, enter: OnPhase) -> None:
        inbox, followed = self._inbox, self._service.followed
        await self._commit([], unheard=True)
        self._metrics.lead(self._decider.machine, self._decider.term)
        await enter(Phase.ACTIVE)
        log.info("ready", term=self._decider.term)
        stall, listened_ns, next_look = None, time.time_ns(), 0.0
        while True:
            if followed and time.monotonic() >= next_look:
                await inbox.follow(followed)
                next_look = time.monotonic() + _HEARTBEAT_S
            records = await inbox.take(self._wait_s())
            if self._wait_s() <= 0:  # A lease may be about to run out, with its report unread.
                await inbox.look_for_unread()
            # Kafka was away, or this process was paused: nobody could be heard, as in a restart.
            unheard = bool(stall) or time.time_ns() - listened_ns > UNHEARD_NS
            listened_ns = time.time_ns()
            if stall != (stall := inbox.stall()):
                await enter(Phase.STALLED if stall else Phase.ACTIVE)
                if stall:
                    log.warning("stalled", topic=stall.topic, offset=stall.offset, cause=str(stall))
            await self._commit(records, unheard=unheard or bool(stall))

    def _wait_s(self) -> float:
        deadline_ns = self._decider.machine.next_deadline_ns()
        heartbeat_s = _WATCHED_HEARTBEAT_S if self._candidacy.is_watched else _HEARTBEAT_S
        if deadline_ns is None:
            return heartbeat_s
        return min(heartbeat_s, (deadline_ns - time.time_ns()) / SECOND_NS)

    async def _commit(self, records: list[Record], *, unheard: bool) -> None:
        # One event can take long to decide, and the election's heartbeats must go on meanwhile.
        outbox, left = await asyncio.to_thread(
            self._decide, records, self._inbox.offsets(), unheard, self._inbox.unread_ms()
        )
        self._inbox.put_back(left)
        if self._publishing:
            await self._publishing
        decided = records[: len(records) - len(left)]
        self._publishing = self._publishers.create_task(self._publish(decided, outbox))
        # With a backlog, the next batch is decided while Kafka takes this one. Without, that would
        # only make a small batch queue behind it.
        if len(records) < MAX_BATCH_RECORDS:
            await self._publishing

    async def _publish(self, decided: list[Record], outbox: Outbox) -> None:
        async with self._committing:
            async with asyncio.timeout(REQUEST_TIMEOUT_S + outbox.size / _SLOWEST_BYTES_A_SECOND):
                await outbox.commit(self._producer)
            await asyncio.to_thread(self._tell, decided, outbox, self._inbox.lag())

    def _decide(
        self, records: list[Record], offsets: Mapping[str, int], unheard: bool, unread_ms: int
    ) -> tuple[Outbox, Sequence[Record]]:
        with self._metrics.deciding:
            return self._decider.decide(records, offsets, unheard=unheard, unread_ms=unread_ms)

    def _tell(self, decided: list[Record], outbox: Outbox, lag: Mapping[str, int]) -> None:
        self._metrics.count_commit(decided, outbox, lag)
        log_many(outbox.log_lines)
