"""A process's life: follow, win the election, fence and lead. After a fault, all over again."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

import structlog

from rackfit_bus.collector import collect_everything
from rackfit_bus.deciding.decider import CoreFailedError, Decider, Poisoned
from rackfit_bus.deciding.reply_topics import Allowed
from rackfit_bus.deciding.service import Service
from rackfit_bus.kafka.admin import UnsafeTopicError, check_reply_topics, ensure_topics
from rackfit_bus.kafka.aiokafka_fixes import prove_writable
from rackfit_bus.kafka.clients import KAFKA_FAILURES, REQUEST_TIMEOUT_S, Cluster
from rackfit_bus.kafka.reader import LostInputError
from rackfit_bus.leading.election import Candidacy, DeposedError, stand
from rackfit_bus.leading.inbox import open_inbox
from rackfit_bus.leading.leader import Leader
from rackfit_bus.leading.metrics import Metrics
from rackfit_bus.leading.phases import OnPhase, Phase
from rackfit_bus.leading.standby import FellBehindError, Standby, open_standby
from rackfit_bus.racing import first_of

_FIRST_BACKOFF_S: Final = 0.1
_LONGEST_BACKOFF_S: Final = 3.0
_STOP_GRACE_S: Final = 5.0

log = structlog.get_logger()


@dataclass(frozen=True)
class LoopOptions:
    failover_s: float = 2.0
    skip_lost_input: bool = False
    reply_topics: Sequence[str] = ()


class Loop:
    def __init__(
        self,
        cluster: Cluster,
        service: Service,
        options: LoopOptions,
        metrics: Metrics,
        on_phase: OnPhase,
    ) -> None:
        self._cluster = cluster
        self._service = service
        self._options = options
        self._metrics = metrics
        self._on_phase = on_phase
        self._phase: Phase | None = None
        self._committing = asyncio.Lock()
        self._backoff_s = _FIRST_BACKOFF_S
        self._poisoned: Poisoned = {}
        self._topics_were_safe = False

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, and let a commit that is under way finish."""
        await first_of(self._serve_through_failures(stop), self._wait_until_stoppable(stop))

    async def _wait_until_stoppable(self, stop: asyncio.Event) -> None:
        await stop.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._committing.acquire(), _STOP_GRACE_S)

    async def _serve_through_failures(self, stop: asyncio.Event) -> None:
        """Nothing is rolled back by hand: all that was in memory is dropped."""
        while not stop.is_set():
            await self._enter(Phase.WAITING)
            try:
                await self._serve()
            except CoreFailedError:
                log.exception("restoring without the record that the core failed on")
            except DeposedError:
                log.warning("another process was elected")
            except FellBehindError:
                log.warning("too far behind to catch up; reading the state afresh")
            except UnsafeTopicError as error:
                if not self._topics_were_safe:
                    raise
                log.error("a topic was changed; waiting for it to be mended", error=str(error))
            except LostInputError as error:
                raise LostInputError(
                    f"{error} To go on without what is lost, start once with --skip-lost-input, "
                    "and have submitters send again what was not answered."
                ) from None
            except KAFKA_FAILURES as error:
                log.warning("Kafka failed; starting again from the last commit", error=repr(error))
            await self._enter(Phase.WAITING)
            collect_everything()
            await asyncio.sleep(self._backoff_s)
            self._backoff_s = min(2 * self._backoff_s, _LONGEST_BACKOFF_S)

    async def _serve(self) -> None:
        cluster, service, candidacy = self._cluster, self._service, Candidacy()
        for each in await ensure_topics(cluster, service.topics, service.transactional_id):
            if cause := each.missing_replicas():
                log.warning("a topic is under-replicated", topic=each.topic.name, cause=cause)
        reply_topics = await check_reply_topics(cluster, self._options.reply_topics)
        self._topics_were_safe = True
        await self._enter(Phase.RESTORING)
        async with (
            open_standby(cluster, service) as standby,
            stand(cluster, service, candidacy, self._options.failover_s),
        ):
            await self._follow_then_lead(standby, candidacy, reply_topics)

    async def _follow_then_lead(
        self, standby: Standby, candidacy: Candidacy, reply_topics: Allowed
    ) -> None:
        cluster, service = self._cluster, self._service
        while True:
            if standby.replica.machine:  # Before the fence, which would stop a sound leader.
                standby.replica.machine.check_can_lead()
            if candidacy.won.done():
                break
            await self._enter(Phase.STANDBY)
            candidacy.see(standby.replica.checkpoint)
            await standby.step(candidacy.won)
        await self._enter(Phase.TAKING_OVER)
        # The fence: once this producer has started, the state cannot change under us.
        fence = cluster.producer(service.transactional_id, service.transaction_timeout_s)
        async with fence as producer:
            if reply_topics:
                await asyncio.wait_for(prove_writable(producer, reply_topics), REQUEST_TIMEOUT_S)
            last, machine = await standby.take_over()
            machine.check_can_lead()
            decider = Decider(service, machine, last, time.time_ns, self._poisoned, reply_topics)
            candidacy.lead(decider.term)
            inputs = open_inbox(cluster, service, last.offsets, self._options.skip_lost_input)
            async with inputs as inbox:
                leader = Leader(
                    service, decider, producer, inbox, self._committing, self._metrics, candidacy
                )
                await leader.lead(self._enter)

    async def _enter(self, phase: Phase) -> None:
        if phase is not self._phase:
            self._phase = phase
            if phase in (Phase.STANDBY, Phase.ACTIVE):
                self._backoff_s = _FIRST_BACKOFF_S
            self._metrics.enter(phase)
            log.info("phase", phase=phase)
            await self._on_phase(phase)
