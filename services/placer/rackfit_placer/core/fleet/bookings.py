"""A pool's nodes and all that is booked on them. Every lasting change to them is a method here."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from sortedcontainers import SortedList

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Plan, suits
from rackfit_placer.core.fleet.search import can_place
from rackfit_placer.core.fleet.victim_index import VictimIndex
from rackfit_placer.core.model.changes import NODE_DESCRIBED, Changes, RecordKind
from rackfit_placer.core.model.description import Description
from rackfit_placer.core.model.placement import Allowance, by_node
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.model.topology import Levels
from rackfit_placer.core.tasks.task import EndKey, Reservation, Task
from rackfit_proto.events_pb2 import NodeControl
from rackfit_proto.state_pb2 import NodeStatus


class NodeChange(NamedTuple):
    node: Node
    gained_room: bool  # Or it may have.
    end_key: EndKey | None = None  # Where one task came or went: when that one was to end.


class Bookings:
    def __init__(self, changes: Changes, on_change: Callable[[NodeChange], None]) -> None:
        self._changes, self._on_change = changes, on_change
        self.fleet = Fleet()
        self.idle = Fleet()  # The same nodes, with none of our tasks.
        self.records: dict[str, bytes] = {}  # Each node's message, as it was last sent.
        self.statuses: dict[str, NodeStatus] = {}  # A node can be cordoned before it exists.
        self.ends: SortedList[tuple[EndKey, Task]] = SortedList()
        self.victim_index = VictimIndex(self.fleet)
        self.edition = 0  # It changes with any description.
        fits_idle = partial(can_place, self.idle, policy=Policy())
        self._fits_idle = lru_cache(maxsize=4096)(fits_idle)
        self._fits_idle_within = lru_cache(maxsize=64)(fits_idle)  # A key can name many nodes.

    def status(self, name: str) -> NodeStatus:
        return self.statuses.get(name) or NodeStatus()

    def set_status(self, name: str, **fields: Any) -> None:
        """`put_node` makes it take effect."""
        status = self.statuses[name] = self.status(name)
        for field, value in fields.items():
            setattr(status, field, value)
        if not status.mode and name not in self.records:
            del self.statuses[name]
        self._changes.store(RecordKind.STATUS, name)

    def put_node(self, description: Description, record: bytes) -> Node:
        name = description.name
        if name not in self.records:
            self.victim_index.reset()
        self.records[name] = record
        status = self.statuses[name] = self.status(name)
        description = description._replace(closed=status.silent or status.mode != NodeControl.OPEN)
        self.idle.put(description)
        node = self.fleet.put(description)
        self._note_description(name)
        self._note_change(node, True)
        return node

    def remove_node(self, name: str) -> Node:
        """Its bookings go with it. The caller must mark its tasks' members there as lost."""
        del self.records[name]
        self.idle.remove(name)
        self.victim_index.reset()
        self._note_description(name)
        return self.fleet.remove(name)

    @property
    def levels(self) -> Levels:
        return self.fleet.domains.levels

    def set_levels(self, levels: Levels) -> None:
        self.fleet.domains.levels = self.idle.domains.levels = levels
        self._forget_what_fits()

    def nodes_of(self, task: Task) -> list[Node]:
        if task.inline:
            return []
        names = [each.node for each in task.placements if not each.lost]
        return [
            self.fleet.by_name[name] for name in (dict.fromkeys(names) if len(names) > 1 else names)
        ]

    def book(self, task: Task) -> None:
        for name, placements in () if task.inline else by_node(task.placements).items():
            node = self.fleet.by_name[name]
            node.tasks[task] = placements
            self.fleet.book(node, task.request.shape, placements, 1)
            self._note_change(node, False, task.end_key)

    def release(self, task: Task) -> None:
        end_key, task.end_key = task.end_key, None
        if end_key:
            self.ends.remove((end_key, task))
        for node in self.nodes_of(task):
            self.fleet.book(node, task.request.shape, node.tasks.pop(task), -1)
            self._note_change(node, True, end_key)

    def set_end(self, task: Task, end_key: EndKey) -> None:
        before, task.end_key = task.end_key, end_key
        if before != end_key:
            if before:
                self.ends.remove((before, task))
                self.note_task_changed(task)
            self.ends.add((end_key, task))

    def note_task_changed(self, task: Task) -> None:
        """For a task that stays on its nodes, but may now leave sooner or be evicted."""
        for node in self.nodes_of(task):
            self._note_change(node, True)

    def reserve(self, reservation: Reservation) -> None:
        for name in reservation.by_node:
            self.fleet.by_name[name].reservations[reservation.task] = reservation
            self._note_change(self.fleet.by_name[name], False)

    def unreserve(self, reservation: Reservation) -> None:
        for name in reservation.by_node:
            del self.fleet.by_name[name].reservations[reservation.task]
            self._note_change(self.fleet.by_name[name], True)

    def fits_when_idle(self, shape: Shape, allowances: Sequence[Allowance] = ()) -> bool:
        if not allowances:
            return self._fits_idle(shape)
        if shape.members == 1:
            # Limits change with every booking, and what they bar to one member seldom does.
            if (names := Plan(shape, allowances).nodes_left()) is None:
                return self._fits_idle(counting.unlimited(self.idle, shape, allowances).shape)
            idle = self.idle
            return any(
                (node := idle.by_name.get(name))
                and idle.passes(shape, node)
                and suits(shape, allowances, node)
                for name in names
            )
        fixed: Any = tuple(map(Allowance.fixed, allowances))
        return self._fits_idle_within(shape, allowances=fixed)

    def _forget_what_fits(self) -> None:
        self.edition += 1
        self._fits_idle.cache_clear()
        self._fits_idle_within.cache_clear()

    def _note_description(self, name: str) -> None:
        self._forget_what_fits()
        self._changes.store(RecordKind.NODE, name)
        self._changes.announce(NODE_DESCRIBED)

    def _note_change(self, node: Node, gained_room: bool, end_key: EndKey | None = None) -> None:
        self.victim_index.note_change(node)
        self._on_change(NodeChange(node, gained_room, end_key))
