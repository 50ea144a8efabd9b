"""All the rooms of one pool, wired together."""

from collections.abc import Sequence
from typing import Final

from rackfit_placer.core.fleet.bookings import Bookings, NodeChange
from rackfit_placer.core.model.changes import (
    BORROWING_GREW,
    ORDER_CHANGED,
    RESERVATIONS_CHANGED,
    Changes,
)
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.policies.learning import Learned
from rackfit_placer.core.policies.names import POLICIES
from rackfit_placer.core.pool.order import PoolOrder
from rackfit_placer.core.pool.settings import DEFAULT_SETTINGS
from rackfit_placer.core.queue.queue import Queue
from rackfit_placer.core.quota.quota import Quota
from rackfit_placer.core.reservations.reservations import Reservations
from rackfit_placer.core.tasks.clock import Clock
from rackfit_placer.core.tasks.outbox import Outbox
from rackfit_placer.core.tasks.register import Tasks
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.scheduler_pb2 import STOPPING
from rackfit_proto.units import MINUTE_NS

# It grows when a release reads an input otherwise than the last did. The journal and the state say
# which was in force, so that both go on to mean what they meant. 1: nvidia.com/mig-* are slices.
EDITION: Final = 1


class Pool:
    def __init__(self) -> None:
        self.changes, self.clock, self.settings = Changes(), Clock(), DEFAULT_SETTINGS
        self.edition = EDITION
        self.tasks = Tasks(self.changes)
        self.bookings = Bookings(self.changes, self._node_changed)
        self.quota = Quota(
            self.changes, self.clock, self.settings, self.bookings.fleet, self._scope_spread
        )
        self.queue = Queue(self.changes, self.clock, PoolOrder(self.quota))
        self.reservations = Reservations(
            self.changes, self.clock, self.bookings, self.quota, self.queue
        )
        self.windows, self.reservations.depth = (
            self.reservations.windows,
            self.settings.reserveDepth,
        )
        self.learned = Learned()
        self.policy = POLICIES[self.settings.policy](self.settings, self.learned)
        self.outbox = Outbox()
        self.suspended: dict[Task, None] = {}
        self.may_resume = False  # A node has gained room since the suspended tasks were tried.
        self.limits_mean_success = False  # In a copy that is run forward, for estimates.

    @property
    def now_ns(self) -> int:
        return self.clock.now_ns

    @property
    def reads_slices(self) -> bool:
        return self.edition >= 1

    def use_settings(self, chosen: Settings) -> None:
        self.settings, self.reservations.depth = chosen, chosen.reserveDepth
        self.policy = POLICIES[chosen.policy](chosen, self.learned)
        self.quota.use_settings(chosen)
        self.bookings.victim_index.reset()

    def move_clock(self, to_ns: int) -> None:
        """With fair share, the queue's order follows usage at each whole minute."""
        minute_ns = to_ns - to_ns % MINUTE_NS
        if minute_ns > self.clock.now_ns:
            self.rank_users(minute_ns)
        self.clock.now_ns = to_ns
        self.reservations.doubt_heads()

    def shape_for(self, task: Task, time_limit_s: int) -> Shape:
        """Its shape, kept off the nodes that are set aside for others before it would end."""
        return self.windows.shape_for(task.request, time_limit_s, self.clock.now_ns)

    def rank_users(self, at_ns: int) -> None:
        if self.settings.fairShare and (moved := self.quota.rank(at_ns)) != set():
            self.queue.reorder(None if moved is None else sorted(moved))
            self.changes.announce(RESERVATIONS_CHANGED)
            self.changes.announce(ORDER_CHANGED)

    def _node_changed(self, change: NodeChange) -> None:
        node, gained_room, _ = change
        self.reservations.note_node_changed(change)
        # Beside a reservation, even less room can lead to a choice of cards that spares it.
        if gained_room or node.reservations or self.reservations.has_plans_for(node):
            self.queue.room_gained(node)
        if gained_room:
            self.may_resume = bool(self.suspended)
        if gained_room and self.quota.sharing.is_on and any(map(self._may_lend_cards, node.tasks)):
            self.changes.announce(BORROWING_GREW)

    def _scope_spread(self, placements: Sequence[Placement]) -> None:
        for each in placements if self.queue.has_any_at_node_limits else ():
            if node := self.bookings.fleet.by_name.get(each.node):
                self.queue.room_gained(node)

    def _may_lend_cards(self, task: Task) -> bool:
        """Whether a claimant could have its cards, together with room that is free beside them."""
        charge = self.quota.charges.get(task)
        if not charge or not task.request.shape.gpu:
            return False
        return task.state == STOPPING or self.quota.sharing.may_borrow(charge)
