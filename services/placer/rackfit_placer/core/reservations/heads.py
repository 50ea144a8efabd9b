"""Which waiting tasks are the heads: the first few that lack nothing but room."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rackfit_placer.core.fleet.bookings import Bookings
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.queue.queue import Contender, Queue
from rackfit_placer.core.quota.limits import Headroom, Verdict
from rackfit_placer.core.quota.quota import Quota, Stamp
from rackfit_placer.core.reservations.windows import Windows
from rackfit_placer.core.tasks.clock import Clock
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.scheduler_pb2 import QUEUED


class Head(NamedTuple):
    """All that a forecast for it depends on, besides the nodes and the heads before it."""

    task: Task
    shape: Shape
    allowances: Sequence[Allowance]
    time_limit_s: int
    reserves: bool  # Not if the heads before it leave it no quota, or no place in its array.


class _Standing(NamedTuple):
    shape: Shape
    verdict: Verdict
    headroom: Sequence[Headroom]
    turns_ns: int | None  # When time alone would change any of this.


class _Judged(NamedTuple):
    """What the quota said of a task. Most events are about other scopes, and leave it true."""

    verdict: Verdict
    headroom: list[Headroom]
    stamp: Stamp | None


class HeadFinder:
    """The queue proposes its contenders. It may be out of date, so each is checked."""

    def __init__(
        self,
        clock: Clock,
        bookings: Bookings,
        quota: Quota,
        queue: Queue,
        windows: Windows,
        passers: Mapping[int, Collection[Task]],
    ) -> None:
        self._clock, self._bookings, self._quota = clock, bookings, quota
        self._queue, self._windows, self._passers = queue, windows, passers
        self.standings: dict[Task, _Standing | None] = {}  # Good while only the queue changes.
        self._judged: dict[Task, _Judged] = {}
        self.mistaken: dict[Task, None] = {}  # The first of each class that contends no longer.

    @property
    def turns_ns(self) -> int | None:
        times = [each.turns_ns for each in self.standings.values() if each and each.turns_ns]
        return min(times) if times else None

    def forget(self, task: Task) -> None:
        self._judged.pop(task, None)

    def standing_verdict(self, task: Task) -> Verdict:
        """Tasks that were let past it with its quota do not cost it its reservation."""
        return self._by_quota(task).verdict

    def in_order(self, most: int) -> Iterator[tuple[Contender, Head | None]]:
        """It ends with a contender that has no head, if it comes to one that is yet to be tried."""
        claimed: dict[Hashable, int] = {}
        for contender in self._queue.contenders(most):
            _, task, first, woken = contender
            if woken:
                yield contender, None
                return
            if not (standing := self._standing(first)):
                self.mistaken[first] = None
                continue
            if task.arrival in self._passers or first.arrival in self._passers:
                standing = self._standing(task)
            if standing:
                shape, verdict, headroom, _ = standing
                reserves = not claimed or all(
                    claimed.get(of, 0) + least <= left for of, least, left in headroom
                )
                for of, least in {of: n for of, n, _ in headroom}.items() if reserves else ():
                    claimed[of] = claimed.get(of, 0) + least
                yield (
                    contender,
                    Head(task, shape, verdict.allowances, verdict.time_limit_s, reserves),
                )

    def _standing(self, task: Task) -> _Standing | None:
        if task not in self.standings:
            self.standings[task] = self._judge(task)
        return self.standings[task]

    def _judge(self, task: Task) -> _Standing | None:
        request, windows, now_ns = task.request, self._windows, self._clock.now_ns
        if task.bar or windows.why_closed(request, now_ns):
            return None
        verdict, headroom, _ = self._by_quota(task)
        if not verdict.may_start:
            return None
        shape = windows.shape_for(request, verdict.time_limit_s, now_ns)
        if not self._bookings.fits_when_idle(shape, verdict.allowances):
            return None
        if task.parent and (array := task.parent.array):
            headroom = [*headroom, Headroom(array, 1, array.free_places)]
        turns_ns = verdict.turns_ns or None
        if narrows_ns := windows.narrows_ns(verdict.time_limit_s):
            turns_ns = min(turns_ns or narrows_ns, narrows_ns)
        return _Standing(shape, verdict, headroom, turns_ns)

    def _by_quota(self, task: Task) -> _Judged:
        quota, passers = self._quota, self._passers.get(task.arrival, ())
        judged = self._judged.get(task)
        if not (judged and judged.stamp and quota.is_as_stamped(judged.stamp)):
            request = task.request
            verdict = quota.judge_without(request, passers)
            headroom = quota.headroom(request, passers) if verdict.may_start else []
            judged = _Judged(verdict, headroom, quota.stamp(request, verdict))
            if task.state == QUEUED:  # A newcomer may yet be rejected, and never leave the queue.
                self._judged[task] = judged
        return judged
