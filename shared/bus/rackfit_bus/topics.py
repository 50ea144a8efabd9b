"""The topics, and the settings that each is created with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from rackfit_proto.accounts import POOL_NAME
from rackfit_proto.errors import InvalidInputError, quoted

# The broker's clock, not the sender's, drives retention and orders one feed against another.
_INPUT: Final = {"message.timestamp.type": "LogAppendTime"}
# A placer that is down for longer than this can miss a removal.
_FEED: Final = _INPUT | {"delete.retention.ms": str(30 * 24 * 3600 * 1000)}
# The cleaner leaves the open segment alone, so its size bounds what a restore reads in vain.
_STATE: Final = {"segment.bytes": str(64 << 20)}
# A replay can start from any snapshot, so the journal's oldest records may go.
_JOURNAL: Final = {"retention.ms": str(35 * 24 * 3600 * 1000)}
_DAY_MS: Final = 24 * 3600 * 1000
# Only a closed segment is deleted, so one is closed each day.
_HISTORY: Final = {"retention.ms": str(400 * _DAY_MS), "segment.ms": str(_DAY_MS)}
# Output only passes through on its way to a reader, who takes it at once.
_PASSING: Final = {
    "retention.ms": "3600000",
    "retention.bytes": str(64 << 20),
    "segment.bytes": str(16 << 20),
    "segment.ms": "3600000",
}
# A compacted topic keeps each deletion for at least so long, and its readers count on that.
MIN_TOMBSTONE_S: Final = 3600


@dataclass(frozen=True)
class Topic:
    name: str
    compacted: bool = False
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)
    # What the operator chose. Unlike `settings`, these are put on a topic that exists, too.
    chosen: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def policy(self) -> str:
        return "compact" if self.compacted else "delete"


DEFAULT_PREFIX: Final = "rackfit"


class QosTopics:
    def __init__(self, prefix: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", prefix):
            raise InvalidInputError(
                f"The topic prefix {quoted(prefix)} must be 1 to 100 letters, digits or '._-'."
            )
        self.service_id = f"{prefix}.qos"  # Its transactional id, and its election's group.
        self.changes = Topic(f"{prefix}.qos-changes", settings=_INPUT)
        self.results = Topic(f"{prefix}.qos-results")
        self.catalogue = Topic(f"{prefix}.qos", compacted=True, settings=_FEED)
        self.accounts = Topic(f"{prefix}.accounts", compacted=True, settings=_FEED)
        self.state = Topic(f"{prefix}.qos-state", compacted=True, settings=_STATE)
        self.ledger = Topic(f"{prefix}.ledger", compacted=True, settings=_STATE)
        self.history = Topic(f"{prefix}.history", settings=_HISTORY)
        self.dead_letters = Topic(f"{prefix}.qos-dead-letters")
        self.clients_group_prefix = f"{prefix}-clients"  # No service's group can begin so.
        self.any_pools_usage = re.compile(rf"{re.escape(prefix)}\.({POOL_NAME})\.usage")
        self.any_pools_reports = re.compile(
            rf"{re.escape(prefix)}\.({POOL_NAME})\.(usage|attempts)"
        )


class PoolTopics:
    def __init__(self, pool: str, prefix: str) -> None:
        if not re.fullmatch(POOL_NAME, pool):
            raise InvalidInputError(
                f"The pool name {quoted(pool)} must be 1 to 100 letters, digits, '-' or '_'."
            )
        self.qos = QosTopics(prefix)
        prefix = f"{prefix}.{pool}"
        self.service_id = f"{prefix}.placer"
        self.pool = pool
        self.requests = Topic(f"{prefix}.requests", settings=_INPUT)
        self.replies = Topic(f"{prefix}.replies")
        self.nodes = Topic(f"{prefix}.nodes", compacted=True, settings=_FEED)
        self.controls = Topic(f"{prefix}.node-controls", compacted=True, settings=_FEED)
        # Not compacted, since a change can be refused. The pool's state has what stands.
        self.reservations = Topic(f"{prefix}.reservations", settings=_INPUT)
        self.state = Topic(f"{prefix}.state", compacted=True, settings=_STATE)
        self.usage = Topic(f"{prefix}.usage", compacted=True, settings=_STATE)
        # It waits here while the QoS service is away, and is kept as long as the journal.
        self.attempts = Topic(f"{prefix}.attempts", settings=_JOURNAL)
        self.output_requests = Topic(f"{prefix}.output-requests", settings=_PASSING)
        self.output = Topic(f"{prefix}.output", settings=_PASSING)
        self.journal = Topic(f"{prefix}.journal", settings=_JOURNAL)
        self.dead_letters = Topic(f"{prefix}.dead-letters")
