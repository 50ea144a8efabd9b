"""Where one member of a task is, and what a limit still allows it to take."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from rackfit_placer.core.model.cards import CardNeed, Picked, card_amounts, card_resources
from rackfit_placer.core.model.slices import NO_CARD, Slice
from rackfit_proto import keys
from rackfit_proto.gpu_models import names_of
from rackfit_proto.units import MIB, MILLI, bytes_quantity, milli_quantity


class ZoneShare(NamedTuple):
    zone: int
    cpu: int
    memory: int
    cards: int


class Placement(NamedTuple):
    """Where one member of a task is."""

    node: str
    cards: tuple[int, ...] = ()
    model: str = ""
    card_milli: int = 0  # For slices it is rounded up, so limits go by `card_amounts`.
    lent: tuple[int, int] = (0, 0)  # The part of its CPU and memory that is lent.
    zones: tuple[ZoneShare, ...] | None = None  # None: the node has none.
    lost: bool = False  # Its node was removed while the rest of the gang stops.
    done: bool = False  # Its executor reported its end, and the rest of the gang goes on.
    product: str = ""
    slices: tuple[Slice, ...] = ()

    @classmethod
    def on_cards(
        cls,
        node: str,
        picked: Picked,
        need: CardNeed,
        lent: tuple[int, int] = (0, 0),
        zones: tuple[ZoneShare, ...] | None = None,
    ) -> "Placement":
        cards, kind = picked
        return cls(node, cards, kind.model, need.charge(kind), lent, zones, product=kind.product)

    def with_slices(self, slices: Iterable[Slice]) -> "Placement":
        slices = tuple(slices)
        cards = sorted({each.card for each in slices} - {NO_CARD})
        return self._replace(cards=tuple(cards), slices=slices)

    @property
    def uuids(self) -> list[str]:
        return [each.uuid for each in self.slices if each.uuid]

    @property
    def card_amounts(self) -> Mapping[str, int]:
        """What its cards or slices count as, against each limit."""
        if slices := self.slices:
            return card_amounts(self.model, self.product, slices[0].profile, len(slices) * MILLI)
        return card_amounts(self.model, self.product, "", self.card_milli)

    @property
    def card_resources(self) -> tuple[str, ...]:
        """The limits on its model of card."""
        return card_resources(names_of(self.model, self.product))


def by_node(placements: Sequence[Placement]) -> Mapping[str, Sequence[Placement]]:
    """Leaves out the members whose node is lost."""
    if len(placements) == 1 and not placements[0].lost:
        return {placements[0].node: placements}
    found: dict[str, list[Placement]] = {}
    for placement in placements:
        if not placement.lost:
            found.setdefault(placement.node, []).append(placement)
    return found


class Allowance(NamedTuple):
    """What a limit leaves of nodes or cards, whose use depends on where the task goes."""

    resource: str
    amount: int
    free_nodes: Collection[str] = ()  # These count against the limit already, so they cost nothing.

    def fixed(self) -> "Allowance":
        """`free_nodes` follows its scope. This copy stays as it is now, and can be hashed."""
        return self._replace(free_nodes=frozenset(self.free_nodes))


def decision_json(shares: Iterable[ZoneShare], need: CardNeed | None) -> str:
    """Volcano's `topology-decision`."""
    numa = {}
    for share in shares:
        amounts = {"cpu": milli_quantity(share.cpu), "memory": bytes_quantity(share.memory)}
        if need and need.memory:
            amounts[keys.GPU_MEMORY] = str(share.cards * need.memory // MIB)
        elif need:
            amounts[keys.NVIDIA_GPU] = milli_quantity(share.cards * need.milli)
        numa[share.zone] = {name: amount for name, amount in amounts.items() if amount != "0"}
    return json.dumps({"numa": numa}, separators=(",", ":"))
