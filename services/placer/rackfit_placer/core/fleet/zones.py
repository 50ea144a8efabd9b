"""NUMA zones: choosing them for a member, and what is booked in each."""

from collections.abc import Iterable, Sequence
from itertools import chain, combinations, islice
from typing import Final, NamedTuple

from rackfit_placer.core.model.cards import CardKind, CardNeed, Picked, of_one_model
from rackfit_placer.core.model.description import Zone
from rackfit_placer.core.model.placement import ZoneShare
from rackfit_placer.core.model.request import ANY_ZONES, BEST_EFFORT, RESTRICTED, SINGLE_ZONE
from rackfit_proto.bounds import MAX_MEMBERS
from rackfit_proto.units import MILLI

# A node of up to eight zones has fewer sets than this, so its choice is always the best.
_SETS_TRIED: Final = 256

Candidates = Sequence[tuple[int, CardKind]]
Idle = Iterable[tuple[int, CardKind | None]]  # The candidates if nothing were booked.


class Ask(NamedTuple):
    cpu: int
    memory: int
    need: CardNeed | None
    policy: str


class Zones:
    """A booking names its zone by id, so it stays valid when the node is described again."""

    def __init__(self) -> None:
        self._booked: dict[int, tuple[int, int]] = {}

    def book(self, shares: Iterable[ZoneShare], sign: int) -> None:
        for share in shares:
            cpu, memory = self._booked.get(share.zone, (0, 0))
            self._booked[share.zone] = cpu + sign * share.cpu, memory + sign * share.memory

    def choose(
        self, zones: Sequence[Zone], kinds: Idle, ask: Ask, cards: Candidates
    ) -> tuple[Picked | None, tuple[ZoneShare, ...]] | None:
        """For a member that fits the node as a whole, with `cards` to choose from."""
        free = [self._free(zone) for zone in zones]
        chosen = None
        if ask.policy != ANY_ZONES:
            chosen = _fewest(free, ask, cards, _most_zones(zones, kinds, ask))
            if chosen is None and ask.policy != BEST_EFFORT:
                return None
        picked = ask.need and of_one_model(
            _within(chosen, cards) if chosen else cards, ask.need.cards
        )
        return picked, _spread(chosen or free, ask, picked[0] if picked else ())

    def room_for(self, zones: Sequence[Zone], kinds: Idle, ask: Ask, cards: Candidates) -> int:
        """No more members than this fit. It counts only where each must be within one zone."""
        if (most := _most_zones(zones, kinds, ask)) != 1:
            return most and MAX_MEMBERS
        whole = ask.need.cards if ask.need and ask.need.milli == MILLI else 0
        return sum(
            times_within(
                (z.cpu, ask.cpu), (z.memory, ask.memory), (len(_within([z], cards)), whole)
            )
            for z in map(self._free, zones)
        )

    def overdrawn(self, zones: Sequence[Zone], shares: Iterable[ZoneShare]) -> bool:
        """In CPUs, in a zone where one of the shares has any."""
        used = {share.zone for share in shares if share.cpu}
        return any(zone.id in used and self._booked[zone.id][0] > zone.cpu for zone in zones)

    def _free(self, zone: Zone) -> Zone:
        cpu, memory = self._booked.get(zone.id, (0, 0))
        return Zone(zone.id, max(zone.cpu - cpu, 0), max(zone.memory - memory, 0), zone.cards)


def _most_zones(zones: Sequence[Zone], kinds: Idle, ask: Ask) -> int:
    """How many zones the member's policy lets it spread over."""
    if ask.policy != RESTRICTED:
        return 1 if ask.policy == SINGLE_ZONE else len(zones)
    wanted = ask.need and ask.need.filter
    idle = [(index, k) for index, k in kinds if k and wanted and wanted.accepts(k)]
    return len(_fewest(zones, ask, idle, len(zones)) or ())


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
    counts = sorted((len(_within([zone], cards)) for zone in zones), reverse=True)
    # Most sizes that are too small show it by one resource alone, with no set tried.
    sets = chain.from_iterable(
        combinations(zones, size)
        for size in range(1, most + 1)
        if sum(cpus[:size]) >= ask.cpu
        and sum(memories[:size]) >= ask.memory
        and sum(counts[:size]) >= (ask.need.cards if ask.need else 0)
    )
    found = next(filter(holds, islice(sets, _SETS_TRIED)), None)
    if found or next(sets, None) is None:
        return found
    # There are too many sets, so settle for one from which no zone can be spared.
    for zone in zones[::-1]:
        if holds(others := [each for each in zones if each is not zone]):
            zones = others
    return zones if len(zones) <= most else None


def times_within(*pairs: tuple[int, int]) -> int:
    """How many members fit, given pairs of what is free and what each member needs of it."""
    return max(min([MAX_MEMBERS, *(free // need for free, need in pairs if need)]), 0)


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
