"""The heads' reservations as a timetable, and whether a node can still keep to it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.trial import Trial, Victim
from rackfit_placer.core.fleet.victim_index import most_freed
from rackfit_placer.core.model.cards import CardKind, card_resources
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.tasks.task import EndKey, Reservation, Task


class Planned(NamedTuple):
    """The reservations of the first so many heads."""

    in_order: Sequence[Reservation] = ()
    by_node: Mapping[str, Sequence[Reservation]] = {}  # Each by its start.

    def and_then(self, last: Reservation) -> "Planned":
        more = {
            name: sorted([*self.by_node.get(name, ()), last], key=lambda each: each.until or ())
            for name in last.by_node
        }
        return Planned([*self.in_order, last], {**self.by_node, **more})

    def book_under_way(self, trial: Trial, node: Node, moment: EndKey) -> bool:
        """Books the heads that will be on the node at that moment. False if they do not fit."""
        here = self.by_node.get(node.name, ())
        return all(book_anew(trial, node, each) for each in here if each.is_under_way(moment))

    def leaves_enough(self, fleet: Fleet, node: Node, head: Reservation, shape: Shape) -> bool:
        """Whether, by sums alone, one more member of that shape could be there at the head's start.

        Most tasks that are refused are refused by this, which spares them several trials.
        """
        assert head.until
        gone = [t for t in node.tasks if head.outlasts(t) and (t, node) not in fleet.evicted]
        return self._adds_up(node, head.until, gone, shape, head.task.request.shape)

    def leaves_enough_at(self, node: Node, moment: EndKey, shape: Shape) -> bool:
        """Whether, by sums alone, a member of that shape could start at that moment."""
        gone = [task for task in node.tasks if not task.end_key or task.end_key <= moment]
        return self._adds_up(node, moment, gone, shape, shape)

    def _adds_up(
        self, node: Node, moment: EndKey, gone: list[Task], added: Shape, last: Shape
    ) -> bool:
        """Only what the `last` to come asks for can be lacking."""
        if any(node.description.lends) or any(node.lent):  # Lent room is counted apart.
            return True
        cpu, memory, own = node.free[0] - added.cpu, node.free[1] - added.memory, added.cards
        cards = sum(node.cards.free_milli) - (own.cards * own.milli if own else 0)
        for task in gone:
            freed = most_freed(task.request.shape, node.tasks[task])
            cpu, memory, cards = cpu + freed[0], memory + freed[1], cards + freed[2]
        for each in self.by_node[node.name]:
            if each.is_under_way(moment):
                wants, members = each.task.request.shape, len(each.by_node[node.name])
                cpu, memory = cpu - members * wants.cpu, memory - members * wants.memory
                cards -= members * wants.cards.cards * wants.cards.milli if wants.cards else 0
        lacks_cards = last.cards and last.cards.milli and cards < 0
        return not ((last.cpu and cpu < 0) or (last.memory and memory < 0) or lacks_cards)

    def can_start(
        self, fleet: Fleet, node: Node, head: Reservation, preemptors: Iterable[Reservation] = ()
    ) -> bool:
        """Whether the head will fit the node at its start, beside what a trial has booked there."""
        assert head.until
        with Trial(fleet) as trial:
            trial.evict(node, map(Victim, filter(head.outlasts, node.tasks)))
            trial.book_reserved(node, preemptors)
            return self.book_under_way(trial, node, head.until)


NOTHING_PLANNED: Final = Planned()


def book_anew(trial: Trial, node: Node, reservation: Reservation) -> bool:
    """It may take other cards than were planned, of the model that its quota was proven for."""
    shape = reservation.task.request.shape
    for planned in reservation.by_node[node.name]:
        placement = node.placement(shape, partial(_costs_alike, planned))
        if placement is None:
            return False
        trial.book(node, shape, [placement])
    return True


def _costs_alike(planned: Placement, kind: CardKind) -> bool:
    return card_resources(kind.names) == planned.card_resources
