"""The events about nodes, the catalogue, the accounts and the settings.

Each handler only checks its event, and may refuse it. It returns the change itself, which the
placer makes once the deadlines up to the event's time have fired.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Final

from rackfit_placer.core.model import validation
from rackfit_placer.core.model.description import describe
from rackfit_placer.core.model.topology import read_levels
from rackfit_placer.core.pool import membership, operations
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.pool.settings import settings_with
from rackfit_placer.core.quota.rules import Rules
from rackfit_placer.core.reservations.windows import Window
from rackfit_proto.accounts import check_account
from rackfit_proto.bounds import (
    MAX_NODE_BYTES,
    MAX_NODE_NAME_BYTES,
    MAX_POOL_NODES,
    MAX_REASON_BYTES,
)
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.events_pb2 import Event, NodeControl
from rackfit_proto.qos import NORMAL
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.units import to_ns

Action = Callable[[], None]


def _node(pool: Pool, event: Event) -> Action:
    record = event.node.SerializeToString(deterministic=True)
    if len(record) > MAX_NODE_BYTES:
        raise InvalidInputError(f"node is {len(record)} bytes; the limit is {MAX_NODE_BYTES}.")
    _check_room_for(pool, event.node.name)
    return partial(membership.report, pool, describe(event.node), record)


def _node_control(pool: Pool, event: Event) -> Action:
    name, mode = event.nodeControl.name, event.nodeControl.mode
    validation.check_name("nodeControl.name", name, MAX_NODE_NAME_BYTES)
    if mode not in NodeControl.Mode.values():
        raise InvalidInputError(f"nodeControl.mode is {mode}, which is no mode.")
    validation.check_length("nodeControl.reason", event.nodeControl.reason, MAX_REASON_BYTES)
    _check_room_for(pool, name)
    return partial(membership.control, pool, name, mode, event.nodeControl.reason)


def _reservation(pool: Pool, event: Event) -> Action:
    now_ns = max(pool.now_ns, to_ns(event.time))
    window = Window(event.reservation, now_ns)
    pool.windows.check_new(window, now_ns)
    return partial(operations.set_window, pool, window.name, window)


def _remove_reservation(pool: Pool, event: Event) -> Action:
    pool.windows.check_removal(event.removeReservation.name)
    return partial(operations.set_window, pool, event.removeReservation.name, None)


def _topology(pool: Pool, event: Event) -> Action:
    return partial(operations.set_levels, pool, read_levels(event.topology.levels))


def _check_room_for(pool: Pool, name: str) -> None:
    known = pool.bookings.statuses
    if len(known) >= MAX_POOL_NODES and name not in known:
        raise InvalidInputError(f"The pool has its limit of {MAX_POOL_NODES} nodes.")


def _qos_published(pool: Pool, event: Event) -> Action:
    rules = Rules(Slurmdb_qos_rec.FromString(event.qosPublished.SerializeToString()))
    return partial(operations.set_rules, pool, rules.name.lower(), rules)


def _qos_withdrawn(pool: Pool, event: Event) -> Action:
    if event.qosWithdrawn.lower() == NORMAL:
        raise InvalidInputError(f"The QoS {NORMAL} cannot be withdrawn.")
    return partial(operations.set_rules, pool, event.qosWithdrawn.lower(), None)


def _account_published(pool: Pool, event: Event) -> Action:
    record = copy.copy(event.accountPublished)
    check_account(record)
    return partial(operations.set_account, pool, record.name.lower(), record)


def _account_withdrawn(pool: Pool, event: Event) -> Action:
    return partial(operations.set_account, pool, event.accountWithdrawn.lower(), None)


def _settings(pool: Pool, event: Event) -> Action:
    return partial(operations.use_settings, pool, settings_with(event.settings, pool.settings))


def _activated(pool: Pool, event: Event) -> Action:
    """This one acts at once, or the deadlines that passed with no placer would fire."""
    pool.edition = event.edition
    operations.activate(pool, max(pool.now_ns, to_ns(event.time)))
    return pool.queue.try_all_again


def _tick(_pool: Pool, _event: Event) -> Action:
    return lambda: None


# By the name of the event's field.
POOL_HANDLERS: Final[dict[str, Callable[[Pool, Event], Action]]] = {
    "node": _node,
    "removeNode": lambda pool, event: partial(membership.remove, pool, event.removeNode.name),
    "nodeControl": _node_control,
    "reservation": _reservation,
    "removeReservation": _remove_reservation,
    "topology": _topology,
    "qosPublished": _qos_published,
    "qosWithdrawn": _qos_withdrawn,
    "accountPublished": _account_published,
    "accountWithdrawn": _account_withdrawn,
    "settings": _settings,
    "activated": _activated,
    "tick": _tick,
}
