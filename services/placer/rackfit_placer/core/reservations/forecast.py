"""Where and when a head of the queue will have room, if tasks run to their time limits."""

from collections.abc import Collection

from rackfit_placer.core.fleet.bookings import Bookings, NodeChange
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import suits
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.fleet.victim_index import most_freed
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.reservations.first_opening import first_opening
from rackfit_placer.core.reservations.heads import Head
from rackfit_placer.core.reservations.openings import OpeningsByShape
from rackfit_placer.core.reservations.planned import Planned
from rackfit_placer.core.reservations.walk import Walk, lacks_of, whole_instant
from rackfit_placer.core.reservations.windows import Windows
from rackfit_placer.core.tasks.task import Reservation


class Forecast:
    """One head's reservation, around those of the heads before it."""

    def __init__(
        self,
        bookings: Bookings,
        openings: OpeningsByShape,
        windows: Windows,
        head: Head,
        preemptors: Collection[Reservation],
        ahead: Planned,
        *,
        by_instants: bool,
    ) -> None:
        self._fleet, self._head, self._ahead = bookings.fleet, head, ahead
        self.reservation: Reservation | None = None
        self._counted_only, self._fragile = False, False
        shape, request = head.shape, head.task.request
        while head.reserves:
            barred = head if shape is head.shape else head._replace(shape=shape)
            if is_alone(shape):
                opening = openings.within(shape, head.allowances, by_instants)
                found = first_opening(self._fleet, opening, barred, ahead)
            else:
                walk = Walk(bookings, barred, preemptors, ahead, by_instants)
                found = walk.reservation
                self._counted_only = walk.counted_only and not ahead.in_order and not self._fragile
                self._fragile |= walk.is_fragile
            self.reservation = found
            if not (found and found.start_ns and windows.unended):
                break
            # By its start it may run into a window that it would be clear of now.
            met = windows.in_the_way(request, head.time_limit_s, found.start_ns)
            barring = [each.outside for each in met if not each.nodes.isdisjoint(found.by_node)]
            if not barring and found.start_ns < windows.end_ns(request):
                break
            self.reservation, self._counted_only, self._fragile = None, False, True
            if not barring:
                break
            shape = shape.with_conditions(*barring)
        self.planned = ahead.and_then(self.reservation) if self.reservation else ahead

    def outlives(self, change: NodeChange) -> bool:
        """Whether a task came or went that would have gone before the last one that is waited for.

        That leaves the nodes as they were at the reserved start and just before it. If counting
        alone ruled out every earlier end, it still does, and a large gang is spared a new forecast.
        """
        until = self.reservation and self.reservation.until
        if until and until == whole_instant(until):
            until = until[0], 0, 0
        return bool(self._counted_only and until and change.end_key and change.end_key < until)

    def depends_on(self, change: NodeChange) -> bool:
        """A change on another node matters only if the head could now start there as soon."""
        reservation, (node, gained_room, _), head = self.reservation, change, self._head
        if not head.reserves:
            return False
        if not reservation or self._fragile or node.name in self.planned.by_node:
            return True
        if not gained_room or not _may_suit(head.shape, node, reservation):
            return False
        with Trial(self._fleet) as trial:
            trial.evict(node, map(Victim, filter(reservation.outlasts, node.tasks)))
            return suits(head.shape, head.allowances, node)


def is_alone(shape: Shape) -> bool:
    return shape.members == 1


def _may_suit(shape: Shape, node: Node, reservation: Reservation) -> bool:
    if not shape.filter.passes(node.description):
        return False
    cpu, memory, cards = lacks_of(shape, node)
    for task, placements in node.tasks.items():
        if reservation.outlasts(task):
            freed = most_freed(task.request.shape, placements)
            cpu, memory, cards = cpu - freed[0], memory - freed[1], cards - freed[2]
    return max(cpu, memory, cards) <= 0 or shape.filter.offline
