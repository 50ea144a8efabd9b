"""The two answers that go on: a task's output, and the changes of tasks."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import Annotated, Final

from fastapi import APIRouter, Header, Query
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from rackfit.live.changes import changes
from rackfit.live.sender import told_of
from rackfit.views.follower import Moment
from rackfit.views.task_json import moment_text
from rackfit.web.api.models import Change
from rackfit.web.backend import Backend
from rackfit.web.failures import RefusalError, failing_with, not_found
from rackfit.web.guards import Caller, Name, Shared
from rackfit_bus.kafka.admin import require_topic
from rackfit_bus.kafka.clients import KAFKA_FAILURES
from rackfit_bus.kafka.reader import end_offset, offset_at
from rackfit_bus.racing import first_of
from rackfit_proto import ServerReply, State
from rackfit_proto.errors import RackfitError
from rackfit_proto.output_limits import OUTPUT_WAIT_S
from rackfit_proto.units import MINUTE_NS

MOST_STREAMS: Final = 200
_KEEP_ALIVE_S: Final = 15
_FAILURES: Final[tuple[type[Exception], ...]] = (RackfitError, *KAFKA_FAILURES)

router = APIRouter(tags=["streams"])
Lasting = Annotated[
    float | None, Query(gt=0, le=86400, description="End the stream after so many seconds.")
]


class _Stream(StreamingResponse):
    """It ends with its pieces, its time, its reader or the server."""

    def __init__(
        self, backend: Backend, pieces: AsyncGenerator[bytes], kind: str, lasting_s: float | None
    ) -> None:
        if backend.streams >= MOST_STREAMS:
            raise RefusalError(429, "TooManyStreams", f"{MOST_STREAMS} streams are open already.")
        # Compressing it would hold pieces back, and so would a proxy's buffer.
        headers = {"Content-Encoding": "identity", "X-Accel-Buffering": "no"}
        super().__init__(self._paced(), headers=headers, media_type=kind)
        self._backend, self._pieces = backend, pieces
        self._next = asyncio.ensure_future(anext(pieces, None))
        self._over = asyncio.ensure_future(asyncio.wait_for(backend.closing.wait(), lasting_s))
        backend.streams += 1

    async def unless_refused(self, within_s: float) -> "_Stream":
        """Once the answer has begun, a failure can no longer be its status."""
        try:
            await self._wait(within_s)
            if self._next.done():
                self._next.result()
        except BaseException:
            await self._close()
            raise
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def reader_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        try:
            await first_of(self.stream_response(send), reader_gone())
        finally:
            await self._close()

    def _wait(self, most_s: float) -> Awaitable[object]:
        either: list[asyncio.Future[object]] = [self._next, self._over]  # type: ignore[list-item]
        return asyncio.wait(either, timeout=most_s, return_when=asyncio.FIRST_COMPLETED)

    async def _paced(self) -> AsyncGenerator[bytes]:
        is_events = self.media_type == "text/event-stream"
        while not self._over.done():
            await self._wait(_KEEP_ALIVE_S)
            if not self._next.done():
                yield b":\n\n" * is_events  # Or a proxy would take the stream for dead.
                continue
            try:
                if (piece := self._next.result()) is None:
                    return
            except _FAILURES as error:
                told = " ".join(str(told_of(self._backend.cluster, error)).splitlines())
                form = "event: error\ndata: {}\n\n" if is_events else "\n[rackfit: {}]\n"
                yield form.format(told).encode()
                return
            yield piece
            self._next = asyncio.ensure_future(anext(self._pieces, None))

    async def _close(self) -> None:
        self._backend.streams -= 1
        for task in self._next, self._over:
            task.cancel()
        await asyncio.gather(self._next, self._over, return_exceptions=True)
        await self._pieces.aclose()


@router.get(
    "/tasks/{name}/output",
    response_class=StreamingResponse,
    responses={
        200: {"description": "The bytes that it printed.", "content": {"text/plain": {}}},
        **failing_with(401, 403, 404, 422, 429, 504),
    },
)
async def output(
    name: Name,
    backend: Shared,
    client: Caller,
    member: Annotated[int, Query(ge=0, le=1023)] = 0,
    attempt: Annotated[int | None, Query(ge=1, le=2**31)] = None,
    tail: Annotated[
        int | None, Query(ge=1, le=2**53, description="The last so many bytes.")
    ] = None,
    follow: Annotated[bool, Query(description="Wait for the start; go on to the end.")] = False,
    timeout: Lasting = None,
) -> StreamingResponse:
    """What a member printed. With identity on, only those who may cancel the task may read it."""
    pieces = client.logs(name, member=member, attempt=attempt, follow=follow, tail=tail)
    stream = _Stream(backend, pieces, "text/plain", timeout)
    return await stream.unless_refused(OUTPUT_WAIT_S if follow else 4 * backend.options.timeout_s)


@router.get(
    "/changes",
    response_class=StreamingResponse,
    responses={
        200: {
            "description": "Server-sent events, each with a `Change` as its data.",
            "content": {"text/event-stream": {"x-data": Change.model_json_schema()}},
        },
        **failing_with(404, 429, 504),
    },
)
async def stream_changes(
    backend: Shared,
    task: Annotated[
        list[str] | None,
        Query(max_length=100, description="Give these tasks' states first, and end with them."),
    ] = None,
    timeout: Lasting = None,
    last_event_id: Annotated[
        int | None, Header(ge=0, le=2**53, description="Go on after the event with this id.")
    ] = None,
) -> StreamingResponse:
    """Each change of a task's state, from now on. A change may come twice."""
    cluster, topic = backend.cluster, backend.pool.replies

    def present(moment: Moment) -> tuple[int, list[ServerReply]]:
        known = [moment.pool.status(name, outlook=False) for name in dict.fromkeys(task or ())]
        for reply in known:
            if reply.state == State.UNKNOWN:
                raise not_found("task", reply.task)
        return moment.changed_ns, known

    async def start() -> int:
        await require_topic(cluster, topic)
        if known:  # The copy may be behind the replies, so they are read from before it.
            return await offset_at(cluster, topic.name, changed_ns - MINUTE_NS)
        end = await end_offset(cluster, topic.name, committed=True)
        return end if last_event_id is None else min(last_event_id, end)

    async def events() -> AsyncGenerator[bytes]:
        yield b":\n\n" + b"".join(_event(offset, reply) for reply in known)
        async with aclosing(changes(cluster, topic, offset, known)) as replies:
            async for after, reply in replies:
                yield _event(after, reply)

    changed_ns, known = await backend.look(present)
    offset = await backend.read(start())
    return _Stream(backend, events(), "text/event-stream", timeout)


def _event(offset: int, reply: ServerReply) -> bytes:
    change = Change(
        task=reply.task,
        state=State.Name(reply.state),
        reason=reply.reason,
        message=reply.error,
        attempt=reply.attempt,
        revision=reply.revision,
        nodes=[each.node for each in reply.placements],
        time=moment_text(reply.time),
    )
    return f"id: {offset}\ndata: {change.model_dump_json()}\n\n".encode()
