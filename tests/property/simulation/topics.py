"""Kafka, in memory."""

from collections import Counter, defaultdict

from rackfit_bus.records import Record
from rackfit_bus.topics import PoolTopics

POOL = PoolTopics("default", "rackfit")


class Topics:
    def __init__(self):
        self.records = defaultdict(list)  # By offset; None where the cleaner has been.
        self.epochs = Counter()

    def append(self, topic, key, value, headers=(), at_ms=0):
        records = self.records[topic]
        records.append(Record(key, value, headers, topic, len(records), at_ms))

    def count(self, topic):
        return len(self.records[topic.name])

    def read(self, topic, offsets, most=10**9):
        start = offsets.get(topic, 0)
        records = self.records[topic][start : start + most]
        offsets[topic] = start + len(records)
        return list(filter(None, records))

    def clean(self, topic, rng):
        """Up to any offset, even one inside a transaction."""
        records, seen = self.records[topic], set()
        for offset in reversed(range(rng.randrange(len(records) + 1))):
            if record := records[offset]:
                records[offset] = None if record.key in seen else record
                seen.add(record.key)
