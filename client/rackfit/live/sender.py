"""Producing events to a live stack, and collecting their answers."""

import asyncio
import copy
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from itertools import groupby, islice
from typing import Final, TypeVar

from rackfit.errors import RackfitTimeoutError
from rackfit.live.credentials import current_token
from rackfit_bus.kafka.admin import has_topic, require_topic
from rackfit_bus.kafka.caller import Caller, open_caller, produce, write
from rackfit_bus.kafka.clients import KAFKA_FAILURES, KAFKA_REFUSALS, Cluster
from rackfit_bus.kafka.reader import end_offset, open_reader
from rackfit_bus.records import (
    BY,
    CAUSE,
    CORRELATION_ID,
    DEFAULT_USER,
    EVENT_HEADERS,
    TOKEN_FAULT,
    VOUCHER,
    Headers,
    Outgoing,
    Record,
    bearer,
)
from rackfit_bus.topics import PoolTopics, Topic
from rackfit_proto import (
    Adopt,
    Event,
    Finish,
    Outcome,
    Principal,
    QosResult,
    ReadOutput,
    ServerReply,
    TaskRef,
    Update,
)
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.event_kinds import RESERVATION_EVENTS, task_name_in
from rackfit_qos.core.accounts import ACCOUNT_EVENTS
from rackfit_qos.core.catalogue import CHANGE_EVENTS

Numbered = tuple[int, Event]
T = TypeVar("T")
_IN_FLIGHT: Final = 5000
_RETRY_S: Final = 0.25
_OF_NO_TASK: Final = Outgoing(None, Event(status=TaskRef()).SerializeToString())


def route(pool: PoolTopics, event: Event) -> tuple[Topic, Outgoing] | None:
    """None for an event that only a log can hold, such as a tick."""
    kind = event.WhichOneof("kind")
    if kind == "submit":
        return pool.requests, Outgoing(None, event.submit.SerializeToString())
    if kind and isinstance(getattr(event, kind), TaskRef | Finish | Adopt | Update | ReadOutput):
        return pool.requests, Outgoing(None, event.SerializeToString(), EVENT_HEADERS)
    if kind in CHANGE_EVENTS:
        return pool.qos.changes, Outgoing(None, event.SerializeToString())
    if kind in ACCOUNT_EVENTS:  # A log is about one pool: the one that it is sent to.
        event = copy.copy(event)
        getattr(event, kind).pool = pool.pool
        return pool.qos.changes, Outgoing(None, event.SerializeToString())
    if kind in RESERVATION_EVENTS:
        return pool.reservations, Outgoing(None, event.SerializeToString())
    if kind == "node":
        return pool.nodes, Outgoing(event.node.name.encode(), event.node.SerializeToString())
    if kind == "removeNode":
        return pool.nodes, Outgoing(event.removeNode.name.encode(), None)
    if kind == "nodeControl":
        control = event.nodeControl
        value = control.SerializeToString() if control.mode else None
        return pool.controls, Outgoing(control.name.encode(), value)
    return None


def is_refusal(error: Exception) -> bool:
    """Whether Kafka refused who we are, what we may do, or the record."""
    return isinstance(error, KAFKA_REFUSALS)


def told_of(cluster: Cluster, error: Exception) -> Exception:
    """A failure of Kafka's gets its advice. Any other stays as it is."""
    return cluster.explained(error) if isinstance(error, KAFKA_FAILURES) else error


