"""Request and reply over two topics, for gRPC handlers and the command line."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiokafka import AIOKafkaProducer

from rackfit_bus.kafka.admin import require_topic
from rackfit_bus.kafka.clients import KAFKA_FAILURES, KAFKA_REFUSALS, REQUEST_TIMEOUT_S, Cluster
from rackfit_bus.kafka.reader import TopicReader, end_offset, open_reader
from rackfit_bus.records import CORRELATION_ID, Outgoing, Record, check_input
from rackfit_bus.topics import Topic


class Caller:
    def __init__(self, producer: AIOKafkaProducer, requests: Topic, replies: TopicReader) -> None:
        self._producer = producer
        self._requests = requests
        self._waiting: dict[bytes | None, asyncio.Future[Record]] = {}
        self.following = asyncio.create_task(self._follow(replies))

    async def send(self, request: Outgoing) -> asyncio.Future[Record]:
        """Requests reach the topic in the order of these calls. Cancel the future to give up."""
        if self.following.done():
            self.following.result()
        correlation_id = uuid.uuid4().hex.encode()
        request = request._replace(headers=[*request.headers, (CORRELATION_ID, correlation_id)])
        answer = self._waiting[correlation_id] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda _: self._waiting.pop(correlation_id))
        try:
            delivery = await produce(self._producer, self._requests, request)
        except BaseException:
            answer.cancel()
            raise
        delivery.add_done_callback(lambda _: _pass_on_failure(delivery, answer))
        return answer

    async def _follow(self, replies: TopicReader) -> None:
        failure: Exception = ConnectionAbortedError("the connection closed before the answer came")
        try:
            while True:
                await replies.fetch()
                while replies.fetched:
                    reply = replies.fetched.popleft()
                    answer = self._waiting.get(reply.header(CORRELATION_ID))
                    if answer and not answer.done():
                        answer.set_result(reply)
        except Exception as error:
            failure = error
            raise
        finally:
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(failure)


def _pass_on_failure(delivery: asyncio.Future[object], answer: asyncio.Future[Record]) -> None:
    error = None if delivery.cancelled() else delivery.exception()
    if error and not answer.done():
        answer.set_exception(error)


async def produce(
    producer: AIOKafkaProducer, topic: Topic, record: Outgoing
) -> asyncio.Future[object]:
    """Queue a record. The future must be awaited, since only it tells of a refusal."""
    check_input(record)
    delivery: asyncio.Future[object] = await producer.send(
        topic.name, record.value, record.key, partition=0, headers=list(record.headers)
    )
    return delivery


async def write(producer: AIOKafkaProducer, topic: Topic, *records: Outgoing) -> None:
    """Return when the broker has all the records, or raise one of `KAFKA_FAILURES` with the cause.

    The producer can be used again after a refusal.
    """
    async with asyncio.timeout(REQUEST_TIMEOUT_S):
        await asyncio.gather(*[await produce(producer, topic, record) for record in records])


@asynccontextmanager
async def open_caller(cluster: Cluster, requests: Topic, replies: Topic) -> AsyncIterator[Caller]:
    await require_topic(cluster, replies)
    end = await end_offset(cluster, replies.name, committed=True)
    async with cluster.producer() as producer, open_reader(cluster, replies.name, end) as reader:
        caller = Caller(producer, requests, reader)
        try:
            yield caller
        finally:
            caller.following.cancel()
            await asyncio.gather(caller.following, return_exceptions=True)


class LastingCaller:
    """Connects at the first call, and again at the first after a failure."""

    def __init__(self, cluster: Cluster, requests: Topic, replies: Topic) -> None:
        self._route = cluster, requests, replies
        self._caller: Caller | None = None
        self._open = AsyncExitStack()
        self._opening = asyncio.Lock()

    async def connect(self) -> Caller:
        async with self._opening:
            if self._caller is None or self._caller.following.done():
                await self.close()
                self._caller = await self._open.enter_async_context(open_caller(*self._route))
            return self._caller

    async def call(self, request: Outgoing) -> Record:
        caller = await self.connect()
        try:
            return await (await caller.send(request))
        except KAFKA_FAILURES as error:
            # After a refusal the connection is sound, and other calls are waiting on it.
            if self._caller is caller and not isinstance(error, KAFKA_REFUSALS):
                self._caller = None
            raise

    async def close(self) -> None:
        self._caller = None
        await self._open.aclose()
