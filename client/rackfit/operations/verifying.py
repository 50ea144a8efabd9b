"""Replaying a pool's journal, and comparing each reply with the one that was published."""

from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any, Final

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from rackfit.live.journal import event_number, read_journal
from rackfit.replay.engine import Engine
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import TopicReader, end_offset, offset_at, open_reader
from rackfit_bus.records import Record
from rackfit_bus.topics import PoolTopics
from rackfit_proto import Event, Outcome, ServerReply
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import MINUTE_NS, to_ns

_CLOCK_SLACK_NS: Final = 10 * MINUTE_NS
Fields = dict[str, Any]


@dataclass(frozen=True)
class Difference:
    event_number: int
    event: Fields
    offset: int | None  # In the replies topic.
    published: Fields | None
    replayed: Fields | None

    @property
    def fields(self) -> list[str]:
        ours, theirs = self.replayed or {}, self.published or {}
        return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


@dataclass
class Verdict:
    first_event: int = 1
    events: int = 0
    takeovers: int = 0
    replies_equal: int = 0
    replies_gone: int = 0  # Older than any that the topic still holds.
    difference: Difference | None = None


class _Published:
    """The replies that follow from the events after a given one."""

    def __init__(self, cluster: Cluster, reader: TopicReader) -> None:
        self.from_event = 0  # Those of earlier events are gone.
        self._cluster, self._reader = cluster, reader

    async def align(self, after_event: int, *, from_first: bool) -> None:
        while record := await self.peek():
            number = event_number(record)
            if number is None and record.offset == 0 == after_event:
                return
            if number and number > after_event:
                self.from_event = number if from_first else 0
                return
            from_first = from_first and not number
            self.drop()
        self.from_event = 2**64 if from_first else 0

    async def peek(self, *, expected: bool = True) -> Record | None:
        """A commit reaches one topic after another, so a reply that is due is waited for."""
        reader = self._reader
        if not reader.fetched:
            await reader.advance(reader.next_offset + 1)
        if not reader.fetched:
            end = await end_offset(self._cluster, reader.topic, committed=not expected)
            while not reader.fetched and not await reader.advance(end):
                pass
        return reader.fetched[0] if reader.fetched else None

    def drop(self) -> None:
        self._reader.fetched.popleft()


async def verify(cluster: Cluster, topics: PoolTopics, since_ns: int | None = None) -> Verdict:
    """It stops at the first difference, since the two pools are no longer alike after it."""
    verdict, engine, published, event = Verdict(), Engine(), None, Event()
    async with AsyncExitStack() as stack:
        async for event in await stack.enter_async_context(
            aclosing(read_journal(cluster, topics, since_ns))
        ):
            outcomes = engine.apply(event)
            if published is None:
                after = event.snapshot.events
                verdict.first_event = after + 1
                published = await _open(stack, cluster, topics, after, to_ns(event.time))
            verdict.events = engine.events - verdict.first_event + 1
            verdict.takeovers += event.HasField("activated")
            for outcome in outcomes:
                if engine.events < published.from_event and not outcome.refused:
                    verdict.replies_gone += 1
                    continue
                record = None if outcome.refused else await published.peek()
                if not (record and _same(record, outcome.reply)):
                    verdict.difference = _difference(engine.events, event, record, outcome)
                    return verdict
                published.drop()
                verdict.replies_equal += 1
        extra = await published.peek(expected=False) if published else None
        if extra and (event_number(extra) or 0) <= engine.events:
            verdict.difference = _difference(engine.events, event, extra, None)
    return verdict


async def _open(
    stack: AsyncExitStack, cluster: Cluster, topics: PoolTopics, after_event: int, time_ns: int
) -> _Published:
    name = topics.replies.name
    first = await offset_at(cluster, name, 0)
    start = await offset_at(cluster, name, time_ns - _CLOCK_SLACK_NS) if after_event else first
    reader = await stack.enter_async_context(open_reader(cluster, name, start))
    published = _Published(cluster, reader)
    await published.align(after_event, from_first=start == first)
    return published


def _same(record: Record, reply: ServerReply) -> bool:
    """Equal messages can differ in their bytes, by the order of a map."""
    try:
        published = record.parse(ServerReply)
    except InvalidInputError:
        return False
    if not published.HasField("record"):  # The first release's replies had none.
        reply.ClearField("record")
    elif not published.record.HasField("queued"):  # Nor did its state say when a task was queued.
        reply.record.ClearField("queued")
    return record.key == reply.task.encode() and published == reply


def _fields(message: Message) -> Fields:
    return MessageToDict(message, preserving_proto_field_name=True)


def _difference(
    number: int, event: Event, record: Record | None, outcome: Outcome | None
) -> Difference:
    published = replayed = None
    if record:
        try:
            published = {"key": record.key_text(), **_fields(record.parse(ServerReply))}
        except InvalidInputError as error:
            published = {"unreadable": str(error)}
    if outcome and outcome.refused:
        replayed = {"refused": outcome.refused}
    elif outcome:
        replayed = {"key": outcome.reply.task, **_fields(outcome.reply)}
    shown = {"snapshot": {}} if event.HasField("snapshot") else _fields(event)
    return Difference(number, shown, record.offset if record else None, published, replayed)
