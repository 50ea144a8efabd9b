"""The loop of both services: fence, restore, then decide and commit one batch after another."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import structlog
from aiokafka import AIOKafkaProducer
from aiokafka.errors import InvalidProducerEpoch, ProducerFenced

from rackfit_bus.admin import ensure_topics
from rackfit_bus.clients import KAFKA_FAILURES, REQUEST_TIMEOUT_S, Cluster
from rackfit_bus.inbox import Inbox, open_inbox
from rackfit_bus.outbox import Outbox
from rackfit_bus.records import NewerFormatError, Record, check_input, format_headers
from rackfit_bus.service import Machine, Service
from rackfit_bus.state import CHECKPOINT_KEY, read_state
from rackfit_proto.errors import InvalidInputError, RackfitError
from rackfit_proto.state_pb2 import Checkpoint
from rackfit_proto.units import SECOND_NS

# An idle service commits too, or it would never learn that it was fenced or that Kafka is gone.
_HEARTBEAT_S: Final = 3.0
_STALL_S: Final = 2.0
_FIRST_BACKOFF_S: Final = 0.1
_LONGEST_BACKOFF_S: Final = 3.0
_STOP_GRACE_S: Final = 5.0

log = structlog.get_logger()


class DeposedError(RackfitError):
    pass


class _CoreFailedError(Exception):
    """The core raised part-way through a record, so its state cannot be trusted."""


class Loop:
    def __init__(
        self, cluster: Cluster, service: Service, on_active: Callable[[bool], Awaitable[None]]
    ) -> None:
        self._cluster = cluster
        self._service = service
        self._on_active = on_active
        self._writer = uuid.uuid4().hex
        self._committing = asyncio.Lock()
        self._backoff_s = _FIRST_BACKOFF_S
        self._listened_at = 0.0
        self._poisoned: dict[tuple[str, int], str] = {}

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, and let a commit that is under way finish."""
        serving = asyncio.create_task(self._serve_through_failures())
        stopped = asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._committing.acquire(), _STOP_GRACE_S)
        finally:
            stopped.cancel()
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving

    async def _serve_through_failures(self) -> None:
        fenced = False
        while True:
            try:
                if fenced:
                    await self._check_not_deposed()
                    fenced = False
                await self._serve()
            except _CoreFailedError:
                log.exception("restoring without the record that the core failed on")
            except KAFKA_FAILURES as error:
                fenced = fenced or isinstance(error, ProducerFenced | InvalidProducerEpoch)
                log.warning("Kafka failed; starting again from the last commit", error=repr(error))
            await self._on_active(False)
            await asyncio.sleep(self._backoff_s)
            self._backoff_s = min(2 * self._backoff_s, _LONGEST_BACKOFF_S)

    async def _serve(self) -> None:
        service = self._service
        await ensure_topics(self._cluster, service.topics)
        # The fence comes first: once this producer has started, the state cannot change under us.
        fence = self._cluster.producer(service.transactional_id, service.transaction_timeout_s)
        async with fence as producer:
            checkpoint, state = await self._read_state(wait=True)
            machine = service.restore(state)
            del state
            feeds = [feed.name for feed in service.feeds]
            inputs = open_inbox(self._cluster, service.requests.name, feeds, checkpoint.offsets)
            async with inputs as inbox:
                outbox = Outbox(service.dead_letters)
                machine.activate(time.time_ns(), outbox)
                self._listened_at = time.time()
                await self._commit(producer, machine, inbox, outbox)
                self._backoff_s = _FIRST_BACKOFF_S
                await self._on_active(True)
                log.info("ready")
                next_look = 0.0
                while True:
                    if service.followed and time.monotonic() >= next_look:
                        await inbox.follow(service.followed)
                        next_look = time.monotonic() + _HEARTBEAT_S
                    await self._commit(producer, machine, inbox, await self._decide(machine, inbox))

    async def _decide(self, machine: Machine, inbox: Inbox) -> Outbox:
        """Wait for inputs, a deadline or the heartbeat, whichever is first."""
        wait_s = _HEARTBEAT_S
        if (deadline_ns := machine.next_deadline_ns()) is not None:
            wait_s = min(wait_s, (deadline_ns - time.time_ns()) / SECOND_NS)
        outbox = Outbox(self._service.dead_letters)
        records = await inbox.take(wait_s)
        # Kafka was away, or this process was paused: nobody could be heard, as in a restart.
        if time.time() - self._listened_at > _HEARTBEAT_S + _STALL_S:
            machine.activate(time.time_ns(), outbox)
        self._listened_at = time.time()
        for record in records:
            self._handle(machine, record, outbox)
        deadline_ns, now_ns = machine.next_deadline_ns(), time.time_ns()
        if deadline_ns is not None and deadline_ns <= now_ns:
            machine.tick(now_ns, outbox)
        return outbox

    def _handle(self, machine: Machine, record: Record, outbox: Outbox) -> None:
        if cause := self._poisoned.get((record.topic, record.offset)):
            outbox.dead_letter(record, cause)
            return
        try:
            check_input(record)
            machine.handle(record, time.time_ns(), outbox)
        except InvalidInputError as error:
            outbox.dead_letter(record, str(error))
        except NewerFormatError:
            raise
        except Exception as error:
            # A fault of ours. Stopping would only meet the same record after every restart.
            self._poisoned[record.topic, record.offset] = f"rackfit failed on it: {error!r}"
            raise _CoreFailedError from error

    async def _commit(
        self, producer: AIOKafkaProducer, machine: Machine, inbox: Inbox, outbox: Outbox
    ) -> None:
        """Outputs, changed state and input offsets are published together, or not at all."""
        service = self._service
        headers = format_headers(service.state_format)
        for key, value in machine.end_batch(outbox):
            outbox.add(service.state, key.encode(), value, headers)
        checkpoint = Checkpoint(offsets=inbox.offsets(), writer=self._writer)
        outbox.add(service.state, CHECKPOINT_KEY.encode(), checkpoint.SerializeToString(), headers)
        timeout_s = max(REQUEST_TIMEOUT_S, service.transaction_timeout_s)
        async with self._committing, asyncio.timeout(timeout_s):
            await outbox.commit(producer)
            for level, event, fields in outbox.log_lines:
                getattr(log, level)(event, **fields)

    async def _read_state(self, *, wait: bool) -> tuple[Checkpoint, dict[str, bytes]]:
        state = await read_state(
            self._cluster, self._service.state, self._service.state_format, wait=wait
        )
        return Checkpoint.FromString(state.pop(CHECKPOINT_KEY, b"")), state

    async def _check_not_deposed(self) -> None:
        """A transaction that timed out looks like a fence too; the checkpoint tells them apart."""
        checkpoint, _ = await self._read_state(wait=False)
        if checkpoint.writer not in ("", self._writer):
            raise DeposedError(
                f"Another process has taken over as {self._service.transactional_id}; "
                "this one stops."
            )