async def patiently(cluster: Cluster, attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries until Kafka is back. A refusal would only come again, so it is raised."""
    while True:
        try:
            return await attempt()
        except KAFKA_FAILURES as error:
            if is_refusal(error):
                raise cluster.explained(error) from None
        await asyncio.sleep(_RETRY_S)


class Sender:
    """Entering it fails at once if Kafka is not there. After that, it waits out an outage."""

    def __init__(
        self, cluster: Cluster, pool: PoolTopics, timeout_s: float, user: str = ""
    ) -> None:
        """`user` is for a task that names none, unless the pool takes the user from the token."""
        self._user = user
        self._cluster = cluster
        self._pool = pool
        self._timeout_s = timeout_s
        self._callers: dict[Topic, tuple[Caller, AsyncExitStack]] = {}
        self._opening = asyncio.Lock()
        self._token: Callable[[], str | None] = lambda: current_token(cluster)

    def on_behalf_of(self, token: str | None) -> "Sender":
        """It shares this one's connections, and sends that token or none, but never our own."""
        other = copy.copy(self)
        other._token = lambda: token
        return other

    async def __aenter__(self) -> "Sender":
        try:
            await has_topic(self._cluster, self._pool.replies)
        except KAFKA_FAILURES as error:
            raise self._cluster.explained(error) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._callers:
            await self._callers.popitem()[1][1].aclose()

    async def send(self, events: Iterable[Numbered]) -> AsyncIterator[Outcome]:
        """The direct answers. Topics have no order between them, so each waits for the last."""
        routed = ((n, event, to) for n, event in events if (to := route(self._pool, event)))
        for topic, run in groupby(routed, key=lambda each: each[2][0]):
            while chunk := [(n, event, to[1]) for n, event, to in islice(run, _IN_FLIGHT)]:
                if topic.compacted or topic == self._pool.reservations:
                    for outcome in await (
                        self._feed(topic, chunk) if topic.compacted else self._reserve(chunk)
                    ):
                        yield outcome
                    continue
                answers = await self._call(topic, [(event, record) for _, event, record in chunk])
                for (number, _, _), answer in zip(chunk, answers, strict=True):
                    if topic == self._pool.qos.changes:
                        yield Outcome(event=number, qosResult=answer.parse(QosResult))
                    else:
                        yield Outcome(event=number, reply=answer.parse(ServerReply))

    async def ask(self, events: Sequence[Event]) -> list[Record]:
        """The records that answer events about tasks, for a caller that needs their offsets."""
        routed = [(event, to[1]) for event in events if (to := route(self._pool, event))]
        return await self._call(self._pool.requests, routed) if routed else []

    async def whoami(self) -> Principal | str | None:
        """Whom the pool takes the sender for, or what is wrong with the token.

        None if the pool has identity off.
        """
        (answer,) = await self.ask([Event(status=TaskRef())])
        if BY not in dict(answer.headers):
            return None
        by = Principal.FromString(answer.header(BY) or b"")
        fault = (answer.header(TOKEN_FAULT) or b"").decode(errors="replace")
        return by if by.user else fault or "There is no token."

    async def _feed(
        self, topic: Topic, chunk: Sequence[tuple[int, Event, Outgoing]]
    ) -> list[Outcome]:
        """A node gets no answer, so the placer's check is made here, where it can be shown."""
        from rackfit_placer.core.checks import check_node  # A submitter need not wait for this.

        async def attempt() -> list[Outcome]:
            await require_topic(self._cluster, topic)
            refused, deliveries, voucher = [], [], []
            async with self._cluster.producer() as producer:
                if proof := await self._proof():
                    # A compacted topic would keep a token for good, so that goes with the requests.
                    voucher = [(VOUCHER, uuid.uuid4().hex.encode())]
                    vouching = _OF_NO_TASK._replace(headers=[*EVENT_HEADERS, *proof, *voucher])
                    await write(producer, self._pool.requests, vouching)
                for number, event, record in chunk:
                    try:
                        if event.HasField("node"):
                            check_node(event.node)
                        deliveries.append(
                            await produce(
                                producer,
                                topic,
                                record._replace(headers=[*record.headers, *voucher]),
                            )
                        )
                    except InvalidInputError as error:
                        refused.append(Outcome(event=number, refused=str(error)))
                await asyncio.gather(*deliveries)
            return refused

        try:
            return await asyncio.wait_for(patiently(self._cluster, attempt), self._timeout_s)
        except TimeoutError:
            raise RackfitTimeoutError(
                f"Kafka did not acknowledge the records for {topic.name} in "
                f"{self._timeout_s:g} seconds. Sending them again is safe."
            ) from None

    async def _reserve(self, chunk: Sequence[tuple[int, Event, Outgoing]]) -> list[Outcome]:
        """A refusal is a dead letter, which is there once a later request is answered."""
        cluster, letters = self._cluster, self._pool.dead_letters
        numbers = {uuid.uuid4().hex.encode(): number for number, _, _ in chunk}
        marked = [
            (number, event, record._replace(headers=[(CORRELATION_ID, mark)]))
            for mark, (number, event, record) in zip(numbers, chunk, strict=True)
        ]
        await require_topic(cluster, letters)
        start = await end_offset(cluster, letters.name, committed=True)
        refused = await self._feed(self._pool.reservations, marked)
        await self.ask([Event(status=TaskRef())])
        end = await end_offset(cluster, letters.name, committed=False)
        async with (
            asyncio.timeout(self._timeout_s),
            open_reader(cluster, letters.name, start) as reader,
        ):
            async for letter in reader.read_until(end):
                if number := numbers.pop(letter.header(CORRELATION_ID) or b"", None):
                    cause = (letter.header(CAUSE) or b"").decode(errors="replace")
                    refused.append(Outcome(event=number, refused=cause))
        return refused

    async def _call(self, topic: Topic, chunk: Sequence[tuple[Event, Outgoing]]) -> list[Record]:
        answers: list[Record] = []

        async def attempt() -> None:
            caller = await self._caller(topic)
            proof = await self._proof()
            pending: list[asyncio.Future[Record]] = []
            try:
                for event, record in chunk[len(answers) :]:
                    pending.append(await caller.send(self._in_my_name(event, record, proof)))
                for answer in pending:
                    answers.append(await answer)
            except KAFKA_FAILURES:
                await self._drop(topic, caller)
                raise
            finally:
                for answer in pending:
                    if not answer.cancel() and not answer.cancelled():
                        answer.exception()  # Or asyncio would log each one that failed.

        try:
            async with asyncio.timeout(self._timeout_s):
                if topic == self._pool.qos.changes:
                    # A second add would be refused for the first, so a change is sent only once.
                    await patiently(self._cluster, lambda: self._caller(topic))
                    await attempt()
                else:
                    await patiently(self._cluster, attempt)
        except TimeoutError:
            raise self._unanswered(chunk[len(answers)][0], len(chunk) - len(answers)) from None
        except KAFKA_FAILURES as error:
            raise self._cluster.explained(error) from None
        return answers

    async def _proof(self) -> Headers:
        async with self._opening:  # So that calls keep their order.
            return bearer(await asyncio.to_thread(self._token))

    def _in_my_name(self, event: Event, record: Outgoing, proof: Headers) -> Outgoing:
        if self._user and event.HasField("submit") and not event.submit.spec.task.user:
            if proof:  # Only the pool knows whether it reads tokens.
                return record._replace(headers=[*proof, (DEFAULT_USER, self._user.encode())])
            named = copy.copy(event.submit)
            named.spec.task.user = self._user
            return record._replace(value=named.SerializeToString())
        return record._replace(headers=[*record.headers, *proof])

    async def _caller(self, topic: Topic) -> Caller:
        async with self._opening:
            if topic not in self._callers:
                pool, stack = self._pool, AsyncExitStack()
                answers = pool.qos.results if topic == pool.qos.changes else pool.replies
                caller = await stack.enter_async_context(open_caller(self._cluster, topic, answers))
                self._callers[topic] = caller, stack
            return self._callers[topic][0]

    async def _drop(self, topic: Topic, caller: Caller) -> None:
        if topic in self._callers and self._callers[topic][0] is caller:
            await self._callers.pop(topic)[1].aclose()

    def _unanswered(self, first: Event, count: int) -> RackfitTimeoutError:
        kind = first.WhichOneof("kind") or ""
        late = f"did not answer in {self._timeout_s:g} seconds"
        if kind in (*CHANGE_EVENTS, *ACCOUNT_EVENTS):
            noun = "qos" if kind in CHANGE_EVENTS else "accounts"
            return RackfitTimeoutError(
                f"The QoS service {late}. The change may still be applied: `rackfit {noun} list` "
                "shows whether it was, and `rackfit doctor` what is wrong."
            )
        if not (name := task_name_in(first)) and kind == "status":
            return RackfitTimeoutError(
                f"The placer of the pool {self._pool.pool} {late}. `rackfit doctor` shows why."
            )
        more = f" and {count - 1} more" if count > 1 else ""
        return RackfitTimeoutError(
            f"The placer of the pool {self._pool.pool} {late}. The {kind} of {quoted(name)}{more} "
            "may still be decided. To learn the outcome, ask for the status or send the same "
            "again, which is safe. `rackfit doctor` shows what is wrong."
        )
