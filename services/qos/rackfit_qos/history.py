"""Reading the history: each attempt that has ended, in every pool. The service need not be running.

Kafka has no index but time, so a search reads the period. It keeps only what it was looking for.
"""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Final

from rackfit_bus.kafka.admin import has_topic, require_topic
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import end_offset, offset_at, open_reader
from rackfit_bus.records import check_format
from rackfit_proto import Attempt
from rackfit_proto.history import HISTORY_FORMAT, key_part
from rackfit_proto.units import MINUTE_NS

_CLOCK_SLACK_NS: Final = 10 * MINUTE_NS
_FIRST_LOOK_BACK: Final = 20_000  # Offsets.


async def read_history(
    cluster: Cluster, pool: str, since_ns: int = 0, name: str | None = None
) -> AsyncGenerator[Attempt, None]:
    """In the order of their ends, from about `since_ns`.

    `name` is a user, QoS, task or array that all that are wanted have. A few others may come too.
    """
    await require_topic(cluster, topic := cluster.qos.history)
    start = await offset_at(cluster, topic.name, since_ns - _CLOCK_SLACK_NS)
    end = await end_offset(cluster, topic.name, committed=True)
    async with aclosing(_between(cluster, pool, start, end, name)) as attempts:
        async for attempt in attempts:
            yield attempt


async def latest_attempts(
    cluster: Cluster, pool: str, names: Collection[str], number: int | None = None
) -> dict[str, Attempt]:
    """The last of each task, or the last that has this number. It looks from the end backwards."""
    found: dict[str, Attempt] = {}
    if not await has_topic(cluster, topic := cluster.qos.history):
        return found
    first = await offset_at(cluster, topic.name, 0)
    end, length = await end_offset(cluster, topic.name, committed=True), _FIRST_LOOK_BACK
    while (missing := set(names) - found.keys()) and end > first:
        start, only = max(end - length, first), min(missing) if len(missing) == 1 else None
        async for attempt in _between(cluster, pool, start, end, only):
            if attempt.task in missing and number in (None, attempt.number):
                found[attempt.task] = attempt
        end, length = start, length * 8
    return found


async def _between(
    cluster: Cluster, pool: str, start: int, end: int, name: str | None
) -> AsyncGenerator[Attempt, None]:
    topic, part = cluster.qos.history.name, key_part(pool if name is None else name)
    async with open_reader(cluster, topic, start, rewind=True, key_part=part) as reader:
        async for record in reader.read_until(end):
            if record.offset >= end:
                return
            check_format(record, HISTORY_FORMAT)
            if (attempt := record.parse(Attempt)).pool == pool:
                yield attempt
