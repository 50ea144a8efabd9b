"""Repairs to aiokafka 0.15.0. Each has a test on a real broker that fails without it."""

from collections.abc import Iterable
from typing import Any, SupportsIndex

from aiokafka import TopicPartition, conn
from aiokafka.conn import OAuthAuthenticator
from aiokafka.consumer import fetcher
from aiokafka.errors import AuthenticationFailedError
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


def _contains_abort_marker(_records: Any, batch: Any) -> bool:
    """The cleaner can leave a marker's batch empty, on which the original raises for ever."""
    marker = next(batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER


def _increment_sequence_number(manager: Any, partition: Any, increment: int) -> None:
    """After 2^31-1 the broker expects 0; the original goes negative."""
    numbers = manager._sequence_numbers
    numbers[partition] = (numbers[partition] + increment) % 2**31


class _LenientBytes(bytearray):
    """A buffer whose slices decode with U+FFFD in place of what is not UTF-8."""

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(item, bytearray) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        self._buffer = _LenientBytes(self._buffer)


class _Batches(_MemoryRecordsPy):  # type: ignore[misc]
    """The broker takes any bytes as a header's key, and one such record would block its topic."""

    def next_batch(self) -> Any:
        raw = self._next_slice
        batch = super().next_batch()
        if isinstance(batch, DefaultRecordBatch):
            try:
                for _ in DefaultRecordBatch(raw):
                    pass
            except UnicodeDecodeError:
                return _LenientBatch(raw)
        return batch


class _OAuthExchange(OAuthAuthenticator):  # type: ignore[misc]
    """Only a refusal has a body. The original takes it for success, and spins for a time."""

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            raise AuthenticationFailedError("the broker refused the OAuth token")
        return await super().step(payload)


async def prove_writable(producer: Any, topics: Iterable[str]) -> None:
    """Adding a topic to a transaction needs the right to write it, and writes no record."""
    await producer.begin_transaction()
    for topic in topics:
        producer._txn_manager.maybe_add_partition_to_txn(TopicPartition(topic, 0))
    await producer.commit_transaction()


def install() -> None:
    fetcher.PartitionRecords._contains_abort_marker = _contains_abort_marker
    fetcher.MemoryRecords = _Batches
    conn.OAuthAuthenticator = _OAuthExchange
    TransactionManager.increment_sequence_number = _increment_sequence_number
