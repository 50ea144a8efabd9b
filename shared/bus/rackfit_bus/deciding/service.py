"""What a service gives the loop in order to be run by it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rackfit_bus.deciding.outbox import Outbox
from rackfit_bus.records import Record
from rackfit_bus.topics import Topic


class Gauge(NamedTuple):
    name: str
    meaning: str


class Reading(NamedTuple):
    gauge: Gauge
    labels: Mapping[str, str]
    value: float


class Machine(Protocol):
    """A core, with the code that turns records into its events and its outputs into records."""

    def check_can_lead(self) -> None:
        """Raise `RackfitError` if this process, as it was started, must not lead in this state."""

    def activate(self, now_ns: int, outbox: Outbox) -> None:
        """Called on taking over and before any input, and again after a stall."""

    def replay(self, record: Record) -> None:
        """In a standby: decide again what the leader wrote to the journal."""

    def note_unread(self, sent_ms: int) -> None:
        """When the broker took the oldest request that is yet to be decided. 0: there is none."""

    def handle(self, record: Record, now_ns: int, outbox: Outbox) -> None:
        """Raise `InvalidInputError`, having changed nothing, to make the record a dead letter."""

    def next_deadline_ns(self) -> int | None: ...

    def tick(self, now_ns: int, outbox: Outbox) -> None:
        """Called when the next deadline has come."""

    def end_batch(self, outbox: Outbox) -> Iterable[tuple[str, bytes | None]]:
        """Gives the state records that changed since the last call; None deletes one."""

    def readings(self) -> Iterable[Reading]:
        """For Prometheus, between batches. It changes no state."""


@dataclass(frozen=True)
class Service:
    transactional_id: str
    transaction_timeout_s: int
    requests: Topic
    feeds: Sequence[Topic]  # Read to their end before any request is decided.
    outputs: Sequence[Topic]
    dead_letters: Topic
    state: Topic
    state_format: int
    restore: Callable[[Mapping[str, bytes]], Machine]
    journal: Topic | None = None  # One of the outputs. With it, a standby keeps a core ready.
    # Read as they come and as they appear. No request waits for them.
    followed: re.Pattern[str] | None = None
    hosted: Sequence[Topic] = ()  # It creates these for others, and neither reads nor writes them.

    @property
    def topics(self) -> list[Topic]:
        own = self.requests, *self.feeds, *self.outputs, self.dead_letters, self.state
        return [*own, *self.hosted]
