"""The least that each role must be allowed in Kafka."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from rackfit_bus.deciding.service import Service
from rackfit_bus.topics import PoolTopics, QosTopics, Topic
from rackfit_placer.service import placer_service
from rackfit_proto import Settings
from rackfit_qos.service import qos_service

# Read and Write each imply Describe.
_READ: Final = "Read"
_WRITE: Final = "Write"


class Acl(NamedTuple):
    resource: str  # topic, group or transactional-id
    name: str
    operations: tuple[str, ...]
    prefixed: bool = False

    def command(self, principal: str) -> str:
        words = ["--add", "--allow-principal", principal, f"--{self.resource}", self.name]
        words += (word for operation in self.operations for word in ("--operation", operation))
        if self.prefixed:
            words += "--resource-pattern-type", "prefixed"
        return f'kafka-acls.sh "$@" {shlex.join(words)}'


def acls_for(role: str, pools: Sequence[PoolTopics], *, grpc: bool) -> list[Acl]:
    """With `grpc`, a service may also do what its gateway does for callers."""
    merged: dict[tuple[str, str, bool], dict[str, None]] = {}
    for pool in pools:
        for resource, name, operations, prefixed in _needs(role, pool, grpc):
            merged.setdefault((resource, name, prefixed), {}).update(dict.fromkeys(operations))
    return [Acl(kind, name, tuple(ops), prefixed) for (kind, name, prefixed), ops in merged.items()]


def _needs(role: str, pool: PoolTopics, grpc: bool) -> Iterator[Acl]:
    qos = pool.qos
    if role == "placer":
        yield from _service(placer_service(pool, Settings()))
        yield from _topics([pool.replies] * grpc, [pool.requests] * grpc)
    elif role == "qos":
        yield from _service(qos_service(qos))
        yield Acl("topic", qos.history.name, ("AlterConfigs",))  # For --keep-history.
        yield from _topics(
            [pool.usage, pool.attempts, *[qos.results, qos.catalogue, qos.accounts] * grpc],
            [qos.changes] * grpc,
        )
    else:
        yield from _client(role, pool, qos)
        # rackfit's own clients join no group, but most others cannot do without one.
        yield Acl("group", qos.clients_group_prefix, (_READ,), prefixed=True)


def _client(role: str, pool: PoolTopics, qos: QosTopics) -> Iterator[Acl]:
    seen = [pool.replies, pool.state, pool.journal, qos.catalogue, qos.accounts, qos.ledger]
    if role == "submitter":
        yield from _topics(
            [pool.replies, pool.output, qos.history], [pool.requests, pool.output_requests]
        )
    elif role == "executor":
        yield from _topics(
            [pool.replies, pool.output_requests], [pool.requests, pool.nodes, pool.output]
        )
    elif role == "viewer":
        yield from _topics([*seen, qos.history], [])
    else:
        every = [*placer_service(pool, Settings()).topics, *qos_service(qos).topics]
        yield from _topics(
            every,
            [
                pool.requests,
                pool.nodes,
                pool.controls,
                pool.reservations,
                pool.output_requests,
                qos.changes,
            ],
        )
        yield from (Acl("topic", topic.name, ("DescribeConfigs",)) for topic in every)


def _service(service: Service) -> Iterator[Acl]:
    # It also makes topics that only its clients use, and Create does not imply Describe.
    making = "Create", "Describe", "DescribeConfigs"
    yield from (Acl("topic", each.name, making) for each in service.topics)
    read = [service.requests, *service.feeds, service.state, *filter(None, [service.journal])]
    yield from _topics(read, [*service.outputs, service.dead_letters, service.state])
    yield Acl("group", service.transactional_id, (_READ,))
    yield Acl("transactional-id", service.transactional_id, (_WRITE,))


def _topics(read: Iterable[Topic], write: Iterable[Topic]) -> Iterator[Acl]:
    yield from (Acl("topic", topic.name, (_READ,)) for topic in read)
    yield from (Acl("topic", topic.name, (_WRITE,)) for topic in write)
