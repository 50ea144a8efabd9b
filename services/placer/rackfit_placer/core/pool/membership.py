"""Nodes coming and going: their descriptions, operators' controls, and leases."""

from operator import attrgetter

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.description import Description
from rackfit_placer.core.model.taints import NO_EXECUTE, untolerated
from rackfit_placer.core.pool import lifecycle, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.tasks.clock import Due
from rackfit_placer.core.tasks.task import Task
from rackfit_placer.core.tasks.transitions import Cause
from rackfit_proto.events_pb2 import NodeControl
from rackfit_proto.scheduler_pb2 import QUEUED, STOPPING
from rackfit_proto.units import SECOND_NS


def report(pool: Pool, description: Description, record: bytes) -> None:
    """A report that says nothing new still renews the lease."""
    name, bookings = description.name, pool.bookings
    was_silent = bookings.status(name).silent
    if was_silent:
        bookings.set_status(name, silent=False)
    if was_silent or bookings.records.get(name) != record:
        put(pool, description, record)
        _evict_intolerant(pool, bookings.fleet.by_name[name])
    if was_silent or _leases_s(pool, description)[0]:
        bookings.set_status(name, heard_ns=pool.now_ns)
    arm_lease(pool, name)


def put(pool: Pool, description: Description, record: bytes) -> None:
    edition = pool.bookings.fleet.census.edition
    pool.bookings.put_node(description, record)
    if pool.bookings.fleet.census.edition != edition:
        pool.queue.place_cohorts_again()  # A cover depends on the kinds of card that there are.
    pool.queue.node_described(pool.bookings.idle.by_name[description.name])


def remove(pool: Pool, name: str) -> None:
    if name in pool.bookings.records:
        _take_out(pool, name)
        pool.bookings.set_status(name, heard_ns=0, silent=False)
        pool.clock.set(Due.NODE, name, None)


def control(pool: Pool, name: str, mode: NodeControl.Mode.ValueType, reason: str) -> None:
    _set_status(pool, name, mode=mode, reason=reason if mode else "")
    if mode == NodeControl.DRAIN and (node := pool.bookings.fleet.by_name.get(name)):
        for task in _oldest_first(node):
            if task.state != STOPPING:
                lifecycle.stop(pool, task, Cause.NODE, QUEUED, "NodeDrained")


def arm_lease(pool: Pool, name: str) -> None:
    status = pool.bookings.status(name)
    seconds = _leases_s(pool, pool.bookings.fleet.by_name[name].description)[status.silent]
    since_ns = max(status.heard_ns, pool.clock.active_since_ns)
    pool.clock.set(Due.NODE, name, since_ns + seconds * SECOND_NS if seconds else None, name)


def renew_leases(pool: Pool) -> None:
    for node in pool.bookings.fleet.nodes:
        silent_s, _ = _leases_s(pool, node.description)
        if pool.bookings.status(node.name).silent and not silent_s:
            _set_status(pool, node.name, silent=False)
        arm_lease(pool, node.name)


def lease_ran_out(pool: Pool, name: str) -> None:
    """The first lease closes the node. The second takes its tasks off it."""
    node = pool.bookings.fleet.by_name[name]
    if not pool.bookings.status(name).silent:
        _set_status(pool, name, heard_ns=pool.now_ns, silent=True)
        arm_lease(pool, name)
    elif node.tasks:
        record = pool.bookings.records[name]
        _take_out(pool, name)
        put(pool, node.description, record)


def _evict_intolerant(pool: Pool, node: Node) -> None:
    evicting = [taint for taint in node.description.taints if taint.effect == NO_EXECUTE]
    for task in _oldest_first(node) if evicting else ():
        if task.state != STOPPING and untolerated(evicting, task.request.shape.filter.tolerations):
            lifecycle.stop(pool, task, Cause.NODE, QUEUED, "NodeTainted")


def _leases_s(pool: Pool, node: Description) -> tuple[int, int]:
    """Until the node is silent, and from then until it is lost. 0: never."""
    settings = pool.settings
    if node.report_s and settings.defaultLeases and not settings.nodeSilentSeconds:
        return max(3 * node.report_s, 60), 300
    return settings.nodeSilentSeconds, settings.nodeLostSeconds


def _set_status(pool: Pool, name: str, **fields: object) -> None:
    pool.bookings.set_status(name, **fields)
    if node := pool.bookings.fleet.by_name.get(name):
        put(pool, node.description, pool.bookings.records[name])
        if node.description.closed:
            _drop_reservations(pool, node)


def _take_out(pool: Pool, name: str) -> None:
    _drop_reservations(pool, pool.bookings.fleet.by_name[name])
    pool.reservations.note_node_removed()
    pool.queue.place_cohorts_again()
    for task in _oldest_first(pool.bookings.remove_node(name)):
        lifecycle.lose_node(pool, task, name)


def _drop_reservations(pool: Pool, node: Node) -> None:
    for task in list(node.reservations):
        occupancy.drop_reservation(pool, task)


def _oldest_first(node: Node) -> list[Task]:
    return sorted(node.tasks, key=attrgetter("arrival"))
