"""The settings that a topic is created with, and those that it must have."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from rackfit_bus.topics import MIN_TOMBSTONE_S, Topic

MAX_REPLICAS: Final = 3
_MIN_MESSAGE_BYTES: Final = 1 << 20
# With less, records could go before a restarted service or executor has read them.
_MIN_RETENTION_MS: Final = 3_600_000
_MIN_RETENTION_BYTES: Final = 64 << 20


def settings_for(topic: Topic, replicas: int) -> dict[str, str]:
    return {
        "min.insync.replicas": "2" if replicas >= MAX_REPLICAS else "1",
        "unclean.leader.election.enable": "false",
        "max.message.bytes": str(_MIN_MESSAGE_BYTES + 12),  # Kafka's own default.
        **topic.settings,
        **topic.chosen,
    }


class Described(NamedTuple):
    """A topic as the cluster has it. A setting that the broker does not describe is no fault."""

    topic: Topic
    partitions: Sequence[Mapping[str, Any]]
    settings: Mapping[str, str]
    live_brokers: int

    def faults(self) -> Iterator[str]:
        """What could lose or reorder records."""
        topic = self.topic
        if (count := len(self.partitions)) > 1:
            yield f"{topic.name} has {count} partitions, and needs exactly 1"
        yield from self.faults_for_writing()
        yield from self._exactly("unclean.leader.election.enable", "false")
        if timestamps := topic.settings.get("message.timestamp.type"):
            yield from self._exactly("message.timestamp.type", timestamps)
        if len(self.partitions[0]["replicas"]) >= MAX_REPLICAS:
            yield from self._at_least("min.insync.replicas", 2)
        if topic.compacted:
            yield from self._at_least("delete.retention.ms", MIN_TOMBSTONE_S * 1000)
        else:
            yield from self._at_least("retention.ms", _MIN_RETENTION_MS)
            yield from self._at_least("retention.bytes", _MIN_RETENTION_BYTES)

    def faults_for_writing(self) -> Iterator[str]:
        """What could make the broker refuse a record, and so fail a whole commit."""
        yield from self._exactly("cleanup.policy", self.topic.policy)
        yield from self._at_least("max.message.bytes", _MIN_MESSAGE_BYTES)

    def missing_replicas(self) -> str:
        """Why it has fewer good copies than it could, or nothing. It works all the same."""
        replicas, in_sync = (len(self.partitions[0][key]) for key in ("replicas", "isr"))
        if in_sync < replicas:
            return f"{in_sync} of {replicas} replicas in sync"
        if replicas < min(self.live_brokers, MAX_REPLICAS):
            return f"a replication factor of {replicas} on {self.live_brokers} brokers"
        return ""

    def _exactly(self, key: str, needed: str) -> Iterator[str]:
        if (value := self.settings.get(key, needed)).lower() != needed.lower():
            yield f"{self.topic.name} has {key}={value}, and needs {key}={needed}"

    def _at_least(self, key: str, least: int) -> Iterator[str]:
        """A negative value means no limit. One that the `Topic` itself asks for is enough."""
        value = self.settings.get(key, str(least))
        if 0 <= int(value) < least and value != self.topic.settings.get(key):
            yield f"{self.topic.name} has {key}={value}, and needs at least {least}"
