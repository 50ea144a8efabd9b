"""Copying what the services store into one file, and back into empty topics."""

import gzip
import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Final, Literal

import pydantic

from rackfit.plumbing.files import at_line, numbered_lines
from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.deciding.service import Service
from rackfit_bus.kafka.admin import ensure_topics, require_topic
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import end_offset, open_reader, read_all, read_table
from rackfit_bus.records import CHECKPOINT_KEY, COMMIT, MAX_OUTPUT_BYTES, Outgoing, Record, size_of
from rackfit_bus.topics import Topic
from rackfit_placer.service import placer_service
from rackfit_proto import Settings
from rackfit_proto.errors import InvalidInputError, RackfitError
from rackfit_proto.state_pb2 import Checkpoint
from rackfit_qos.service import qos_service

FORMAT: Final = 1
_RESTORE_TIMEOUT_S: Final = 600


class _Line(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class _Opening(_Line):
    rackfit: Literal["backup"]
    format: int
    pools: list[str]


class _Entry(_Line):
    topic: str  # Without the prefix, so that it can be restored under another.
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class _Closing(_Line):
    records: int


_ENTRY_OR_CLOSING: Final = pydantic.TypeAdapter[_Entry | _Closing](_Entry | _Closing)


def _services(cluster: Cluster, pools: list[str]) -> list[Service]:
    # The catalogue is read last, so that it is no older than any pool's copy of it.
    placers = (placer_service(cluster.pool(pool), Settings()) for pool in pools)
    return [*placers, qos_service(cluster.qos)]


async def back_up(cluster: Cluster, path: Path, *, journal: bool) -> Counter[str]:
    """The services may be running. The file appears only when it is whole."""
    await require_topic(cluster, cluster.qos.state)
    async with cluster.consumer() as probe:
        found = map(cluster.qos.any_pools_usage.fullmatch, await probe.topics())
    pools = sorted(match[1] for match in found if match)
    counts: Counter[str] = Counter()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            with gzip.open(draft, "wt", compresslevel=6) as file:
                opening = _Opening(rackfit="backup", format=FORMAT, pools=pools)
                print(opening.model_dump_json(), file=file)

                def write(record: Record) -> None:
                    counts[record.topic] += 1
                    print(_entry(cluster, record).model_dump_json(), file=file)

                for service in _services(cluster, pools):
                    async for record in _stored_by(cluster, service, journal=journal):
                        write(record)
                async for record in _history(cluster, pools):
                    write(record)
                print(_Closing(records=counts.total()).model_dump_json(), file=file)
            with draft.open("rb") as whole:
                os.fsync(whole)
            draft.chmod(0o600)
            draft.replace(path)
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise InvalidInputError(f"{path} cannot be written: {error.strerror}.") from None
    return counts


def _entry(cluster: Cluster, record: Record) -> _Entry:
    topic = record.topic.removeprefix(f"{cluster.topic_prefix}.")
    return _Entry(
        topic=topic,
        key=record.key,
        value=record.value,
        headers=list(record.without_token().headers),
    )


async def _stored_by(cluster: Cluster, service: Service, *, journal: bool) -> AsyncIterator[Record]:
    state = await read_table(cluster, service.state.name, wait=False)
    stored = state.pop(CHECKPOINT_KEY.encode(), None)
    for record in state.values():
        yield record
    checkpoint = stored.parse(Checkpoint) if stored else Checkpoint()
    offsets = dict(checkpoint.offsets)
    if stored:
        # Offsets mean nothing in new topics. With none, each input is read from its start.
        checkpoint.ClearField("offsets")
        yield stored._replace(value=checkpoint.SerializeToString())
    published = cluster.qos.catalogue, cluster.qos.accounts  # The QoS service stores these.
    for topic in (*service.feeds, *service.outputs):
        if topic.compacted and (topic in service.outputs or topic not in published):
            # With deletions, which the state may not have seen yet.
            latest = {each.key: each async for each in read_all(cluster, topic.name, wait=False)}
            for record in sorted(latest.values(), key=lambda each: each.offset):
                yield record
    if journal and service.journal:
        async for record in read_all(cluster, service.journal.name, wait=False):
            if int(record.header(COMMIT) or 0) > checkpoint.sequence:
                break  # The state was read before this commit.
            yield record
    for name in (each.name for each in (*service.feeds, service.requests) if not each.compacted):
        if name == service.requests.name or name in offsets:  # An older placer lacks a topic.
            async for record in _undecided(cluster, name, offsets):
                yield record


async def _history(cluster: Cluster, pools: list[str]) -> AsyncIterator[Record]:
    """With the attempts that the QoS service has yet to copy there. It may do so meanwhile."""
    history, pending = cluster.qos.history, dict[bytes | None, Record]()
    state = await read_table(cluster, cluster.qos.state.name, wait=False)
    stored = state.get(CHECKPOINT_KEY.encode())
    offsets = stored.parse(Checkpoint).offsets if stored else {}
    async with cluster.consumer() as probe:
        present = await probe.topics()  # A service of an earlier release has none of these.
    # Between the checkpoint and the pools' topics, so that no attempt is missed or kept twice.
    end = await end_offset(cluster, history.name, committed=True) if history.name in present else 0
    for name in sorted({cluster.pool(pool).attempts.name for pool in pools} & present):
        async for record in _undecided(cluster, name, offsets):
            pending[record.value] = record._replace(topic=history.name)
    if end:
        async with open_reader(cluster, history.name, rewind=True) as reader:
            async for record in reader.read_until(end):
                if record.offset < end and record.value not in pending:
                    yield record
    for record in pending.values():
        yield record


async def _undecided(
    cluster: Cluster, name: str, offsets: Mapping[str, int]
) -> AsyncIterator[Record]:
    end = await end_offset(cluster, name, committed=True)
    async with open_reader(cluster, name, offsets.get(name), rewind=True) as reader:
        async for record in reader.read_until(end):
            yield record


def read_backup(path: Path) -> tuple[list[str], dict[str, list[Outgoing]]]:
    """The pools, and the records by their topic's name less the prefix."""
    lines = numbered_lines(path)
    number, line = next(lines, (1, ""))
    try:
        opening = _Opening.model_validate_json(line)
    except pydantic.ValidationError:
        raise at_line(path, number, "It does not begin as a file of `rackfit backup`.") from None
    if opening.format > FORMAT:
        fault = f"It has format {opening.format}, and this rackfit reads up to format {FORMAT}."
        raise at_line(path, number, fault)
    return opening.pools, _read_entries(path, lines)


def _read_entries(path: Path, lines: Iterator[tuple[int, str]]) -> dict[str, list[Outgoing]]:
    topics: dict[str, list[Outgoing]] = {}
    for count, (number, line) in enumerate(lines):
        try:
            entry = _ENTRY_OR_CLOSING.validate_json(line)
        except pydantic.ValidationError:
            raise at_line(path, number, "It is damaged, or cut short.") from None
        if isinstance(entry, _Closing):
            if entry.records != count or next(lines, None):
                raise at_line(
                    path, number, f"It should be the last, after {entry.records} records."
                )
            return topics
        record = Outgoing(entry.key, entry.value, entry.headers)
        if size_of(record) > MAX_OUTPUT_BYTES:
            raise at_line(path, number, "Its record is too large for Kafka.")
        topics.setdefault(entry.topic, []).append(record)
    raise InvalidInputError(f"{path} is cut short: its closing line is missing.")


async def restore(cluster: Cluster, path: Path) -> Mapping[str, int]:
    """One transaction, so a failure leaves the topics empty."""
    pools, records = read_backup(path)
    services = _services(cluster, pools)
    topics: dict[str, Topic] = {topic.name: topic for each in services for topic in each.topics}
    outbox = Outbox(cluster.qos.dead_letters)
    for name, entries in records.items():
        if (topic := topics.get(f"{cluster.topic_prefix}.{name}")) is None:
            raise InvalidInputError(f"{path} holds records of a topic that is not rackfit's.")
        for entry in entries:
            outbox.add(topic, *entry)
    transactional_id = f"{cluster.topic_prefix}.restore"
    for service in services:  # Each call has one timeout, which many pools together would pass.
        await ensure_topics(cluster, service.topics, transactional_id)
    # Starting the producer aborts what a failed restore left open, which would hide later records.
    async with cluster.producer(transactional_id, _RESTORE_TIMEOUT_S) as producer:
        for name in topics:
            if await _holds_records(cluster, name):
                raise RackfitError(
                    f"{name} holds records already. Restore to a new cluster or --topic-prefix, "
                    "before any service starts there."
                )
        await outbox.commit(producer)
    return {name: len(each) for name, each in outbox.records.items()}


async def _holds_records(cluster: Cluster, topic: str) -> bool:
    end = await end_offset(cluster, topic, committed=True)
    async with open_reader(cluster, topic) as reader:
        return await anext(reader.read_until(end), None) is not None
