"""The blocking client: the asyncio one, run in a thread of its own."""

import atexit
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack
from typing import Concatenate, ParamSpec, Self, TypeVar, Unpack

from anyio.from_thread import start_blocking_portal

from rackfit.client import AsyncClient, Connection
from rackfit.live.history import HistoryFilters
from rackfit_proto import Attempt, ServerReply

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *arguments: P.args, **named: P.kwargs) -> T:
        return self._run(functools.partial(method, self._client, *arguments, **named))

    functools.update_wrapper(call, method)
    return call


class Client:
    """As `AsyncClient`, with no `await`. It connects when made, and threads may share it."""

    def __init__(
        self, pool: str | None = None, *, timeout: float = 60, **connection: Unpack[Connection]
    ) -> None:
        self._client = AsyncClient(pool, timeout=timeout, **connection)
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._client))
            self._open = stack.pop_all()
        atexit.register(self.close)  # Any later, its thread is frozen and closing would hang.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._open.close()

    submit = _blocking(AsyncClient.submit)
    submit_many = _blocking(AsyncClient.submit_many)
    status = _blocking(AsyncClient.status)
    cancel = _blocking(AsyncClient.cancel)
    hold = _blocking(AsyncClient.hold)
    release = _blocking(AsyncClient.release)
    whoami = _blocking(AsyncClient.whoami)
    requeue = _blocking(AsyncClient.requeue)
    update = _blocking(AsyncClient.update)
    reserve = _blocking(AsyncClient.reserve)
    remove_reservation = _blocking(AsyncClient.remove_reservation)
    list_reservations = _blocking(AsyncClient.list_reservations)
    set_topology = _blocking(AsyncClient.set_topology)
    topology = _blocking(AsyncClient.topology)
    defragment = _blocking(AsyncClient.defragment)
    started = _blocking(AsyncClient.started)
    finish = _blocking(AsyncClient.finish)
    wait_placed = _blocking(AsyncClient.wait_placed)
    wait_ended = _blocking(AsyncClient.wait_ended)
    report_nodes = _blocking(AsyncClient.report_nodes)
    remove_nodes = _blocking(AsyncClient.remove_nodes)
    list_qos = _blocking(AsyncClient.list_qos)
    add_qos = _blocking(AsyncClient.add_qos)
    modify_qos = _blocking(AsyncClient.modify_qos)
    delete_qos = _blocking(AsyncClient.delete_qos)
    list_accounts = _blocking(AsyncClient.list_accounts)
    set_account = _blocking(AsyncClient.set_account)
    remove_account = _blocking(AsyncClient.remove_account)

    def watch(self, *names: str) -> Iterator[ServerReply]:
        """As `AsyncClient.watch`."""
        return self._each(self._client.watch(*names))

    def logs(
        self,
        name: str,
        *,
        member: int = 0,
        attempt: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> Iterator[bytes]:
        """As `AsyncClient.logs`."""
        return self._each(
            self._client.logs(name, member=member, attempt=attempt, follow=follow, tail=tail)
        )

    def history(self, **filters: Unpack[HistoryFilters]) -> Iterator[Attempt]:
        """As `AsyncClient.history`."""
        return self._each(self._client.history(**filters))

    def _each(self, values: AsyncIterator[T]) -> Iterator[T]:
        # A generator that is dropped half-way is closed by the loop that it ran in.
        while (value := self._run(lambda: anext(values, None))) is not None:
            yield value

    def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        async def awaited() -> T:
            return await work()

        running = self._portal.start_task_soon(awaited)
        try:
            return running.result()
        finally:
            running.cancel()  # After Ctrl-C, or `close` would wait for it.
