"""Keeping one task out of the room that is reserved for others."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain

from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.model.cards import CardOrder, KindTest
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.reservations.planned import NOTHING_PLANNED, Planned, book_anew
from rackfit_placer.core.tasks.task import NEVER, EndKey, Reservation, Task
from rackfit_proto.scheduler_pb2 import STOPPING
from rackfit_proto.units import SECOND_NS


class ReservedRoom:
    """A `Guard`. Each preemptor's reservation binds, and each head's unless the task ends first."""

    def __init__(
        self,
        fleet: Fleet,
        task: Task,
        planned: Planned = NOTHING_PLANNED,
        now_ns: int = 0,
        time_limit_s: int = 0,
    ) -> None:
        self._fleet, self._task, self._shape = fleet, task, task.request.shape
        self.planned, self._now_ns = planned, now_ns
        self._end_ns = now_ns + time_limit_s * SECOND_NS if time_limit_s else NEVER
        self.has_refused = False
        self.passable_s = 0  # The longest time limit that would get past a head that refused it.

    def binds(self, head: Reservation) -> bool:
        return self._end_ns > head.start_ns

    @property
    def is_bound(self) -> bool:
        return any(map(self.binds, self.planned.in_order))

    def touches(self, node: Node) -> bool:
        return len(node.reservations) > (self._task in node.reservations) or any(
            map(self.binds, self.planned.by_node.get(node.name, ()))
        )

    def __call__(
        self, node: Node, allowed: KindTest | None = None, order: CardOrder | None = None
    ) -> Placement | None:
        shape = self._shape
        placement = node.placement(shape, allowed, order)
        if placement is None or not self.touches(node):
            return placement
        others = (each for task, each in node.reservations.items() if task is not self._task)
        preemptors = sorted(others, key=lambda each: each.task.arrival)
        heads = list(filter(self.binds, self.planned.by_node.get(node.name, ())))
        for head in () if self._task in node.reservations else heads:
            if not self.planned.leaves_enough(self._fleet, node, head, shape):
                self.has_refused = True
                self._note_refusal(head)
                return None
        for among in _card_choices(node, shape, (*preemptors, *heads)):
            if placement := node.placement(shape, allowed, order, among):
                with Trial(self._fleet) as trial:
                    trial.book(node, shape, [placement])
                    if self._preemptors_fit(node, preemptors) and self._heads_fit(
                        node, heads, preemptors
                    ):
                        return placement
        self.has_refused = True
        return None

    def _preemptors_fit(self, node: Node, preemptors: Sequence[Reservation]) -> bool:
        victims = (task for each in preemptors for task in each.victims if task in node.tasks)
        with Trial(self._fleet) as trial:
            # A victim that is not stopping is yet to be suspended.
            trial.evict(node, (Victim(task, task.state != STOPPING) for task in victims))
            return all(book_anew(trial, node, each) for each in preemptors)

    def _heads_fit(
        self, node: Node, heads: Sequence[Reservation], preemptors: Sequence[Reservation]
    ) -> bool:
        for head in () if self._task in node.reservations else heads:
            if not self.planned.can_start(self._fleet, node, head, preemptors):
                self._note_refusal(head)
                return False
        return True

    def _note_refusal(self, head: Reservation) -> None:
        self.passable_s = max(self.passable_s, (head.start_ns - self._now_ns) // SECOND_NS)


class AroundHeads:
    """A `Guard` for a head that would start at a later moment, to which a trial has taken the node.

    By then some of the heads before it are under way, and it must not put off the rest.
    """

    def __init__(self, fleet: Fleet, shape: Shape, time_limit_s: int, ahead: Planned) -> None:
        self._fleet, self._shape, self._ahead = fleet, shape, ahead
        self._time_limit_s = time_limit_s
        self.moment: EndKey = (0, 0, 0)

    def touches(self, node: Node) -> bool:
        return node.name in self._ahead.by_node

    def may_fit(self, node: Node) -> bool:
        """By sums alone, and before any trial. The heads before it often leave too little."""
        fleet, shape, ahead = self._fleet, self._shape, self._ahead
        if not (here := ahead.by_node.get(node.name)):
            return True
        return ahead.leaves_enough_at(node, self.moment, shape) and all(
            ahead.leaves_enough(fleet, node, head, shape) for head in self._coming(here)
        )

    def _coming(self, here: Sequence[Reservation]) -> list[Reservation]:
        """The heads that would start while it runs."""
        moment, end_ns = self.moment, end_of(self.moment, self._time_limit_s)
        return [h for h in here if h.until and h.until > moment and end_ns > h.start_ns]

    def __call__(
        self, node: Node, allowed: KindTest | None = None, order: CardOrder | None = None
    ) -> Placement | None:
        fleet, shape, ahead, moment = self._fleet, self._shape, self._ahead, self.moment
        if not (here := ahead.by_node.get(node.name)):
            return node.placement(shape, allowed, order)
        coming = self._coming(here)
        if not all(ahead.leaves_enough(fleet, node, head, shape) for head in coming):
            return None
        for among in _card_choices(node, shape, coming):
            with Trial(fleet) as trial:
                fits = ahead.book_under_way(trial, node, moment)
                placement = node.placement(shape, allowed, order, among) if fits else None
            if not placement and among is None:
                return None
            with Trial(fleet) as trial:
                trial.book(node, shape, [placement] if placement else [])
                if placement and all(ahead.can_start(fleet, node, head) for head in coming):
                    return placement
        return None


def end_of(start: EndKey, time_limit_s: int) -> int:
    """A head that has room now may start at any time, so its end is not known either."""
    return min(start[0] + time_limit_s * SECOND_NS, NEVER) if start[0] and time_limit_s else NEVER


def _card_choices(
    node: Node, shape: Shape, reservations: Iterable[Reservation]
) -> Iterator[Container[int] | None]:
    """The best cards, then those that nobody has reserved, and then each reserved one."""
    yield None
    if need := shape.cards:
        here = (each.by_node[node.name] for each in reservations)
        reserved = {index for each in chain(*here) for index in each.cards}
        yield set(range(len(node.cards.kinds))) - reserved
        if need.cards == 1:
            yield from ([index] for index in sorted(reserved))
