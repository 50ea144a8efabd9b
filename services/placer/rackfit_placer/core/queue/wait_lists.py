"""How waiting tasks are grouped: by equal request, by what blocks them, and by what moves them."""

from collections.abc import Hashable
from operator import attrgetter
from typing import Any, Final, NamedTuple, Protocol

from sortedcontainers import SortedKeyList, SortedList

from rackfit_placer.core.model.changes import Change
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.queue.blocker import Blocker, NodeFor
from rackfit_placer.core.queue.quota_waiters import QuotaLeft
from rackfit_placer.core.queue.room_waiters import RoomFor
from rackfit_placer.core.queue.waiters import SortKey
from rackfit_placer.core.tasks.task import Task

# The part of a task's order that is its own: its QoS's priority and its nice, and fair share.
Standing = tuple[int, tuple[int, ...]]


class Place(NamedTuple):
    """The part of the order that a whole cohort shares, and that any placement can change."""

    cover: int
    shares: tuple[int, ...]
    claim: Hashable  # What entitles the cohort to reclaim. It is false if nothing does.
    branch: str  # The top account whose use all this depends on.


NO_PLACE: Final = Place(0, (), (), "")


class Order(Protocol):
    def standing(self, request: Request) -> Standing: ...

    def cohort_of(self, task: Task) -> Hashable: ...

    def place(self, cohort: Any) -> Place: ...


class RequestClass:
    """Tasks with equal requests, oldest first. Only the first is ever tried."""

    __slots__ = ("own_key", "tasks", "time_limit_s", "wait_list")
    wait_list: "WaitList"
    own_key: tuple[int, tuple[int, ...], int]  # Its standing, and its first task's arrival.

    def __init__(self) -> None:
        self.time_limit_s = 0
        self.tasks: SortedKeyList[Task, int] = SortedKeyList(key=attrgetter("arrival"))

    @property
    def sort_key(self) -> SortKey:
        (priority, fair, arrival), place = self.own_key, self.wait_list.cohort.place
        return place[0], priority, fair, place[1], arrival


class Waiting:
    """A blocker's answers, asked for once and sorted by the kind of wake."""

    __slots__ = ("changes", "contends", "node", "passable_s", "quota", "room", "time_ns")

    def __init__(self, blocker: Blocker | None = None) -> None:
        self.changes: set[Change] = set()
        self.quota: list[QuotaLeft] = []
        self.room: RoomFor | None = None
        self.node: NodeFor | None = None
        self.time_ns: int | None = None
        self.contends = bool(blocker and blocker.contends())
        self.passable_s = blocker.passable_s if blocker else 0
        for wake in blocker.wakes_on() if blocker else ():
            if isinstance(wake, Change):
                self.changes.add(wake)
            elif isinstance(wake, RoomFor):
                self.room = wake
            elif isinstance(wake, QuotaLeft):
                self.quota.append(wake)
            elif isinstance(wake, NodeFor):
                self.node = wake
            else:
                self.time_ns = wake.time_ns
        if blocker and blocker.expires_ns:
            self.time_ns = min(self.time_ns or blocker.expires_ns, blocker.expires_ns)


NOT_TRIED: Final = Waiting()


class CohortLists:
    """The wait lists of one cohort. When it moves, they move whole, and keep their inner order."""

    __slots__ = ("key", "lists", "place")

    def __init__(self, key: Hashable, place: Place) -> None:
        self.key, self.place = key, place
        self.lists: dict[Hashable, WaitList] = {}  # Those not tried yet are under None.


class WaitList:
    """The request classes of one cohort whose blockers have one key, in the queue's order."""

    __slots__ = (
        "claim",
        "claiming",
        "classes",
        "cohort",
        "contending",
        "key",
        "next",
        "number",
        "waiting",
        "wants_quota",
        "woken",
    )

    def __init__(self, number: int, key: Hashable, cohort: CohortLists) -> None:
        self.number, self.key, self.cohort, self.waiting = number, key, cohort, NOT_TRIED
        self.classes: SortedList[tuple[tuple[int, tuple[int, ...], int], RequestClass]]
        self.classes = SortedList()
        self.claim = cohort.place.claim  # As it was when the list was last put to sleep.
        self.wants_quota = False
        # While it is woken: the first class that is not known to be stopped.
        self.next: RequestClass | None = None
        # Its sort key among the lists that are woken, that contend, and that have a new claim.
        self.woken: SortKey | None = None
        self.contending: SortKey | None = None
        self.claiming: SortKey | None = None

    @property
    def first(self) -> RequestClass:
        return self.classes[0][1]

    def first_within(self, seconds: int) -> RequestClass | None:
        """The first class with a time limit that is no longer."""
        for _, each in self.classes if seconds else ():
            if 0 < each.time_limit_s <= seconds:
                return each
        return None
