"""The changes of a pool's tasks, from a place in its replies, at the pace of whoever takes them."""

from collections import OrderedDict
from collections.abc import AsyncGenerator, Collection, Iterable
from typing import Final

from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import open_reader
from rackfit_bus.topics import Topic
from rackfit_proto import ServerReply, State
from rackfit_proto.states import ENDED
from rackfit_proto.units import to_ns

_REMEMBERED: Final = 10_000
_FINAL: Final = (*ENDED, State.REJECTED)


async def changes(
    cluster: Cluster, replies: Topic, offset: int, known: Collection[ServerReply] = ()
) -> AsyncGenerator[tuple[int, ServerReply], None]:
    """Each with the offset from which to go on after it.

    With `known`, it gives only what became of those tasks since, and stops when all have ended.
    """
    latest = OrderedDict((reply.task, _age_of(reply)) for reply in known)
    awaited = _keys(reply for reply in known if reply.state not in _FINAL)
    async with open_reader(cluster, replies.name, offset, rewind=True) as reader:
        while awaited or not known:
            if not reader.fetched:
                await reader.fetch()
                continue
            record = reader.fetched.popleft()
            if known and record.key not in awaited:
                continue
            # The answer to a question repeats a state, or has no revision.
            reply = record.parse(ServerReply)
            if not reply.revision or _age_of(reply) <= latest.get(reply.task, (0, 0)):
                continue
            latest[reply.task] = _age_of(reply)
            latest.move_to_end(reply.task)
            if len(latest) > _REMEMBERED:
                latest.popitem(last=False)
            if reply.state in _FINAL:
                awaited -= _keys([reply])
            yield record.offset + 1, reply


def _age_of(reply: ServerReply) -> tuple[int, int]:
    """A later task of the same name counts its revisions anew."""
    return to_ns(reply.time), reply.revision


def _keys(replies: Iterable[ServerReply]) -> set[bytes]:
    return {reply.task.encode() for reply in replies}
