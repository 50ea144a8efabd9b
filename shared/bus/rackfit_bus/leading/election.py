"""Choosing one process of a service to lead, with a Kafka consumer group.

The group only says who should lead. What makes that safe is the transactional id's fence.

Kafka lets a member be silent for 6 seconds at least, but sets no least time for joining a
rebalance. So a standby that sees no commit calls the roll: it starts a rebalance, and a leader that
does not join it in time is out. One that is only busy with a long decision joins, and stays.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Final

from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from rackfit_bus.deciding.service import Service
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.racing import background
from rackfit_proto.state_pb2 import Checkpoint

_WON: Final = b"won"
_POLL_MS: Final = 100
_SILENCE_S: Final = 0.75  # With no commit for so long, a standby calls the roll.
_LEAST_ROLL_CALL_S: Final = 0.75
_LEAST_SESSION_S: Final = 6  # That Kafka allows by default.
_WATCHED_S: Final = 600


class DeposedError(Exception):
    pass


class Candidacy:
    """One process's part in the election.

    Each member sends the group a rank, and the highest wins. A standby's is 0. A winner's grows
    with its term, so neither a new standby nor an old leader that wakes up can unseat it.
    """

    def __init__(self) -> None:
        self.won: asyncio.Future[None] = asyncio.Future()
        self._last = Checkpoint()  # Of the last commit that this process has seen.
        self._rank = self._roll_calls = 0
        self._deposed = False
        self._heard_at: float | None = None  # Of a leader. None during a roll call.
        self._watched_until = 0.0

    @property
    def is_watched(self) -> bool:
        """Whether another process has lately joined, or called the roll, while this one led."""
        return time.monotonic() < self._watched_until

    def see(self, last: Checkpoint) -> None:
        if last.sequence != self._last.sequence and self._heard_at is not None:
            self._heard_at = time.monotonic()
        self._last = last

    def lead(self, term: int) -> None:
        """Having fenced the others, it outranks one that only won the same term."""
        self._rank = 2 * term + 1

    def hear(self, *, won: bool) -> None:
        self._heard_at = time.monotonic()
        if self.won.done():
            self._deposed |= not won
            self._watched_until = self._heard_at + _WATCHED_S
        elif won:
            self._rank = 2 * (self._last.term + 1)
            self.won.set_result(None)

    async def attend(self, member: AIOKafkaConsumer) -> None:
        """Keep polling, or Kafka would put this member out of the group."""
        while not self._deposed:
            await member.getmany(timeout_ms=_POLL_MS)
            if self.won.done() or self._heard_at is None:
                continue
            if time.monotonic() > self._heard_at + _SILENCE_S:
                self._heard_at, self._roll_calls = None, self._roll_calls + 1
                member._coordinator.request_rejoin()
        raise DeposedError

    def assignor(self) -> type:
        """aiokafka wants a class, and calls it without an instance."""

        class Assignor:
            name = "rackfit"

            @staticmethod
            def metadata(topics: Iterable[str]) -> Any:
                # Kafka rebalances only for a member that says something new, as a leading 0 does.
                rank = b"0" * (self._roll_calls % 2) + b"%d" % self._rank
                return ConsumerProtocolMemberMetadata(0, list(topics), rank)

            @staticmethod
            def assign(_cluster: object, members: Mapping[str, Any]) -> dict[str, Any]:
                winner = max(members, key=lambda name: (int(members[name].user_data), name))
                return {
                    name: ConsumerProtocolMemberAssignment(0, [], _WON if name == winner else b"")
                    for name in members
                }

            @staticmethod
            def on_assignment(assignment: Any) -> None:
                self.hear(won=assignment.user_data == _WON)

        return Assignor


@asynccontextmanager
async def stand(
    cluster: Cluster, service: Service, candidacy: Candidacy, failover_s: float
) -> AsyncIterator[None]:
    """Stand for election. The block is ended with `DeposedError` if another process takes over."""
    member = cluster.member(
        service.transactional_id,
        service.state.name,
        candidacy.assignor(),
        session_s=max(failover_s, _LEAST_SESSION_S),
        rebalance_s=max(failover_s - _SILENCE_S, _LEAST_ROLL_CALL_S),
    )
    async with member as consumer, background() as group:
        group.create_task(candidacy.attend(consumer))
        yield
