"""The event that each record of a placer's input topics stands for, with its sender."""

import json
from typing import Final

from google.protobuf.empty_pb2 import Empty

from rackfit_bus.deciding.senders import Verifying, name_sender
from rackfit_bus.records import BY, DEFAULT_USER, TYPE, VOUCHER, Record
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.placer import TASK_EVENTS
from rackfit_proto import (
    Account,
    Event,
    Node,
    NodeControl,
    NodeRef,
    Principal,
    ServerRequest,
    Slurmdb_qos_rec,
)
from rackfit_proto.accounts import account_key
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.event_kinds import RESERVATION_EVENTS

_HEADER_TEXT_BYTES: Final = 256


def event_for(record: Record, topics: PoolTopics, verifier: Verifying | None) -> Event | None:
    """None for a record that does not concern this pool. With no verifier, identity is off."""
    if record.topic == topics.requests.name:
        return _from_a_requester(record, verifier)
    readers = {
        topics.nodes.name: _node_event,
        topics.controls.name: _control_event,
        topics.reservations.name: _reservation_event,
    }
    if record.topic in readers:
        event = readers[record.topic](record)
        name_sender(event, record, verifier)
        event.voucher = _text(record, VOUCHER) if verifier else ""
        return event
    is_qos = record.topic == topics.qos.catalogue.name
    published = _qos_event(record) if is_qos else _account_event(record, topics.pool)
    if published and (by := record.header(BY)):
        published.by.CopyFrom(record._replace(value=by).parse(Principal))
    return published


def _from_a_requester(record: Record, verifier: Verifying | None) -> Event:
    """A token must not stay in a compacted topic, so a change to nodes has a voucher instead.

    Its sender first sends a `status` of no task with the token and the same voucher.
    """
    event = _request_event(record)
    if not record.headers:  # A bare submit, which says nothing of its sender.
        return event
    is_status = event.HasField("status")
    if voucher := _text(record, VOUCHER) if is_status and not event.status.task else "":
        event = Event(tick=Empty())
    name_sender(event, record, verifier)
    if verifier:
        event.voucher = voucher
    elif (user := _text(record, DEFAULT_USER)) and event.HasField("submit"):
        event.submit.spec.task.user = event.submit.spec.task.user or user
    return event


def _text(record: Record, header: str) -> str:
    return (record.header(header) or b"")[:_HEADER_TEXT_BYTES].decode(errors="replace")


def _request_event(record: Record) -> Event:
    record_type = record.header(TYPE)
    if record_type is None:
        return Event(submit=record.parse(ServerRequest))
    if record_type != b"event":
        shown = quoted(record_type.decode(errors="replace"))
        raise InvalidInputError(f"The header {TYPE} is {shown}; it must be 'event' or absent.")
    check_request(event := record.parse(Event))
    return event


def check_request(event: Event) -> None:
    if (kind := event.WhichOneof("kind")) not in TASK_EVENTS:
        raise InvalidInputError(
            f"Requests are the events {', '.join(TASK_EVENTS)}; this is {kind or 'empty'}."
        )
    if event.HasField("run"):
        raise InvalidInputError(
            "run is for a replay; a live pool's executors report for themselves."
        )


def _node_event(record: Record) -> Event:
    name = record.key_text()
    if record.value is None:
        return Event(removeNode=NodeRef(name=name))
    node = record.parse(Node)
    _check_key(name, node.name)
    return Event(node=node)


def _control_event(record: Record) -> Event:
    name = record.key_text()
    control = NodeControl(name=name) if record.value is None else record.parse(NodeControl)
    _check_key(name, control.name)
    return Event(nodeControl=control)


def _reservation_event(record: Record) -> Event:
    event = record.parse(Event)
    if (kind := event.WhichOneof("kind")) not in RESERVATION_EVENTS:
        kinds = ", ".join(RESERVATION_EVENTS)
        raise InvalidInputError(f"{record.topic} takes {kinds}; this is {kind or 'empty'}.")
    event.ClearField("run")
    return event


def _qos_event(record: Record) -> Event:
    name = record.key_text()
    if record.value is None:
        return Event(qosWithdrawn=name)
    published = record.parse(Slurmdb_qos_rec)
    _check_key(name, published.Name)
    return Event(qosPublished=published)


def _account_event(record: Record, pool: str) -> Event | None:
    """None for an account of another pool."""
    key, prefix = record.key_text(), json.dumps([pool])[:-1]
    if not key.startswith(f"{prefix},"):
        return None
    if record.value is not None:
        published = record.parse(Account)
        _check_key(key, account_key(published).decode())
        return Event(accountPublished=published)
    try:
        _, name = json.loads(key)
        return Event(accountWithdrawn=name)
    except (ValueError, TypeError):
        raise InvalidInputError(f"The key {quoted(key)} is not a pool and an account.") from None


def _check_key(key: str, name: str) -> None:
    """Compaction goes by key, so a record under another's key would erase that one."""
    if key != name:
        raise InvalidInputError(f"The key {quoted(key)} is not the value's name, {quoted(name)}.")
