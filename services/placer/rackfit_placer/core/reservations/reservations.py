"""Who has room reserved: each preemptor that waits for its victims, and the heads of the queue."""

from rackfit_placer.core.fleet.bookings import Bookings, NodeChange
from rackfit_placer.core.model.changes import RESERVATIONS_CHANGED, Changes, RecordKind
from rackfit_placer.core.queue.queue import Queue
from rackfit_placer.core.queue.waiters import SortKey
from rackfit_placer.core.quota.quota import Quota
from rackfit_placer.core.reservations.forecast import Forecast
from rackfit_placer.core.reservations.heads import Head, HeadFinder
from rackfit_placer.core.reservations.in_force import PlansInForce
from rackfit_placer.core.reservations.openings import OpeningsByShape
from rackfit_placer.core.reservations.planned import NOTHING_PLANNED, Planned
from rackfit_placer.core.reservations.windows import Windows
from rackfit_placer.core.tasks.clock import Clock, Due
from rackfit_placer.core.tasks.task import Reservation, Task


class Reservations:
    def __init__(
        self, changes: Changes, clock: Clock, bookings: Bookings, quota: Quota, queue: Queue
    ) -> None:
        self._changes, self._clock = changes, clock
        self._bookings, self._quota, self._queue = bookings, quota, queue
        self.windows = Windows(changes, clock, quota.accounts)
        self.depth = 1
        self.heads: list[Head] = []  # Those past the first are checked only when they matter.
        self.preemptors: dict[Task, Reservation] = {}
        # By a waiting task's arrival: those that were let past it, and use quota that it needs.
        self.passers: dict[int, dict[Task, None]] = {}
        self._finder = HeadFinder(clock, bookings, quota, queue, self.windows, self.passers)
        self.standing_verdict = self._finder.standing_verdict
        self._forecasts: list[Forecast] = []  # For the first heads, as far as anything needed one.
        self._openings = OpeningsByShape(bookings)
        self._plans = PlansInForce(bookings.fleet, queue)
        self.has_plans_for = self._plans.touch
        self._last_sure: SortKey | None = None  # While all the heads are known: the last one's key.
        self._by_victim: dict[Task, dict[Reservation, None]] = {}

    def reserve(self, reservation: Reservation) -> None:
        """For a preemptor. It must be out of the queue, since its class changes with this."""
        task = reservation.task
        task.reservation = self.preemptors[task] = reservation
        for victim in reservation.victims:
            self._by_victim.setdefault(victim, {})[reservation] = None
        self._bookings.reserve(reservation)
        self._quota.charge(task)
        self._count_preemptor(task, 1)
        self._changes.store(RecordKind.TASK, task.name)

    def note_dequeued(self, task: Task) -> None:
        """A task that no longer waits has nothing reserved."""
        for index, head in enumerate(self.heads):
            if head.task is task:
                self._drop_heads(index)
        self._plans.replace(task, None)
        self._finder.forget(task)
        if reservation := self.preemptors.pop(task, None):
            self._quota.refund(task)
            self._count_preemptor(task, -1)
            task.reservation, task.since_ns, task.time_limit_s = None, 0, 0
            for victim in reservation.victims:
                del self._by_victim[victim][reservation]
            self._bookings.unreserve(reservation)
            self._changes.store(RecordKind.TASK, task.name)
            self.forecast_again()

    def note_placed(self, task: Task) -> None:
        for head in (task.passed, *task.also_passed) if task.passed else ():
            self.passers.setdefault(head, {})[task] = None

    def note_vacated(self, task: Task) -> None:
        for head in (task.passed, *task.also_passed) if task.passed else ():
            del self.passers[head][task]
            if not self.passers[head]:
                del self.passers[head]
        for reservation in self._by_victim.pop(task, ()):
            reservation.victims.remove(task)
            self._changes.store(RecordKind.TASK, reservation.task.name)
            self._changes.announce(reservation.victim_left)
            self._changes.announce(RESERVATIONS_CHANGED)

    def note_node_changed(self, change: NodeChange) -> None:
        self._openings.note_change(change.node)
        if change.node.reservations:
            self.forecast_again()
        for index, forecast in enumerate(self._forecasts):
            if forecast.outlives(change):
                # What fits beside it may have changed.
                self._changes.announce(RESERVATIONS_CHANGED)
            elif forecast.depends_on(change):
                self.forecast_again(index)
                return

    def note_node_removed(self) -> None:
        self._openings.forget()
        self.forecast_again()

    def forecast_again(self, index: int = 0) -> None:
        del self._forecasts[index:]
        self._changes.announce(RESERVATIONS_CHANGED)

    def doubt_heads(self) -> None:
        """For when anything but the queue has changed."""
        self._finder.standings.clear()
        self._last_sure = None

    def choose_heads(self, just_blocked: Task | None) -> bool:
        """Whoever sleeps behind a reservation must hear of a change to any head's.

        True if that may have opened room to them.
        """
        queue, finder = self._queue, self._finder
        if not just_blocked:
            self.doubt_heads()
        elif self._last_sure and self._last_sure < queue.sort_key(just_blocked):
            return self._plans.take_news()
        if self.heads or self._plans.by_task or queue.first_contender():
            finder.mistaken.clear()
            if queue.has_any_behind_reservations:
                count, unknown_from = self._check_heads(self.depth)
                if queue.has_any_refused_room:
                    self._forecast(count - 1)
                self._plans.keep_only(self.heads[:count], unknown_from)
            else:
                self._check_heads(1)
                self._plans.keep_only(self.heads[: len(self._forecasts)], None)
            for task in finder.mistaken:
                queue.try_again(task)
        self._clock.set(Due.PASS, "head", finder.turns_ns)
        return self._plans.take_news()

    def ahead_of(self, task: Task) -> Planned:
        """The reservations of the heads that are ahead of this task."""
        own_key = self._queue.sort_key(task)
        if self._last_sure and self._last_sure < own_key:
            count = len(self.heads)
        else:
            count, _ = self._check_heads(self.depth, own_key)
        return self._forecast(count - 1)

    def of(self, task: Task) -> Reservation | None:
        if task.reservation or not self._queue.first_contender():
            return task.reservation
        for index, head in enumerate(self.heads[: self._check_heads(self.depth)[0]]):
            if head.task is task:
                self._forecast(index)
                return self._forecasts[index].reservation
        return None

    def _check_heads(self, most: int, before: SortKey | None = None) -> tuple[int, SortKey | None]:
        """Brings the first heads up to date. Gives how many, and the key that it stopped at."""
        heads, count = self.heads, 0
        for contender, head in self._finder.in_order(self.depth):
            key = contender.sort_key
            if head is None or (before and key >= before):
                if count < len(heads) and self._queue.sort_key(heads[count].task) < key:
                    self._drop_heads(count)
                return count, key
            if count < len(heads) and heads[count] != head:
                self._drop_heads(count)
            if count == len(heads):
                heads.append(head)
                if not count:
                    self._changes.announce(RESERVATIONS_CHANGED)
            if (count := count + 1) == most:
                break
        if count == self.depth:
            self._last_sure = key
        if count < len(heads) and (count < most or count == self.depth):
            self._drop_heads(count)
        return count, None

    def _drop_heads(self, index: int) -> None:
        del self.heads[index:]
        self._last_sure = None
        self.forecast_again(index)

    def _forecast(self, index: int) -> Planned:
        """Of the heads up to that one."""
        forecasts, preemptors = self._forecasts, self.preemptors.values()
        while len(forecasts) <= index:
            ahead = forecasts[-1].planned if forecasts else NOTHING_PLANNED
            head = self.heads[len(forecasts)]
            forecasts.append(
                Forecast(
                    self._bookings,
                    self._openings,
                    self.windows,
                    head,
                    preemptors,
                    ahead,
                    by_instants=self.depth > 1,
                )
            )
            self._plans.replace(head.task, forecasts[-1].reservation)
        return forecasts[index].planned if index >= 0 else NOTHING_PLANNED

    def _count_preemptor(self, task: Task, sign: int) -> None:
        if task.parent and (array := task.parent.array):
            array.preempting += sign
            self._changes.announce(array.changed)
