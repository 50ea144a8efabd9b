"""Finding a moment in a topic."""

from aiokafka import TopicPartition

from rackfit_bus.clients import Cluster
from rackfit_bus.reader import end_offsets


async def offset_at(cluster: Cluster, topic: str, time_ns: int) -> int:
    """Of the first record stamped at or after the moment, or else the committed end."""
    partition = TopicPartition(topic, 0)
    async with cluster.consumer() as probe:
        end = (await end_offsets(probe, [topic]))[topic]
        found = (await probe.offsets_for_times({partition: max(time_ns // 10**6, 0)}))[partition]
    return min(found.offset, end) if found else end
