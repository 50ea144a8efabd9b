"""A scope is a set of tasks whose use adds up: a QoS, an account, or one user within either."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from rackfit_placer.core.model.cards import card_amounts
from rackfit_placer.core.model.changes import Change, RecordKey, RecordKind
from rackfit_placer.core.model.placement import Placement
from rackfit_placer.core.model.request import Request, Shape
from rackfit_placer.core.quota.meter import FACTOR_UNIT, Meter, add_rates
from rackfit_placer.core.quota.rules import Cap, Measure
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.qos import CPU, JOB, MEMORY, NODE


@lru_cache(maxsize=4096)
def _amounts_of_one(cpu: int, memory: int, model: str, product: str, milli: int) -> dict[str, int]:
    cards = card_amounts(model, product, "", milli) if milli >= 0 else {}
    return {JOB: 1, CPU: cpu, MEMORY: memory, NODE: 1, **cards}


def amounts_held(shape: Shape, placements: Sequence[Placement]) -> dict[str, int]:
    """Tasks that are alike share the result, so it must not be changed."""
    if shape.members == 1 == len(placements) and not shape.slices:
        only = placements[0]
        milli = only.card_milli if shape.cards else -1
        return _amounts_of_one(shape.cpu, shape.memory, only.model, only.product, milli)
    amounts = {
        JOB: 1,
        CPU: shape.cpu * shape.members,
        MEMORY: shape.memory * shape.members,
        NODE: len(placements) if len(placements) < 2 else len({p.node for p in placements}),
    }
    if shape.cards or shape.slices:
        for placement in placements:
            for resource, amount in placement.card_amounts.items():
                amounts[resource] = amounts.get(resource, 0) + amount
    return amounts


class Charge(NamedTuple):
    """What one task counts as in each of its scopes."""

    request: Request
    placements: Sequence[Placement]
    amounts: dict[str, int]
    end_ns: int | None  # When it would reach its time limit. None: it is stopping or suspended.
    shared: bool = True  # It counts against guarantees: it is on our nodes, and is not stopping.


class Scope:
    __slots__ = ("edition", "freed", "held", "nodes", "promised", "spread", "submitted")

    def __init__(self) -> None:
        self.edition = 0  # The quota's, when a task was last charged to it or refunded.
        self.submitted = 0  # Tasks that have not ended.
        self.held: dict[str, int] = {}
        self.nodes: dict[str, int] = {}  # How many members are on each.
        # What its tasks would still be charged if they ran to their time limits.
        self.promised: dict[str, Meter] = {}
        self.freed = Change()  # It holds less.
        self.spread = Change()  # It is on a node that it was not on before.

    def count(self, charge: Charge, sign: int, factor: int) -> None:
        held, nodes = self.held, self.nodes
        for resource, amount in charge.amounts.items():
            held[resource] = held.get(resource, 0) + sign * amount
        for placement in charge.placements:
            if members := nodes.get(name := placement.node, 0) + sign:
                nodes[name] = members
            else:
                del nodes[name]
        if charge.end_ns is not None:
            # A promise is a meter that runs down, to reach 0 at the time limit.
            add_rates(self.promised, charge.amounts, -sign * factor, charge.end_ns, charge.end_ns)

    def set_counts_aside(self) -> tuple[dict[str, int], dict[str, int], dict[str, Meter]]:
        """Gives them, and goes on with copies."""
        counts = held, nodes, promised = self.held, self.nodes, self.promised
        self.held, self.nodes = held.copy(), nodes.copy()
        self.promised = {resource: meter.copy() for resource, meter in promised.items()}
        return counts

    def absorb(self, other: "Scope", sign: int) -> None:
        """Adds all that another scope counts, or takes it away."""
        self.submitted += sign * other.submitted
        for own, more in (self.held, other.held), (self.nodes, other.nodes):
            for key, amount in more.items():
                own[key] = own.get(key, 0) + sign * amount
                if not own[key]:
                    del own[key]
        for resource, meter in other.promised.items():
            self.promised.setdefault(resource, Meter()).absorb(meter, sign)

    def holds(self, resource: str) -> int:
        return len(self.nodes) if resource == NODE else self.held.get(resource, 0)

    def used(self, cap: Cap, now_ns: int) -> int:
        """What counts against the limit already."""
        measure = cap.measure
        if measure is _HELD:
            return self.holds(cap.resource)
        if measure is _SUBMITTED:
            return self.submitted
        meter = self.meters(measure).get(cap.resource)
        return meter.at(now_ns) if meter else 0

    def meters(self, measure: Measure) -> dict[str, Meter]:
        return self.promised


class BudgetScope(Scope):
    """It keeps what its tasks have spent, too."""

    __slots__ = ("budgets", "enforced", "key", "spent")

    def __init__(self, key: RecordKey) -> None:
        super().__init__()
        self.key = key  # That of its record.
        self.budgets: Sequence[Cap] = ()
        self.spent: defaultdict[str, Meter] = defaultdict(Meter)
        self.enforced: set[str] = set()  # Spent budgets whose tasks have been told to stop.

    def absorb(self, other: Scope, sign: int) -> None:
        assert isinstance(other, BudgetScope)
        super().absorb(other, sign)
        for resource, meter in other.spent.items():
            self.spent[resource].absorb(meter, sign)

    def meters(self, measure: Measure) -> dict[str, Meter]:
        return self.spent if measure is _SPENT else self.promised


class QosScope(BudgetScope):
    """It outlives its QoS, whose tasks go on and count again if it comes back."""

    __slots__ = ("factor", "tasks", "users")

    def __init__(self, qos: str) -> None:
        super().__init__((RecordKind.SPENT, qos))
        self.users: defaultdict[str, Scope] = defaultdict(Scope)
        self.tasks: dict[Task, None] = {}  # Those on nodes, and its preemptors.
        self.factor = FACTOR_UNIT

    @property
    def on_nodes(self) -> list[Task]:
        return [task for task in self.tasks if task.placements]


class QosScopes(dict[str, QosScope]):
    def __missing__(self, qos: str) -> QosScope:
        return self.setdefault(qos, QosScope(qos))


# Looking a member up in an enum costs more than the check that it is for.
_HELD: Final = Measure.HELD
_SPENT: Final = Measure.SPENT
_SUBMITTED: Final = Measure.SUBMITTED
# The scope of a limit on each task, against which nothing else counts.
EMPTY_SCOPE: Final = Scope()
