"""One task, and the room that may be reserved for it while it waits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from rackfit_placer.core.model.changes import Change
from rackfit_placer.core.model.placement import Placement, by_node
from rackfit_placer.core.model.request import NO_REQUEST, Request, read_request
from rackfit_placer.core.model.why import (
    ARRAY_LIMIT,
    BEGIN_TIME,
    DEPENDENCY,
    HELD,
    HELD_BY_ADMIN,
    NEVER_SATISFIED,
    NOT_STARTED,
)
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.events_pb2 import Update
from rackfit_proto.scheduler_pb2 import (
    STATE_UNSPECIFIED,
    STOPPING,
    SUSPENDED,
    Dependency,
    State,
)
from rackfit_proto.states import ON_NODES

NEVER: Final = 2**63
# When a task on nodes is expected to leave them. Those with no time limit go last, oldest first.
EndKey = tuple[int, int, int]


class Awaited(NamedTuple):
    """One dependency. The first arrival tells its task from a later one of that name."""

    task: str
    first_arrival: int
    on: Dependency.On.ValueType


class Array:
    """What the task that stands for an array knows of its elements."""

    def __init__(self, most_running: int, counts: Mapping[int, int]) -> None:
        self.most_running = most_running
        self.counts = Counter(counts)  # By state, with those that are forgotten.
        self.not_begun = self.counts.pop(STATE_UNSPECIFIED, 0)
        self.elements: list[Task] = []
        self.preempting = 0  # Each of these has room kept for it, and so a place in the throttle.
        self.changed = Change()

    @property
    def on_nodes(self) -> int:
        return sum(self.counts[state] for state in ON_NODES)

    @property
    def free_places(self) -> int:
        """How many more the throttle lets run."""
        return self.most_running - self.on_nodes - self.preempting if self.most_running else NEVER


@dataclass(slots=True, eq=False)
class Task:
    name: str
    message: bytes  # Serialized so that equal tasks have equal bytes. An element has none.
    arrival: int
    request: Request = NO_REQUEST  # It has one from its acceptance until its end.
    state: State.ValueType = STATE_UNSPECIFIED
    reason: str = ""  # A waiting task's is worked out when asked for.
    rejection: str = ""
    attempt: int = 1
    revision: int = 0
    ending: int = 0  # How many tasks had ended once this one had.
    changed_ns: int = 0
    placed_ns: int = 0
    time_limit_s: int = 0
    deadline_ns: int = 0
    placements: Sequence[Placement] = ()
    fate: State.ValueType = STATE_UNSPECIFIED  # What it becomes after STOPPING.
    inline: bool = False
    since_ns: int = 0  # When it last began to run, or was suspended.
    ran_ns: int = 0  # Before that.
    stop_ns: int = 0  # The full length of its STOPPING.
    extended_s: int = 0  # Its lease is so much longer, since requests were waiting.
    resumes_ns: int = 0  # While it is suspended: when its preemptor's time limit ends.
    started: bool = False
    held: bool = False
    interrupted: bool = False  # A member reported something other than success.
    passed: int = 0  # The arrival of the head whose reserved quota it uses for a while.
    max_wait_s: int = 0
    unstarted_on: Sequence[str] = ()  # The nodes on which no executor started it.
    back_offs: int = 0
    retry_ns: int = 0  # While it backs off: when it may be placed again.
    given_account: str = ""  # The defaults that it got, where its message names none.
    given_qos: str = ""
    reservation: "Reservation | None" = None  # While it is a preemptor that waits for its victims.
    end_key: EndKey | None = None
    user: str = ""  # These two are set at its end, when it gives up its request.
    account: str = ""
    held_by_admin: bool = False
    controlled_by: str = ""  # Who held or cancelled it, unless that was its user.
    also_passed: Sequence[int] = ()  # As `passed`, for further heads.
    begin_ns: int = 0  # Until then it may not start. 0: it may.
    retried: int = 0
    first_arrival: int = 0  # If a requeue has sent it to the back since.
    updates: bytes = b""  # An `Update`, with all that was changed since it was sent.
    awaited: dict[Awaited, bool] | None = None  # What does not hold yet; True if it never will.
    dependants: "dict[Task, None] | None" = None
    array: Array | None = None  # If it stands for an array. It is then never queued or placed.
    parent: "Task | None" = None  # Of an element: the task that stands for its array.
    has_begun: bool = False  # An element has started or ended at least once.
    queued_ns: int = 0  # When this attempt began to wait.
    endpoint: bytes = b""
    report: bytes = b""  # A `Finish` that sums up those of this attempt so far.
    record: bytes = b""  # An `Attempt`, once it has ended.
    reads_slices: bool = False  # Any nvidia.com/mig-* that it asks for is slices, and no counter.

    @property
    def original_arrival(self) -> int:
        """A requeue leaves this as it is, so it tells the task from a later one of its name."""
        return self.first_arrival or self.arrival

    def ran_until(self, now_ns: int) -> int:
        """For how long a task on nodes will have run, less any time suspended."""
        return self.ran_ns + (now_ns - self.since_ns) * (self.state != SUSPENDED)

    @property
    def array_name(self) -> str:
        return self.parent.name if self.parent else ""

    @property
    def own_bar(self) -> str:
        """The reason, if its own state keeps it from being tried."""
        if self.held:
            return HELD_BY_ADMIN if self.held_by_admin else HELD
        if self.awaited:
            return NEVER_SATISFIED if any(self.awaited.values()) else DEPENDENCY
        return BEGIN_TIME if self.begin_ns else NOT_STARTED if self.retry_ns else ""

    @property
    def bar(self) -> str:
        """The same, with what its array imposes. Such a task holds up no other."""
        bar, parent = self.own_bar, self.parent
        if bar or not parent or self.reservation:
            return bar
        assert parent.array
        return parent.own_bar or (ARRAY_LIMIT if parent.array.free_places <= 0 else "")

    def fill(self, wanted: wire.Task) -> wire.Task:
        """Makes an empty message the task as it now stands, with its defaults and updates."""
        source = self.parent or self
        wanted.MergeFromString(source.message)
        if source.given_account or source.given_qos:
            wanted.MergeFrom(wire.Task(account=source.given_account, qos=source.given_qos))
        if self.parent:
            wanted.name = self.name
        for field, value in Update.FromString(self.updates).ListFields() if self.updates else ():
            setattr(wanted, field.name, value)
        return wanted

    def reread(self) -> Request:
        """Its request, from its message, by the rules under which it came."""
        reads_slices = (self.parent or self).reads_slices
        return read_request(self.fill(wire.Task()), reads_slices=reads_slices)

    @property
    def owner(self) -> tuple[str, str]:
        """Its user and its account."""
        named = self if self.ending else self.request
        return named.user, named.account


@dataclass(eq=False)
class Reservation:
    """Room that is kept for a waiting task, and that it will have once certain others have gone.

    A preemptor waits for its victims. A head of the queue waits for all tasks that end by a time.
    """

    task: Task
    placements: Sequence[Placement]
    victims: list[Task]
    until: EndKey | None = None  # A head's: the end of the last task that it waits for,
    end_key: EndKey = (NEVER, NEVER, 0)  # and its own, were it to start then.

    def __post_init__(self) -> None:
        self.by_node = by_node(self.placements)
        self.victim_left = Change()

    @property
    def start_ns(self) -> int:
        """0 if it is not known."""
        if self.until:
            return self.until[0] if self.until[0] < NEVER else 0
        return max((each.deadline_ns for each in self.victims if each.state == STOPPING), default=0)

    def is_under_way(self, moment: EndKey) -> bool:
        """Whether the head will have started by then, and not ended."""
        return bool(self.until and self.until <= moment and not self.is_over(moment))

    def is_over(self, moment: EndKey) -> bool:
        return self.end_key <= moment or self.end_key[0] <= moment[0] < NEVER

    def outlasts(self, task: Task) -> bool:
        """Whether the task will have gone by the head's reserved start."""
        until, end_key = self.until, task.end_key
        if until is None or end_key is None:
            return False
        return end_key[0] <= until[0] if until[0] < NEVER else end_key <= until
