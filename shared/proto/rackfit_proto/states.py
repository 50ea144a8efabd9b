"""The groups of a task's states."""

from typing import Final

from rackfit_proto.scheduler_pb2 import State

ON_NODES: Final = (State.PLACED, State.RUNNING, State.STOPPING, State.SUSPENDED)
ENDED: Final = (State.FINISHED, State.FAILED, State.CANCELLED, State.TIMEOUT, State.PREEMPTED)
NOT_ACCEPTED: Final = (State.REJECTED, State.CONFLICT, State.UNKNOWN, State.DENIED)
# Several times quicker than `State.Name`.
STATE_NAMES: Final[dict[int, str]] = {number: name for name, number in State.items()}
