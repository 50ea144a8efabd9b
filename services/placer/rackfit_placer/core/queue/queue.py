"""The waiting tasks, in order, kept so that a change looks only at those that it could start."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from sortedcontainers import SortedList

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.changes import (
    ANYTHING,
    ORDER_CHANGED,
    RESERVATIONS_CHANGED,
    Change,
    Changes,
)
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.queue.blocker import Blocker, NodeFor, class_key
from rackfit_placer.core.queue.quota_waiters import QuotaWaiters
from rackfit_placer.core.queue.room_waiters import RoomWaiters
from rackfit_placer.core.queue.wait_lists import (
    NOT_TRIED,
    CohortLists,
    Order,
    RequestClass,
    Waiting,
    WaitList,
)
from rackfit_placer.core.queue.waiters import SortKey
from rackfit_placer.core.tasks.clock import Clock, Due
from rackfit_placer.core.tasks.task import Task


class Contender(NamedTuple):
    sort_key: SortKey
    task: Task
    first: Task  # Of its class.
    woken: bool  # It has yet to be tried, so whether it contends is not known.


class Queue:
    def __init__(self, changes: Changes, clock: Clock, order: Order) -> None:
        self._announced, self._reordered = changes.announced, changes.reordered
        self._clock, self._order = clock, order
        self.classes: dict[Hashable, RequestClass] = {}
        # In a pool with no guarantee there is one cohort, None.
        self._cohorts: dict[Hashable, CohortLists] = {}
        self._cohorts_by_branch: defaultdict[str, dict[CohortLists, None]] = defaultdict(dict)
        self._classes_by_user: dict[str, dict[RequestClass, None]] = {}
        self._numbers = itertools.count()
        self._listeners: defaultdict[Change, dict[WaitList, None]] = defaultdict(dict)
        self._wanting_room: RoomWaiters[WaitList] = RoomWaiters()
        self._wanting_node: dict[WaitList, NodeFor] = {}
        # One wait list can hold many scopes' classes, so each class wants its quota for itself.
        self._wanting_quota: QuotaWaiters[RequestClass] = QuotaWaiters()
        self._woken: SortedList[tuple[SortKey, WaitList]] = SortedList()
        self._contending: SortedList[tuple[SortKey, WaitList]] = SortedList()
        # A claim often ends before its turn comes, so these lists are woken only in their turn.
        self._claiming: SortedList[tuple[SortKey, WaitList]] = SortedList()

    @property
    def wait_lists(self) -> list[WaitList]:
        return [each for cohort in self._cohorts.values() for each in cohort.lists.values()]

    def add(self, task: Task, blocker: Blocker | None = None) -> None:
        """Without a blocker, the task is tried in the next scheduling pass."""
        key = class_key(task)
        if equals := self.classes.get(key):
            task.request = equals.tasks[0].request  # One copy serves the class.
            equals.tasks.add(task)
            if equals.tasks[0] is task:
                self.try_again(task)
        else:
            equals = self.classes[key] = RequestClass()
            self._classes_by_user.setdefault(task.request.user, {})[equals] = None
            equals.tasks.add(task)
            self._enter(equals, blocker)

    def add_equals(self, tasks: Sequence[Task]) -> None:
        """New tasks of one class, oldest first."""
        self.add(tasks[0])
        self.classes[class_key(tasks[0])].tasks.update(tasks[1:])

    def remove(self, task: Task) -> None:
        key, user = class_key(task), task.request.user
        equals = self.classes[key]
        was_first = equals.tasks[0] is task
        equals.tasks.remove(task)
        if not equals.tasks:
            self._leave(equals)
            del self.classes[key], self._classes_by_user[user][equals]
            if not self._classes_by_user[user]:
                del self._classes_by_user[user]
        elif was_first:
            self._reorder(equals)
            self.wake(equals.wait_list)

    def block(self, task: Task, blocker: Blocker) -> None:
        """For the task that `first_woken` gave, if it cannot start."""
        equals = self.classes[class_key(task)]
        if equals.wait_list.key == blocker.key():
            self._put_to_sleep(equals.wait_list, self._note_tried(equals, blocker))
        else:
            self._leave(equals)
            self._enter(equals, blocker)

    def try_again(self, task: Task) -> None:
        equals = self.classes[class_key(task)]
        self._leave(equals)
        self._enter(equals, None)

    def try_all_again(self, which: Callable[[Request], object] = bool) -> None:
        """For when rules changed, which no blocker listens for."""
        for equals in self.classes.values():
            if which(equals.tasks[0].request):
                self.try_again(equals.tasks[0])

    def reorder(self, users: Iterable[str] | None = None) -> None:
        for user in self._classes_by_user if users is None else users:
            for equals in self._classes_by_user.get(user, ()):
                self._reorder(equals)

    def place_cohorts_again(self) -> None:
        self._reordered.update(dict.fromkeys(self._cohorts_by_branch))

    def sort_key(self, task: Task) -> SortKey:
        priority, fair = self._order.standing(task.request)
        place = self._order.place(self._order.cohort_of(task))
        return place.cover, priority, fair, place.shares, task.arrival

    def in_order(self) -> list[Task]:
        keyed = (
            ((*equals.sort_key[:4], task.arrival), task)
            for equals in self.classes.values()
            for task in equals.tasks
        )
        return [task for _, task in sorted(keyed, key=itemgetter(0))]

    def position_of(self, task: Task) -> int:
        own, ahead = self.sort_key(task), 0
        for equals in self.classes.values():
            if (key := equals.sort_key) < own:
                tied = key[:4] == own[:4]
                ahead += equals.tasks.bisect_key_left(task.arrival) if tied else len(equals.tasks)
        return ahead + 1

    def has_claim(self, task: Task) -> bool:
        return bool(self.classes[class_key(task)].wait_list.cohort.place.claim)

    def claimants(self) -> list[Task]:
        """The first task of each class that has a cover."""
        return [
            each.tasks[0] for each in self.classes.values() if each.wait_list.cohort.place.claim
        ]

    def first_woken(self) -> Task | None:
        """The next task to try. Follow with `remove` or `block`."""
        self._hear_announcements()
        equals = self._woken[0][1].next if self._woken else None
        return equals.tasks[0] if equals else None

    def first_contender(self) -> Task | None:
        return self._contending[0][1].first.tasks[0] if self._contending else None

    def contenders(self, most_of_a_class: int) -> Iterator[Contender]:
        """The tasks of the lists that contend, in order. The queue must not change meanwhile."""
        self._hear_announcements()
        lists = iter(self._contending)
        # Each entry leads on to the next task of its class, class of its list, and list.
        heap = [(key, 0, 0, each, each.first) for key, each in itertools.islice(lists, 1)]
        while heap:
            key, at_class, at_task, wait_list, equals = heapq.heappop(heap)
            woken = wait_list.woken is not None and wait_list.woken <= key
            yield Contender(key, equals.tasks[at_task], equals.tasks[0], woken)
            if at_task + 1 < min(len(equals.tasks), most_of_a_class):
                next_key = *key[:4], equals.tasks[at_task + 1].arrival
                heapq.heappush(heap, (next_key, at_class, at_task + 1, wait_list, equals))
            if not at_task and at_class + 1 < len(wait_list.classes):
                _, behind = wait_list.classes[at_class + 1]
                heapq.heappush(heap, (behind.sort_key, at_class + 1, 0, wait_list, behind))
            if not (at_task or at_class) and (entry := next(lists, None)):
                heapq.heappush(heap, (entry[0], 0, 0, entry[1], entry[1].first))

    @property
    def has_any_behind_reservations(self) -> bool:
        return RESERVATIONS_CHANGED in self._listeners or self.has_any_refused_room

    @property
    def has_any_refused_room(self) -> bool:
        """These wake only for the nodes whose plans change, so the plans must be kept current."""
        return ORDER_CHANGED in self._listeners

    @property
    def has_any_at_node_limits(self) -> bool:
        return self._wanting_room.has_any_within_scopes

    def node_described(self, idle_node: Node) -> None:
        for wait_list, wanted in self._wanting_node.items():
            if wanted.suits(idle_node):
                self.wake(wait_list)

    def room_gained(self, node: Node) -> None:
        self._wanting_room.room_gained(node)
        self._announced[ANYTHING] = None

    def offer_what_is_free(self) -> None:
        """Wakes the first that new quota or room could help, unless one ahead of it is awake."""
        self._hear_announcements()
        if self._claiming and (not self._woken or self._claiming[0][0] < self._woken[0][0]):
            self.wake(self._claiming[0][1])
        if equals := self._wanting_quota.next_before(self._woken[0][0] if self._woken else None):
            self.try_again(equals.tasks[0])
        if wait_list := self._wanting_room.next_before(self._woken[0][0] if self._woken else None):
            self.wake(wait_list)

    def wake(self, wait_list: WaitList) -> None:
        self._wake_from(wait_list, wait_list.first)

    def _hear_announcements(self) -> None:
        while self._reordered:
            for cohort in list(self._cohorts_by_branch.get(self._reordered.popitem()[0], ())):
                self._place_again(cohort)
        if self._announced and self.classes:
            self._announced[ANYTHING] = None
            for change in self._announced:
                self._wanting_quota.hear(change)
                for wait_list in self._listeners.get(change, ()):
                    self.wake(wait_list)
        self._announced.clear()

    def _place_again(self, cohort: CohortLists) -> None:
        before, cohort.place = cohort.place, self._order.place(cohort.key)
        if cohort.place == before:
            return
        del self._cohorts_by_branch[before.branch][cohort]
        self._cohorts_by_branch[cohort.place.branch][cohort] = None
        self._announced[RESERVATIONS_CHANGED] = self._announced[ORDER_CHANGED] = None
        self._wanting_room.start_again()
        for wait_list in cohort.lists.values():
            for _, equals in wait_list.classes if wait_list.wants_quota else ():
                self._wanting_quota.move(equals, equals.sort_key)
            self._classes_changed(wait_list)

    def _own_key(self, equals: RequestClass) -> tuple[int, tuple[int, ...], int]:
        return *self._order.standing(equals.tasks[0].request), equals.tasks[0].arrival

    def _reorder(self, equals: RequestClass) -> None:
        own_key, wait_list = self._own_key(equals), equals.wait_list
        if own_key != equals.own_key:
            wait_list.classes.remove((equals.own_key, equals))
            equals.own_key = own_key
            wait_list.classes.add((own_key, equals))
            self._wanting_quota.move(equals, equals.sort_key)
            self._classes_changed(wait_list)

    def _enter(self, equals: RequestClass, blocker: Blocker | None) -> None:
        key, of_cohort = blocker and blocker.key(), self._order.cohort_of(equals.tasks[0])
        cohort = self._cohorts.get(of_cohort)
        if cohort is None:
            cohort = self._cohorts[of_cohort] = CohortLists(of_cohort, self._order.place(of_cohort))
            self._cohorts_by_branch[cohort.place.branch][cohort] = None
        wait_list = cohort.lists.get(key)
        if wait_list is None:
            wait_list = cohort.lists[key] = WaitList(next(self._numbers), key, cohort)
        equals.wait_list, equals.own_key = wait_list, self._own_key(equals)
        wait_list.classes.add((equals.own_key, equals))
        if blocker is None:
            self.wake(wait_list)
            return
        waiting = self._note_tried(equals, blocker)
        if wait_list.first is equals or not blocker.follows_order:
            self._put_to_sleep(wait_list, waiting)
            return
        # What stops this class need not stop those ahead of it, so their first must be tried too.
        if not waiting.changes <= wait_list.waiting.changes:
            self.wake(wait_list)
        self._classes_changed(wait_list)

    def _note_tried(self, equals: RequestClass, blocker: Blocker) -> Waiting:
        waiting, equals.time_limit_s = Waiting(blocker), blocker.time_limit_s
        equals.wait_list.wants_quota |= bool(waiting.quota)
        if equals.wait_list.wants_quota:
            self._wanting_quota.set(equals, waiting.quota, equals.sort_key)
        return waiting

    def _leave(self, equals: RequestClass) -> None:
        wait_list = equals.wait_list
        if wait_list.wants_quota:
            self._wanting_quota.set(equals, (), equals.sort_key)
        wait_list.classes.remove((equals.own_key, equals))
        if wait_list.classes:
            self._classes_changed(wait_list)
            return
        self._put_to_sleep(wait_list, NOT_TRIED)
        cohort = wait_list.cohort
        del cohort.lists[wait_list.key]
        if not cohort.lists:
            del self._cohorts[cohort.key], self._cohorts_by_branch[cohort.place.branch][cohort]

    def _classes_changed(self, wait_list: WaitList) -> None:
        if wait_list.woken or (wait_list.waiting.room and self._wanting_room.is_offering):
            self.wake(wait_list)
        self._list_by_first(wait_list)

    def _put_to_sleep(self, wait_list: WaitList, waiting: Waiting) -> None:
        """It stays awake for any class whose time limit is short enough to get past."""
        self._wake_from(wait_list, wait_list.first_within(waiting.passable_s))
        for change in wait_list.waiting.changes:
            del self._listeners[change][wait_list]
            if not self._listeners[change]:
                del self._listeners[change]
        wait_list.waiting, wait_list.claim = waiting, wait_list.cohort.place.claim
        for change in waiting.changes:
            self._listeners[change][wait_list] = None
        if waiting.node:
            self._wanting_node[wait_list] = waiting.node
        else:
            self._wanting_node.pop(wait_list, None)
        self._clock.set(Due.WAIT_LIST, wait_list.number, waiting.time_ns, wait_list)
        self._list_by_first(wait_list)

    def _wake_from(self, wait_list: WaitList, equals: RequestClass | None) -> None:
        sort_key = equals.sort_key if equals else None
        wait_list.woken = _move(self._woken, wait_list, wait_list.woken, sort_key)
        wait_list.next = equals

    def _list_by_first(self, wait_list: WaitList) -> None:
        first = wait_list.first.sort_key if wait_list.classes else None
        self._wanting_room.set(wait_list, wait_list.waiting.room, first)
        sort_key = first if wait_list.waiting.contends else None
        wait_list.contending = _move(self._contending, wait_list, wait_list.contending, sort_key)
        claim = wait_list.cohort.place.claim
        sort_key = first if claim and claim != wait_list.claim else None
        wait_list.claiming = _move(self._claiming, wait_list, wait_list.claiming, sort_key)


def _move(
    lists: "SortedList[tuple[SortKey, WaitList]]",
    wait_list: WaitList,
    old: SortKey | None,
    new: SortKey | None,
) -> SortKey | None:
    if old != new:
        if old:
            lists.remove((old, wait_list))
        if new:
            lists.add((new, wait_list))
    return new
