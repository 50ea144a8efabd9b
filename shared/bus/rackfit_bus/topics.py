"""The topics, and the settings that each is created with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from rackfit_proto.errors import InvalidInputError, quoted

# The broker's clock, not the sender's, drives retention and orders one feed against another.
_INPUT: Final = {"message.timestamp.type": "LogAppendTime"}
# A placer that is down for longer than this can miss a removal.
_FEED: Final = _INPUT | {"delete.retention.ms": str(30 * 24 * 3600 * 1000)}
# The cleaner leaves the open segment alone, so its size bounds what a restore reads in vain.
_STATE: Final = {"segment.bytes": str(64 << 20)}


@dataclass(frozen=True)
class Topic:
    name: str
    compacted: bool = False
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)


QOS_CHANGES: Final = Topic("rackfit.qos-changes", settings=_INPUT)
QOS_RESULTS: Final = Topic("rackfit.qos-results")
QOS_CATALOGUE: Final = Topic("rackfit.qos", compacted=True, settings=_FEED)
QOS_STATE: Final = Topic("rackfit.qos-state", compacted=True, settings=_STATE)
LEDGER: Final = Topic("rackfit.ledger", compacted=True, settings=_STATE)
QOS_DEAD_LETTERS: Final = Topic("rackfit.qos-dead-letters")

_POOL_NAME: Final = r"[A-Za-z0-9_-]{1,100}"
ANY_POOLS_USAGE: Final = re.compile(rf"rackfit\.({_POOL_NAME})\.usage")


class PoolTopics:
    def __init__(self, pool: str) -> None:
        if not re.fullmatch(_POOL_NAME, pool):
            raise InvalidInputError(
                f"The pool name {quoted(pool)} must be 1 to 100 letters, digits, '-' or '_'."
            )
        prefix = f"rackfit.{pool}"
        self.pool = pool
        self.requests = Topic(f"{prefix}.requests", settings=_INPUT)
        self.replies = Topic(f"{prefix}.replies")
        self.nodes = Topic(f"{prefix}.nodes", compacted=True, settings=_FEED)
        self.controls = Topic(f"{prefix}.node-controls", compacted=True, settings=_FEED)
        self.state = Topic(f"{prefix}.state", compacted=True, settings=_STATE)
        self.usage = Topic(f"{prefix}.usage", compacted=True, settings=_STATE)
        # A replay starts from the journal's first record.
        self.journal = Topic(f"{prefix}.journal", settings={"retention.ms": "-1"})
        self.dead_letters = Topic(f"{prefix}.dead-letters")
