"""The members of one task that have been placed so far, and what they leave of its allowances."""

from collections.abc import Sequence
from typing import Protocol

from rackfit_placer.core.fleet.columns import Mask
from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.cards import CardKind, CardOrder, KindTest
from rackfit_placer.core.model.placement import Allowance, Placement
from rackfit_placer.core.model.request import Shape
from rackfit_proto.qos import NODE


class Guard(Protocol):
    def __call__(
        self, node: Node, allowed: KindTest | None, order: CardOrder | None
    ) -> Placement | None:
        """Stands in for `Node.placement`, and refuses what would take room that is reserved."""

    def touches(self, node: Node) -> bool:
        """False if it would refuse nothing on this node."""


class Plan:
    """It books nothing. A search books each member in a trial, so that the next one sees it."""

    def __init__(
        self, shape: Shape, allowances: Sequence[Allowance] = (), guard: Guard | None = None
    ) -> None:
        self.shape = shape
        self.placements: list[Placement] = []
        self.refused: list[int] = []  # The rows of nodes that will take no further member.
        self._guard = guard
        self._allowances = allowances
        self._left = [allowance.amount for allowance in allowances]
        self._nodes: set[str] = set()

    @property
    def is_complete(self) -> bool:
        return len(self.placements) == self.shape.members

    @property
    def limits_nodes(self) -> bool:
        return any(allowance.resource == NODE for allowance in self._allowances)

    def placement_on(self, node: Node, order: CardOrder | None = None) -> Placement | None:
        """Where the next member would go on this node, if it may."""
        if self.shape.distinct_nodes and node.name in self._nodes:
            return None
        allowed = None
        if self._allowances:
            if not self.affords_node(node):
                return None
            allowed = self._affords_kind
        if self._guard:
            return self._guard(node, allowed, order)
        return node.placement(self.shape, allowed, order)

    def narrow(self, fleet: Fleet, mask: Mask) -> Mask:
        """Leaves out nodes that `placement_on` would refuse whatever room they have."""
        if self.shape.distinct_nodes and self._nodes:
            mask = mask & ~fleet.only(self._nodes)
        if (names := self.nodes_left()) is not None:
            mask = mask & fleet.only(names)
        return self.narrow_by_cards(fleet, mask)

    def nodes_left(self) -> list[str] | None:
        """Where a limit on nodes is reached: those that it still allows."""
        names: list[str] | None = None
        for index, each in enumerate(self._allowances):
            if each.resource == NODE and self._left[index] == 0:
                free = each.free_nodes
                names = list(free) if names is None else [name for name in names if name in free]
        return None if names is None else [*names, *self._nodes]

    def narrow_by_cards(self, fleet: Fleet, mask: Mask) -> Mask:
        """The part of `narrow` that treats all nodes of a class alike."""
        if self._allowances and (need := self.shape.gpu):
            affordable = self.affordable_kinds(fleet)
            if len(affordable) < len(fleet.usable_kinds(need)):
                mask = mask & fleet.having(affordable)
        return mask

    def affordable_kinds(self, fleet: Fleet) -> list[CardKind]:
        need = self.shape.gpu
        return (
            [kind for kind in fleet.usable_kinds(need) if self._affords_kind(kind)] if need else []
        )

    def affords_node(self, node: Node) -> bool:
        """Whether the limits on nodes allow one more member there."""
        for index, each in enumerate(self._allowances):
            is_reached = each.resource == NODE and self._left[index] < 1
            if is_reached and node.name not in self._nodes and node.name not in each.free_nodes:
                return False
        return True

    def affords(self, placement: Placement) -> bool:
        return all(left >= 0 for left in self._left_after(placement))

    def add(self, placement: Placement) -> None:
        self._left = self._left_after(placement)
        self._nodes.add(placement.node)
        self.placements.append(placement)

    def _affords_kind(self, kind: CardKind) -> bool:
        if not (need := self.shape.gpu):
            return True
        costs, pairs = need.amounts(kind), enumerate(self._allowances)
        return all(costs.get(each.resource, 0) <= self._left[index] for index, each in pairs)

    def _left_after(self, placement: Placement) -> list[int]:
        after = []
        for (resource, _, free_nodes), left in zip(self._allowances, self._left, strict=True):
            if resource == NODE:
                left -= placement.node not in self._nodes and placement.node not in free_nodes
            else:
                left -= placement.card_amounts.get(resource, 0)
            after.append(left)
        return after


def suits(shape: Shape, allowances: Sequence[Allowance], node: Node) -> bool:
    """Whether the node would take one member now."""
    found = Plan(shape, allowances).placement_on(node) if allowances else node.placement(shape)
    return found is not None and shape.filter.passes(node.description)
