"""The nodes, with what is taken of each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.model.cards import CardKind
from rackfit_placer.core.model.slices import NO_CARD
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.view.accounts import fleet_total
from rackfit_proto import keys, mig
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.bounds import MAX_REASON_BYTES
from rackfit_proto.events_pb2 import NodeControl
from rackfit_proto.qos import PARTS_A_MILLI, UNITS, family
from rackfit_proto.units import MILLI


class NodeRow(NamedTuple):
    """What is used includes the use that rackfit did not place."""

    name: str
    state: str
    milli_cpu: int
    milli_cpu_used: int
    memory: int
    memory_used: int
    card_models: list[str]
    card_milli_used: list[int | None]  # None: unhealthy.
    tasks: int
    labels: dict[str, str]
    reason: str = ""  # Why it is out of use, and what it is or will next be set aside for.
    taints: Sequence[str] = ()
    slices: Mapping[str, tuple[int, int]] = {}  # By profile: how many are not free, and all.


class FleetView:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._bookings, self._nodes = pool.bookings, pool.bookings.fleet.by_name

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    @property
    def levels(self) -> tuple[str, ...]:
        """Those of the topology, widest first."""
        return self._bookings.fleet.domains.levels

    def names(self) -> list[str]:
        return sorted(self._nodes)

    def rows(self) -> list[NodeRow]:
        return [self._row(self._nodes[name]) for name in self.names()]

    def row(self, name: str) -> NodeRow:
        return self._row(self._nodes[name])

    def capacity(self, name: str) -> tuple[int, int]:
        """CPUs and cards, in thousandths. A node that is not there has none."""
        node = self._nodes.get(name)
        return (node.description.capacity[0], node.cards.capacity_milli) if node else (0, 0)

    def total(self, resource: str) -> float:
        """In CPUs, MiB or cards."""
        return fleet_total(self._pool, resource) / UNITS[family(resource)]

    def card_models(self) -> Counter[str]:
        models = Counter[str]()
        for kind, count in self._bookings.fleet.card_kinds.items():
            models[kind.model] += count
        return models

    def profiles(self) -> set[str]:
        """Those of the MIG slices that nodes have."""
        return {each.profile for node in self._nodes.values() for each in node.description.slices}

    def free_space(self) -> Iterator[tuple[bool, int, int, Iterable[tuple[CardKind | None, int]]]]:
        """For each node: whether it takes tasks, its free CPU and memory, and each card's space."""
        for node in self._nodes.values():
            is_open = not (node.description.closed or node.description.unschedulable)
            cards = zip(node.cards.kinds, node.cards.free_milli, strict=True)
            yield is_open, node.free[0], node.free[1], cards

    def tasks_on(self, name: str) -> list[str]:
        return [task.name for task in self._nodes[name].tasks] if name in self._nodes else []

    def _row(self, node: Node) -> NodeRow:
        described, cards = node.description, node.cards
        cpu, memory, _ = described.capacity
        # Of cards that were in use before rackfit came, only the number is known.
        taken = described.cards_allocated
        models = [kind.model if kind else "" for kind in cards.kinds]
        used = [
            MILLI - free if kind else None
            for kind, free in zip(cards.kinds, cards.free_milli, strict=True)
        ]
        for index, (model, milli) in _sliced_cards(node).items():
            if index < len(used):
                models[index], used[index] = model, milli
        return NodeRow(
            node.name,
            self._state(node),
            cpu,
            cpu - node.free[0],
            memory,
            memory - node.free[1],
            models + [models[-1] if models else ""] * taken,
            used + [MILLI] * taken,
            len(node.tasks),
            dict(described.labels),
            self._reason(node),
            list(map(str, described.taints)),
            _slices_by_profile(node),
        )

    def _reason(self, node: Node) -> str:
        windows = (each.words for each in self._pool.windows.unended if node.name in each.nodes)
        reasons = self._bookings.status(node.name).reason, self._health(node), next(windows, "")
        return "; ".join(filter(None, reasons))

    def _health(self, node: Node) -> str:
        """What its executor says is wrong. Only a node that is out of use, or partly, is read."""
        if not (node.description.unschedulable or None in node.description.cards):
            return ""
        reported = wire.Node.FromString(self._bookings.records[node.name])
        return reported.annotations.get(keys.HEALTH, "")[:MAX_REASON_BYTES]

    def _state(self, node: Node) -> str:
        status = self._bookings.status(node.name)
        if status.silent:
            return "silent"
        if status.mode == NodeControl.DRAIN:
            return "draining" if node.tasks else "drained"
        if status.mode == NodeControl.CORDON:
            return "cordoned"
        begun = (each for each in self._pool.windows.unended if each.start_ns <= self._pool.now_ns)
        if kinds := [each.is_maintenance for each in begun if node.name in each.nodes]:
            return "maintenance" if any(kinds) else "reserved"
        return "unschedulable" if node.description.unschedulable else "ready"


def _slices_by_profile(node: Node) -> dict[str, tuple[int, int]]:
    counts, free = Counter[str](), Counter[str]()
    for each, (_, count) in node.description.slices.items():
        counts[each.profile] += count
    for each, _, count in node.slices.free() if node.slices else ():
        free[each.profile] += count
    return {profile: (count - free[profile], count) for profile, count in sorted(counts.items())}


def _sliced_cards(node: Node) -> dict[int, tuple[str, int]]:
    """By index: each one's model, and the thousandths of it that its booked slices are."""
    layout = node.description.slices
    models = {each.card: kind.model for each, (kind, _) in layout.items() if each.card != NO_CARD}
    parts = Counter[int]()
    for each, count in node.slices.booked().items() if node.slices else ():
        units = mig.units_of(models.get(each.card, ""))
        parts[each.card] += count * mig.parts_of(each.profile, units)
    return {at: (model, min(parts[at] // PARTS_A_MILLI, MILLI)) for at, model in models.items()}
