"""For one shape, the nodes in the order that they could first have room for it.

An opening goes by sums alone, and ignores every reservation, so no head can start on a node before
it. It changes only with its own node. The tasks' ends are read only as far as anybody has asked.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from typing import Final

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.bookings import Bookings
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.fleet.room import that_may_fit
from rackfit_placer.core.fleet.victim_index import most_freed
from rackfit_placer.core.model.placement import Allowance, Placement
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.reservations.walk import NOW, lacks_of, whole_instant
from rackfit_placer.core.tasks.task import NEVER, EndKey

# Lower is better: a moment, whether the node has a taint that the shape would rather avoid, a name.
Rank = tuple[EndKey, bool, str]
Among = frozenset[str] | None  # The only nodes that a limit on nodes allows, if one is reached.

_AFTER_ALL: Final[EndKey] = (NEVER + 1, 0, 0)
_ENDS_A_STEP: Final = 8
_CACHED_SHAPES: Final = 32
_CACHED_FLEETS: Final = 8  # All shapes together remember each node about so many times at most.
_MOST_CHANGES: Final = 100_000


class Tries:
    """How far the moments of one node have been tried, around certain plans."""

    def __init__(self, moments: list[EndKey]) -> None:
        self.moments, self.at = moments, 0
        self.found: Placement | None = None


class Opening:
    def __init__(self, node: Node, moments: list[EndKey], avoided: bool) -> None:
        self.node, self.moments = node, moments
        self.rank: Rank = moments[0], avoided, node.name
        self.tries: dict[Hashable, Tries] = {}


class Openings:
    def __init__(self, bookings: Bookings, shape: Shape, by_instants: bool, among: Among) -> None:
        self._bookings, self._shape, self._by_instants = bookings, shape, by_instants
        self._among = among
        self._choosy = shape.choosy().filter
        self._by_node: dict[Node, Opening | None] = {}  # Every node that opens by the horizon.
        self._in_order: list[tuple[Rank, Opening]] = []
        self._horizon = NOW if among is None else _AFTER_ALL
        self.changes_seen = 0
        fleet = bookings.fleet
        if among is None:
            rows = fleet.rows_with_room(shape, fleet.passing(shape))
        else:
            rows = (fleet.only(among) & fleet.passing(shape)).nonzero()[0]
        self.mend([fleet.nodes[row] for row in rows.tolist()])

    @property
    def size(self) -> int:
        return len(self._by_node)

    def at(self, index: int) -> Opening | None:
        """The first, the second and so on, in turn."""
        known = self._in_order
        while self._horizon < (known[index][1].rank[0] if index < len(known) else _AFTER_ALL):
            self._look_further()
        return known[index][1] if index < len(known) else None

    def mend(self, changed: list[Node]) -> None:
        for node in dict.fromkeys(changed):
            if self._among is not None and node.name not in self._among:
                continue
            if old := self._by_node.get(node):
                del self._in_order[bisect_left(self._in_order, (old.rank,))]
            self._add(node)

    def moment_of(self, end_key: EndKey) -> EndKey:
        return whole_instant(end_key) if self._by_instants else end_key

    def _look_further(self) -> None:
        count = 0
        for end_key, task in self._bookings.ends.irange((self._horizon,)):  # type: ignore[arg-type]
            if (moment := self.moment_of(end_key)) != self._horizon and count >= _ENDS_A_STEP:
                return
            self._horizon, count = moment, count + 1
            for node in self._bookings.nodes_of(task):
                if node not in self._by_node:
                    self._add(node)
        self._horizon = _AFTER_ALL

    def _add(self, node: Node) -> None:
        opening = self._by_node[node] = self._opening_of(node)
        if opening:
            insort(self._in_order, (opening.rank, opening))

    def _opening_of(self, node: Node) -> Opening | None:
        shape, fleet = self._shape, self._bookings.fleet
        if not fleet.passes(shape, node):
            return None
        moments = [NOW] if that_may_fit([fleet.room_of(node)], shape) else []
        cpu, memory, cards = lacks_of(shape, node)
        for end_key, task in sorted([(task.end_key or NOW, task) for task in node.tasks]):
            freed = most_freed(task.request.shape, node.tasks[task])
            cpu, memory, cards = cpu - freed[0], memory - freed[1], cards - freed[2]
            if (cpu <= 0 and memory <= 0 and cards <= 0) or shape.filter.offline:
                moments.append(self.moment_of(end_key))
        if not moments:
            return None
        description = node.description
        return Opening(
            node, moments, bool(description.taints) and not self._choosy.passes(description)
        )


class OpeningsByShape:
    """Each shape's catch up with the changes when they are next asked for."""

    def __init__(self, bookings: Bookings) -> None:
        self._bookings = bookings
        self._by_shape: dict[tuple[Shape, bool, Among], Openings] = {}
        self._changed: list[Node] = []

    def note_change(self, node: Node) -> None:
        if self._by_shape:
            self._changed.append(node)
            if len(self._changed) > _MOST_CHANGES:
                self.forget()

    def forget(self) -> None:
        self._by_shape.clear()
        self._changed.clear()

    def within(self, shape: Shape, allowances: Sequence[Allowance], by_instants: bool) -> Openings:
        """It leaves out the nodes and the kinds of card that the limits rule out."""
        names = Plan(shape, allowances).nodes_left()
        if allowances:
            shape = counting.unlimited(self._bookings.fleet, shape, allowances).shape
        key = shape, by_instants, None if names is None else frozenset(names)
        openings, changed = self._by_shape.pop(key, None), self._changed
        # After many changes, to begin again is less work than to mend.
        if openings and len(changed) - openings.changes_seen <= openings.size + _ENDS_A_STEP:
            openings.mend(changed[openings.changes_seen :])
        else:
            openings = Openings(self._bookings, *key)
        others, most = self._by_shape, _CACHED_FLEETS * len(self._bookings.fleet.nodes)
        while len(others) >= _CACHED_SHAPES or sum(each.size for each in others.values()) > most:
            del others[next(iter(others))]
        self._by_shape[key] = openings  # The least recently used comes first.
        openings.changes_seen = len(changed)
        return openings
