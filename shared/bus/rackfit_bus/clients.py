"""Kafka clients with safe settings, whose start and stop cannot hang."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Final

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError
from aiokafka.producer import sender

from rackfit_bus import aiokafka_fixes
from rackfit_proto.errors import InvalidInputError, quoted

aiokafka_fixes.install()
# A transaction that follows another closely is told to retry; the default waits 20 ms for that.
sender.BACKOFF_OVERRIDE = 0.002

# What a broker's absence or refusal looks like. TimeoutError is an OSError.
KAFKA_FAILURES: Final[tuple[type[Exception], ...]] = (KafkaError, OSError)
REQUEST_TIMEOUT_S: Final = 20
_STOP_TIMEOUT_S: Final = 1
_BATCH_BYTES: Final = 512 << 10


@dataclass(frozen=True)
class Cluster:
    """How to reach Kafka."""

    bootstrap: str

    def __post_init__(self) -> None:
        for address in self.bootstrap.split(","):
            host, _, port = address.strip().rpartition(":")
            if not host or not port.isdecimal() or int(port) > 0xFFFF:
                raise InvalidInputError(f"The broker address {quoted(address)} is not HOST:PORT.")

    def consumer(
        self, *, committed: bool = True, rewind: bool = False
    ) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
        """An offset that the topic does not hold is an error, or with `rewind` its first record."""
        consumer = AIOKafkaConsumer(
            **self._common(),
            isolation_level="read_committed" if committed else "read_uncommitted",
            auto_offset_reset="earliest" if rewind else "none",
            enable_auto_commit=False,
        )
        return _running(consumer, consumer.stop, consumer._client.close)

    def producer(
        self, transactional_id: str | None = None, transaction_timeout_s: int = 10
    ) -> AbstractAsyncContextManager[AIOKafkaProducer]:
        """Starting one with a `transactional_id` fences every earlier producer of that id."""
        producer = AIOKafkaProducer(
            **self._common(),
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=transaction_timeout_s * 1000,
            max_batch_size=_BATCH_BYTES,
            retry_backoff_ms=10,
        )
        return _running(producer, producer.stop, producer.client.close)

    def admin(self) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self._common())
        return _running(admin, admin.close, admin._client.close)

    def _common(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.bootstrap,
            "client_id": "rackfit",
            "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
        }


@asynccontextmanager
async def _running(client: Any, stop: Any, disconnect: Any) -> AsyncIterator[Any]:
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            await client.start()
        yield client
    finally:
        # A producer's stop waits for its batches, which never expire while the broker is away.
        stopping = asyncio.ensure_future(stop())
        await asyncio.wait([stopping], timeout=_STOP_TIMEOUT_S)
        stopping.cancel()
        with suppress(asyncio.CancelledError, *KAFKA_FAILURES):
            if stopping.done():
                stopping.result()
        await disconnect()
