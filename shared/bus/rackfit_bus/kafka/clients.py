"""Kafka clients with safe settings, whose start and stop cannot hang."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.producer import sender

from rackfit_bus.kafka import aiokafka_fixes
from rackfit_bus.kafka.security import Security
from rackfit_bus.topics import DEFAULT_PREFIX, PoolTopics, QosTopics
from rackfit_proto.errors import InvalidInputError, RackfitError, quoted

aiokafka_fixes.install()
# A transaction that follows another closely is told to retry; the default waits 20 ms for that.
sender.BACKOFF_OVERRIDE = 0.002

# What a broker's absence or refusal looks like. TimeoutError is an OSError.
KAFKA_FAILURES: Final[tuple[type[Exception], ...]] = (errors.KafkaError, OSError)
_ADVICE_ON_REFUSAL: Final[dict[tuple[type[Exception], ...], str]] = {
    (
        errors.AuthenticationFailedError,
        errors.AuthenticationMethodNotSupported,
        errors.SaslAuthenticationFailed,
        errors.UnsupportedSaslMechanismError,
    ): "Check the SASL mechanism, the user, and the password or token.",
    (
        errors.TopicAuthorizationFailedError,
        errors.GroupAuthorizationFailedError,
        errors.ClusterAuthorizationFailedError,
        errors.TransactionalIdAuthorizationFailed,
    ): "`rackfit acls` prints the permissions that each role needs.",
    (
        errors.MessageSizeTooLargeError,
        errors.RecordListTooLargeError,
        errors.InvalidTimestampError,
        errors.InvalidTopicError,
        errors.PolicyViolationError,
    ): "The topic's settings forbid the write; `rackfit doctor` checks them.",
}
# The failures in which Kafka answered no. Waiting does not cure them, as it does an outage.
KAFKA_REFUSALS: Final = tuple(kind for kinds in _ADVICE_ON_REFUSAL for kind in kinds)
REQUEST_TIMEOUT_S: Final = 20
_STOP_TIMEOUT_S: Final = 1
_HEARTBEAT_MS: Final = 250  # A standby learns of a vacancy at its next one.
_BATCH_BYTES: Final = 512 << 10


@dataclass(frozen=True)
class Cluster(Security):
    """How to reach Kafka, and what rackfit's topics are called there, and who is asking."""

    bootstrap: str = "127.0.0.1:9092"
    topic_prefix: str = DEFAULT_PREFIX
    token: str = field(default="", repr=False)
    token_file: Path | None = None

    def __post_init__(self) -> None:
        for address in self.bootstrap.split(","):
            host, _, port = address.strip().rpartition(":")
            if not host or not port.isdecimal() or int(port) > 0xFFFF:
                raise InvalidInputError(f"The broker address {quoted(address)} is not HOST:PORT.")
        _ = self.client_options, self.qos  # A bad setting is refused now, not at first use.

    @cached_property
    def qos(self) -> QosTopics:
        return QosTopics(self.topic_prefix)

    def pool(self, name: str) -> PoolTopics:
        return PoolTopics(name, self.topic_prefix)

    def explained(self, error: Exception) -> RackfitError:
        """One of `KAFKA_FAILURES`, with what to do about it."""
        advice = next(
            (words for kinds, words in _ADVICE_ON_REFUSAL.items() if isinstance(error, kinds)),
            "Check --bootstrap, TLS and SASL; `rackfit up` starts a broker on this machine.",
        )
        return RackfitError(
            f"Kafka at {self.bootstrap} cannot be used ({str(error) or 'it timed out'}). {advice}"
        )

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
        return self._running(consumer, consumer.stop, consumer._client.close)

    def member(
        self, group: str, topic: str, assignor: type, session_s: float, rebalance_s: float
    ) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
        """It is in the group until it stops, is silent, or is late for a rebalance."""
        consumer = AIOKafkaConsumer(
            topic,
            **self._common(),
            group_id=group,
            enable_auto_commit=False,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=round(session_s * 1000),
            rebalance_timeout_ms=round(rebalance_s * 1000),
            heartbeat_interval_ms=_HEARTBEAT_MS,
        )
        return self._running(consumer, consumer.stop, consumer._client.close)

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
        return self._running(producer, producer.stop, producer.client.close)

    def admin(self) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self._common())
        return self._running(admin, admin.close, admin._client.close)

    def _common(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.bootstrap,
            "client_id": "rackfit",
            "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
            **self.client_options,
        }

    @asynccontextmanager
    async def _running(self, client: Any, stop: Any, disconnect: Any) -> AsyncIterator[Any]:
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                try:
                    await client.start()
                except errors.KafkaConnectionError:
                    await self._raise_the_cause()
                    raise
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

    async def _raise_the_cause(self) -> None:
        """aiokafka says only "unable to bootstrap", for a wrong password or certificate too."""
        host, port, _ = collect_hosts(self.bootstrap)[0]
        (await create_conn(host, port, **self.client_options)).close()
