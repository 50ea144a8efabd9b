"""A task's life, as one table. The lifecycle makes no change that is not in it."""

import enum
from collections.abc import Iterator
from typing import Final

from rackfit_proto.scheduler_pb2 import (
    CANCELLED,
    FAILED,
    FINISHED,
    PLACED,
    PREEMPTED,
    QUEUED,
    REJECTED,
    RUNNING,
    STATE_UNSPECIFIED,
    STOPPING,
    SUSPENDED,
    TIMEOUT,
    State,
)
from rackfit_proto.states import ENDED

NEW: Final = STATE_UNSPECIFIED


class Cause(enum.StrEnum):
    SUBMIT = "submit"
    ADOPT = "adopt"
    ROOM = "room"
    STARTED = "started"
    FINISH = "finish"
    CANCEL = "cancel"
    HOLD = "hold or release"
    DEADLINE = "deadline"
    BUDGET = "budget"
    PREEMPT = "preemption"
    NODE = "node gone"
    REQUEUE = "requeue"
    UPDATE = "update"
    ELEMENTS = "elements"  # An array's state follows from theirs, and is not in the table.


_AS_TOLD: Final = (QUEUED, FAILED, CANCELLED, TIMEOUT, PREEMPTED)
# From a state and a cause, to the states that can follow. A pair that is absent changes nothing.
TRANSITIONS: Final[dict[tuple[State.ValueType, Cause], tuple[State.ValueType, ...]]] = {
    (NEW, Cause.SUBMIT): (QUEUED, PLACED, REJECTED),
    (NEW, Cause.ADOPT): (RUNNING, REJECTED),
    (QUEUED, Cause.ROOM): (PLACED,),
    (QUEUED, Cause.HOLD): (QUEUED,),
    (QUEUED, Cause.CANCEL): (CANCELLED,),
    (QUEUED, Cause.DEADLINE): (TIMEOUT,),
    (PLACED, Cause.STARTED): (RUNNING,),
    (PLACED, Cause.FINISH): (PLACED, FINISHED, FAILED, QUEUED),
    (PLACED, Cause.CANCEL): (CANCELLED,),
    (PLACED, Cause.DEADLINE): (QUEUED, TIMEOUT),
    (PLACED, Cause.BUDGET): (TIMEOUT,),
    (PLACED, Cause.PREEMPT): (QUEUED, STOPPING, SUSPENDED, PREEMPTED),
    (PLACED, Cause.NODE): (QUEUED,),
    (RUNNING, Cause.FINISH): (RUNNING, STOPPING, FINISHED, FAILED, QUEUED),
    (RUNNING, Cause.CANCEL): (STOPPING,),
    (RUNNING, Cause.DEADLINE): (STOPPING,),
    (RUNNING, Cause.BUDGET): (STOPPING,),
    (RUNNING, Cause.PREEMPT): (STOPPING, SUSPENDED),
    (RUNNING, Cause.NODE): (QUEUED, STOPPING),
    (SUSPENDED, Cause.ROOM): (PLACED, RUNNING),
    (SUSPENDED, Cause.FINISH): (SUSPENDED, STOPPING, FINISHED, FAILED, QUEUED),
    (SUSPENDED, Cause.CANCEL): (STOPPING, CANCELLED),
    (SUSPENDED, Cause.PREEMPT): (QUEUED, STOPPING, PREEMPTED),
    (SUSPENDED, Cause.NODE): (QUEUED, STOPPING),
    (STOPPING, Cause.FINISH): (STOPPING, FINISHED, *_AS_TOLD),
    (STOPPING, Cause.CANCEL): (STOPPING, CANCELLED),
    (STOPPING, Cause.DEADLINE): _AS_TOLD,
    (STOPPING, Cause.NODE): _AS_TOLD,
    (PLACED, Cause.REQUEUE): (QUEUED,),
    (RUNNING, Cause.REQUEUE): (STOPPING,),
    (SUSPENDED, Cause.REQUEUE): (QUEUED, STOPPING),
    (STOPPING, Cause.REQUEUE): (QUEUED, STOPPING),
    **{(ended, Cause.REQUEUE): (QUEUED,) for ended in ENDED},
}


def diagram() -> Iterator[str]:
    """The table in Mermaid, less the changes that keep the state."""
    causes: dict[tuple[State.ValueType, State.ValueType], list[str]] = {}
    for (state, cause), results in TRANSITIONS.items():
        for result in results:
            if result != state:
                causes.setdefault((state, result), []).append(cause)
    yield "stateDiagram-v2"
    for (state, result), named in causes.items():
        source = State.Name(state) if state else "[*]"
        yield f"    {source} --> {State.Name(result)}: {', '.join(named)}"
