"""How `Attempt` records are stored."""

import json
from typing import Final

from rackfit_proto.scheduler_pb2 import Attempt

HISTORY_FORMAT: Final = 1


def key_part(name: str) -> bytes:
    """A key holds this if it has the name, so a reader can pass over most records unparsed."""
    return json.dumps(name).encode()


def history_key(attempt: Attempt) -> bytes:
    names = attempt.pool, attempt.user, attempt.account, attempt.qos, attempt.task, attempt.array
    return json.dumps(names).encode()
