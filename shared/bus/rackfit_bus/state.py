"""Reading a service's state topic."""

from typing import Final

from rackfit_bus.clients import Cluster
from rackfit_bus.reader import read_table
from rackfit_bus.records import check_format
from rackfit_bus.topics import Topic

CHECKPOINT_KEY: Final = "checkpoint"


async def read_state(
    cluster: Cluster, topic: Topic, known_format: int, *, wait: bool
) -> dict[str, bytes]:
    state = {}
    for key, record in (await read_table(cluster, topic.name, wait=wait)).items():
        check_format(record, known_format)
        state[key.decode()] = record.value or b""
    return state
