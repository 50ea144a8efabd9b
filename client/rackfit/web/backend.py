"""What the routes share: the copies of the pool and of its history, and the way to the placer."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, Final, TypeVar

import structlog

from rackfit.client import AsyncClient
from rackfit.errors import RackfitTimeoutError
from rackfit.live.recent_history import RecentHistory
from rackfit.live.sender import told_of
from rackfit.replay.engine import tick_at
from rackfit.views.follower import Follower, Moment
from rackfit.web.options import WebOptions
from rackfit.why import Explanation, explain
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.placer import Placer
from rackfit_placer.core.view import View
from rackfit_proto import Attempt
from rackfit_proto.errors import RackfitError
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core.ledger import AccountTree
from rackfit_qos.history import latest_attempts
from rackfit_qos.readers import read_ledger

T = TypeVar("T")

_RETRY_S: Final = 1
_READS_AT_ONCE: Final = 4
_KEPT_FOR: Final = 20  # Times as long as it took to read.
_LONGEST_KEPT_S: Final = 300
# Fixes are tried on copies of the pool, so in a larger one they wait to be asked for.
QUICK_TO_COPY: Final = 2000


class Backend:
    def __init__(self, cluster: Cluster, pool: PoolTopics, options: WebOptions) -> None:
        self.cluster, self.pool, self.options = cluster, pool, options
        self.follower = Follower(cluster, pool)
        self.history = RecentHistory(cluster, pool.pool)
        self.client = AsyncClient._on(cluster, pool.pool, options.timeout_s, nameless=True)
        self.look = self.follower.look
        self.trouble = ""  # Why there is no copy of the pool.
        self.writes = 0
        self.streams = 0
        self.closing = asyncio.Event()
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)
        self._trying = asyncio.Lock()
        self._kept: dict[Hashable, asyncio.Future[Any]] = {}

    async def read(self, reading: Awaitable[T]) -> T:
        """For what reads Kafka itself, with connections of its own."""
        try:
            async with self._reading, asyncio.timeout(self.options.timeout_s):
                return await reading
        except TimeoutError as error:
            raise RackfitTimeoutError(str(self.cluster.explained(error))) from None
        except Exception as error:
            raise told_of(self.cluster, error) from None

    async def kept(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """One result serves all who ask for a while, so it takes a small part of the time."""
        if key not in self._kept:
            loop = asyncio.get_running_loop()
            self._kept[key], began_s = asyncio.ensure_future(work()), loop.time()

            def forget_later(done: asyncio.Future[T]) -> None:
                is_good = not (done.cancelled() or done.exception())
                kept_s = min((loop.time() - began_s) * _KEPT_FOR, _LONGEST_KEPT_S)
                loop.call_later(kept_s * is_good, self._kept.pop, key)

            self._kept[key].add_done_callback(forget_later)
        result: T = await asyncio.shield(self._kept[key])
        return result

    async def ledger(self) -> list[Usage]:
        return await self.kept("ledger", lambda: self.read(read_ledger(self.cluster)))

    async def account_tree(self) -> AccountTree:
        def build(moment: Moment) -> AccountTree:
            records = moment.pool.accounts.records()
            for each in records:
                each.pool = self.pool.pool
            return AccountTree(records)

        return await self.look(build)

    async def long_forgotten(self, name: str) -> Attempt | None:
        """The last attempt of a task that ended before all that the history has in memory."""
        if self.history.is_whole:
            return None
        found = await self.kept(
            ("forgotten", name),
            lambda: self.read(latest_attempts(self.cluster, self.pool.pool, [name])),
        )
        return found.get(name)

    async def fixes(self, name: str, is_abandoned: Callable[[], Awaitable[bool]]) -> Explanation:
        """One at a time, and on a copy of its own, so that all else goes on meanwhile."""

        def find(records: dict[str, bytes]) -> Explanation:
            placer = Placer(records)
            placer.apply(tick_at(time.time_ns()))
            return explain(View(placer), name)

        async with self._trying:
            if await is_abandoned():
                raise RackfitError("The caller has gone.")
            return await asyncio.to_thread(find, await self.follower.records())


@asynccontextmanager
async def open_backend(
    cluster: Cluster, pool: PoolTopics, options: WebOptions
) -> AsyncIterator[Backend]:
    """It follows the pool from the start, so that no visitor waits for the state to be read."""
    backend = Backend(cluster, pool, options)

    async def keep_following(follow: Callable[[], Awaitable[None]], *, tell: bool) -> None:
        while True:
            try:
                await follow()
                trouble = ""
            except Exception as error:
                trouble = str(told := told_of(cluster, error))
                if not isinstance(told, RackfitError):
                    structlog.get_logger().exception("following failed")
            backend.trouble = trouble if tell else backend.trouble
            await asyncio.sleep(_RETRY_S)

    following = [
        asyncio.create_task(keep_following(backend.follower.follow, tell=True)),
        asyncio.create_task(keep_following(backend.history.follow, tell=False)),
    ]
    try:
        yield backend
    finally:
        for task in following:
            task.cancel()
        await asyncio.gather(*following, return_exceptions=True)
        await asyncio.gather(backend.follower.close(), backend.client.__aexit__())
