"""NUMA zones: choosing them for a member, and what is booked in each."""

import json
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Final, NamedTuple

from rackfit_placer.core import keys
from rackfit_placer.core.cards import CardKind, CardNeed, Picked, of_one_model
from rackfit_proto.units import MIB, bytes_quantity, milli_quantity

POLICIES: Final = ("none", "best-effort", "restricted", "single-numa-node")
NONE, BEST_EFFORT, RESTRICTED, SINGLE = POLICIES

Candidates = Sequence[tuple[int, CardKind]]


class Zone(NamedTuple):
    id: int
    cpu: int
    memory: int
    cards: frozenset[int]


class ZoneShare(NamedTuple):
    zone: int
    cpu: int
    memory: int
    cards: int


class Ask(NamedTuple):
    cpu: int
    memory: int
    need: CardNeed | None
    policy: str


class Zones:
    """Bookings go by zone id, so they outlive any one description."""

    def __init__(self) -> None:
        self._booked: dict[int, tuple[int, int]] = {}

    def book(self, shares: Iterable[ZoneShare], sign: int) -> None:
        for share in shares:
            cpu, memory = self._booked.get(share.zone, (0, 0))
            self._booked[share.zone] = cpu + sign * share.cpu, memory + sign * share.memory

    def choose(
        self, zones: Sequence[Zone], kinds: Sequence[CardKind | None], ask: Ask, cards: Candidates
    ) -> tuple[Picked | None, tuple[ZoneShare, ...]] | None:
        """For a member that fits the node as a whole, with `cards` to choose from."""
        free = [self._free(zone) for zone in zones]
        chosen = None
        if ask.policy != NONE:
            most = 1 if ask.policy == SINGLE else len(zones)
            if ask.policy == RESTRICTED:
                wanted = ask.need and ask.need.filter
                idle = [(i, k) for i, k in enumerate(kinds) if k and wanted and wanted.accepts(k)]
                most = len(_fewest(zones, ask, idle, most) or ())
            chosen = _fewest(free, ask, cards, most)
            if chosen is None and ask.policy != BEST_EFFORT:
                return None
        picked = ask.need and of_one_model(
            _within(chosen, cards) if chosen else cards, ask.need.cards
        )
        return picked, _spread(chosen or free, ask, picked[0] if picked else ())

    def overdrawn(self, zones: Sequence[Zone], shares: Iterable[ZoneShare]) -> bool:
        """In CPUs, in a zone where one of the shares has any."""
        used = {share.zone for share in shares if share.cpu}
        return any(zone.id in used and self._booked[zone.id][0] > zone.cpu for zone in zones)

    def _free(self, zone: Zone) -> Zone:
        cpu, memory = self._booked.get(zone.id, (0, 0))
        return Zone(zone.id, max(zone.cpu - cpu, 0), max(zone.memory - memory, 0), zone.cards)


def _within(zones: Sequence[Zone], cards: Candidates) -> Candidates:
    return [card for card in cards if any(card[0] in zone.cards for zone in zones)]


def _fewest(zones: Sequence[Zone], ask: Ask, cards: Candidates, most: int) -> Sequence[Zone] | None:
    """The smallest set that holds the member. Of equals, that with the best card, or lowest ids."""

    def holds(some: Sequence[Zone]) -> bool:
        return (
            sum(zone.cpu for zone in some) >= ask.cpu
            and sum(zone.memory for zone in some) >= ask.memory
            and (not ask.need or of_one_model(_within(some, cards), ask.need.cards) is not None)
        )

    def best_card(zone: Zone) -> int:
        return next((rank for rank, (i, _) in enumerate(cards) if i in zone.cards), len(cards))

    if not holds(zones):
        return None
    zones = sorted(zones, key=best_card)
    cpus = sorted((zone.cpu for zone in zones), reverse=True)
    memories = sorted((zone.memory for zone in zones), reverse=True)
    for size in range(1, most + 1):
        # Most sizes that are too small show it by one resource alone, with no set tried.
        if sum(cpus[:size]) >= ask.cpu and sum(memories[:size]) >= ask.memory:
            found = next(filter(holds, combinations(zones, size)), None)
            if found:
                return found
    return None


def _spread(zones: Sequence[Zone], ask: Ask, cards: Sequence[int]) -> tuple[ZoneShare, ...]:
    """The cards' own zones give first. What the zones do not have is the node's, in no zone."""
    cpu, memory, shares = ask.cpu, ask.memory, []
    for zone in sorted(zones, key=lambda zone: (zone.cards.isdisjoint(cards), zone.id)):
        count = len(zone.cards.intersection(cards))
        share = ZoneShare(zone.id, min(cpu, zone.cpu), min(memory, zone.memory), count)
        if any(share[1:]):
            shares.append(share)
            cpu, memory = cpu - share.cpu, memory - share.memory
    return tuple(sorted(shares))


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
