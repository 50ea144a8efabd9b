"""A copy of a live pool that keeps up with it, from the first look until it is closed."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Final, TypeVar

from rackfit.live.sender import told_of
from rackfit.views.nodes import Totals, totals
from rackfit.views.tasks import TaskList
from rackfit_bus.kafka.admin import require_topic
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.leading.standby import FellBehindError, Standby, open_standby
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.placer import Placer
from rackfit_placer.core.view import AccountRow, NodeRow, View
from rackfit_placer.service import PlacerMachine, placer_service
from rackfit_proto import Settings
from rackfit_proto.errors import RackfitError
from rackfit_proto.units import SECOND_NS

T = TypeVar("T")

_SILENT_S: Final = 8  # An active placer commits every 3.
_CATCH_UP_S: Final = 2
_POLL_S: Final = 0.005


class Moment:
    """The pool between two changes. What is worked out of it is kept until the next."""

    def __init__(self, placer: Placer) -> None:
        self.placer, self.pool = placer, View(placer)
        self.changed_ns = placer.now_ns
        self.size = self.pool.task_count + len(self.pool.fleet)

    @cached_property
    def nodes(self) -> list[NodeRow]:
        return self.pool.fleet.rows()

    @cached_property
    def totals(self) -> Totals:
        return totals(self.nodes)

    @cached_property
    def tasks(self) -> TaskList:
        return TaskList(self.pool)

    @cached_property
    def accounts(self) -> list[AccountRow]:
        return self.pool.accounts.rows()


class Follower:
    def __init__(self, cluster: Cluster, pool: PoolTopics) -> None:
        self._cluster, self.pool = cluster, pool
        self.changed_ns: int | None = None  # The pool's clock. None while there is no copy.
        self.identity = False  # The pool's setting.
        self.looked_s = 0.0  # The CPU time that all looks have taken.
        self._following: asyncio.Task[None] | None = None
        self._standby: asyncio.Future[Standby]
        self._moment: Moment | None = None
        self._heard_at = self._lag_s = 0.0
        self._least_lag_s = math.inf  # Taken for the difference between the two hosts' clocks.

    @property
    def age_s(self) -> float:
        """How far the copy may be behind the pool."""
        silent_s = time.monotonic() - self._heard_at
        return self._lag_s + silent_s * (silent_s >= _SILENT_S)

    @property
    def warning(self) -> str:
        if (silent_s := time.monotonic() - self._heard_at) < _SILENT_S:
            return ""
        return (
            f"Nothing from the placer for {silent_s:.0f} seconds, so this may be out of date. "
            "`rackfit doctor` shows what is wrong."
        )

    async def look(self, reading: Callable[[Moment], T]) -> T:
        """Runs `reading` in a thread, with the pool held still. It must change nothing."""
        standby = await self._connected()
        async with standby.changing:
            moment = self._moment
            # While the core is being rebuilt, the one before it will do.
            if not (placer := _placer_of(standby) or (moment and moment.placer)):
                raise RackfitError("The pool's state cannot be read yet.")
            if not moment or (moment.placer, moment.changed_ns) != (placer, placer.now_ns):
                moment = self._moment = Moment(placer)
            looking = asyncio.ensure_future(asyncio.to_thread(self._timed, reading, moment))
            try:
                return await asyncio.shield(looking)
            except asyncio.CancelledError:  # A thread cannot be stopped, so the pool must wait.
                await asyncio.gather(looking, return_exceptions=True)
                raise

    async def reach(self, changed_ns: int) -> None:
        """Gives the copy a moment to take in a change that is known to be committed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                while (self.changed_ns or 0) < changed_ns:
                    await asyncio.sleep(_POLL_S)

    async def records(self) -> dict[str, bytes]:
        """What a `Placer` of one's own is made from."""
        standby = await self._connected()
        async with standby.changing:
            return dict(standby.replica.table)

    async def follow(self) -> None:
        """With no look needed. It returns or raises when the copy is lost."""
        await self._connected()
        assert self._following
        await asyncio.shield(self._following)

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)

    def _timed(self, reading: Callable[[Moment], T], moment: Moment) -> T:
        began_s = time.thread_time()
        try:
            return reading(moment)
        finally:
            self.looked_s += time.thread_time() - began_s

    async def _connected(self) -> Standby:
        if not self._following or self._following.done():
            self._standby = asyncio.get_running_loop().create_future()
            self._following = asyncio.create_task(self._follow(self._standby))
        return await asyncio.shield(self._standby)

    async def _follow(self, opened: asyncio.Future[Standby]) -> None:
        """After a failure, the next look starts afresh, and is told if that fails too."""
        try:
            await require_topic(self._cluster, self.pool.state)
            service = placer_service(self.pool, Settings())
            async with open_standby(self._cluster, service) as standby:
                opened.set_result(standby)
                sequence = None
                while True:
                    if sequence != standby.replica.checkpoint.sequence:
                        sequence = standby.replica.checkpoint.sequence
                        self._note_commit(_placer_of(standby))
                    await standby.step()
        except Exception as error:
            told = told_of(self._cluster, error)
            if not opened.done():
                opened.set_exception(told)
            elif not isinstance(told, RackfitError | FellBehindError):
                raise
        finally:
            self._moment = self.changed_ns = None

    def _note_commit(self, placer: Placer | None) -> None:
        self._heard_at = time.monotonic()
        if placer and placer.now_ns == self.changed_ns:
            self._lag_s = 0  # Only an idle placer commits no event.
        elif placer:
            if self.changed_ns is not None:
                lag_s = (time.time_ns() - placer.now_ns) / SECOND_NS
                self._least_lag_s = min(self._least_lag_s, lag_s)
                self._lag_s = lag_s - self._least_lag_s
            self.changed_ns, self.identity = placer.now_ns, View(placer).settings.identity
        elif self.changed_ns:
            self._lag_s = (time.time_ns() - self.changed_ns) / SECOND_NS


def _placer_of(standby: Standby) -> Placer | None:
    machine = standby.replica.machine
    return machine.placer if isinstance(machine, PlacerMachine) else None
