"""Why a task cannot start: one word for a program, and one sentence for a person."""

import enum
from typing import Final, NamedTuple

RESOURCES: Final = "Resources"
PRIORITY: Final = "Priority"
NO_NODE_FITS: Final = "NoNodeFits"
INVALID_QOS: Final = "InvalidQOS"
INVALID_ACCOUNT: Final = "InvalidAccount"
INVALID_REQUEST: Final = "InvalidRequest"
HELD: Final = "JobHeldUser"
HELD_BY_ADMIN: Final = "JobHeldAdmin"
DEPENDENCY: Final = "Dependency"
NEVER_SATISFIED: Final = "DependencyNeverSatisfied"
BEGIN_TIME: Final = "BeginTime"
ARRAY_LIMIT: Final = "JobArrayTaskLimit"
RESERVATION: Final = "Reservation"
NODES_RESERVED: Final = "ReqNodeNotAvail"
TIED_TO_OTHERS: Final = (DEPENDENCY, NEVER_SATISFIED, BEGIN_TIME, RESERVATION)
NOT_STARTED: Final = "NotStarted"
POOL_FULL: Final = "PoolFull"
USER_FULL: Final = "UserFull"


class Why(NamedTuple):
    reason: str
    sentence: str


class Fix(enum.Enum):
    """A kind of change that might start a task. `rackfit why` tries each on a copy of the pool."""

    ASK_FOR_LESS = enum.auto()
    RELEASE = enum.auto()
    RAISE_BREACHED_LIMIT = enum.auto()
    RAISE_ANY_LIMIT = enum.auto()
    ADD_QOS = enum.auto()
    LOWER_THRESHOLD = enum.auto()
    RAISE_PRIORITY = enum.auto()
    RAISE_GUARANTEE = enum.auto()
    OPEN_NODE = enum.auto()
    LOWER_NICE = enum.auto()
    REMOVE_RESERVATION = enum.auto()
