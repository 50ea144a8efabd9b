"""GPU cards: what each one is, and what a task needs of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from rackfit_proto import mig
from rackfit_proto.gpu_models import names_of
from rackfit_proto.qos import CARD_PARTS, CARDS, PARTS_A_MILLI, model_resource
from rackfit_proto.units import MILLI, ceil_div


class CardKind(NamedTuple):
    """In lower case. What is not known is empty or 0."""

    vendor: str = ""
    model: str = ""
    interface: str = ""
    memory: int = 0
    product: str = ""
    profile: str = ""  # If it is set, this is a kind of MIG slice, and the rest is of its card.

    @property
    def names(self) -> frozenset[str]:
        return names_of(self.model, self.product)


@lru_cache(maxsize=1024)
def card_resources(names: frozenset[str]) -> tuple[str, ...]:
    """The limits that a card counts against: that on all cards, and one for each of its names."""
    return CARDS, *map(model_resource, sorted(names) or [""])


@lru_cache(maxsize=4096)
def card_amounts(model: str, product: str, profile: str, milli: int) -> Mapping[str, int]:
    """What so many thousandths of a card, or of a slice, count as against each limit."""
    resources = card_resources(names_of(model, product))
    if not profile:
        return dict.fromkeys(resources, milli * PARTS_A_MILLI)
    slices, units = milli // MILLI, mig.units_of(product or model)
    of_the_card = dict.fromkeys(resources, slices * mig.parts_of(profile, units))
    return of_the_card | {model_resource(profile): slices * CARD_PARTS}


class CardFilter(NamedTuple):
    models: frozenset[str] = frozenset()  # Empty: any.
    vendor: str = ""
    interface: str = ""
    min_memory: int = 0
    any_of: frozenset[CardKind] = frozenset()  # Akash's alternatives; an empty part is any.
    barred: frozenset[CardKind] = frozenset()  # Kinds that a quota rules out. No task sets this.
    profile: str = ""  # Empty: whole cards, and shares of them.

    def accepts(self, kind: CardKind) -> bool:
        return (
            (not self.models or not self.models.isdisjoint(kind.names))
            and self.profile == kind.profile
            and self.vendor in ("", kind.vendor)
            and _same_interface(self.interface, kind)
            and kind.memory >= self.min_memory
            and (not self.any_of or any(_matches(each, kind) for each in self.any_of))
            and not (self.barred and kind in self.barred)
        )


def _same_interface(wanted: str, kind: CardKind) -> bool:
    """Any generation of SXM is "sxm", as in Akash."""
    return wanted in ("", kind.interface) or wanted == kind.interface[:3] == "sxm"


def _matches(wanted: CardKind, kind: CardKind) -> bool:
    return (
        wanted.vendor in ("", kind.vendor)
        and (not wanted.model or wanted.model in kind.names)
        and wanted.memory in (0, kind.memory)
        and _same_interface(wanted.interface, kind)
    )


class CardNeed(NamedTuple):
    """So many `cards`, and on each `milli` thousandths or `memory` bytes.

    With a profile in its filter, it is for so many MIG slices, each of which is taken whole.
    """

    cards: int
    milli: int
    memory: int
    filter: CardFilter

    def charge(self, kind: CardKind) -> int:
        """The thousandths of a card that one member takes, rounded up."""
        if kind.profile:
            return ceil_div(self.amounts(kind)[CARDS], PARTS_A_MILLI)
        if self.memory:
            return ceil_div(MILLI * self.memory, kind.memory)
        return self.cards * self.milli

    def amounts(self, kind: CardKind) -> Mapping[str, int]:
        """What one member on this kind of card counts as, against each limit."""
        milli = self.cards * MILLI if kind.profile else self.charge(kind)
        return card_amounts(kind.model, kind.product, kind.profile, milli)

    def cost(self, kind: CardKind, resource: str) -> int:
        return self.amounts(kind).get(resource, 0)


ONE_WHOLE: Final = CardNeed(1, MILLI, 0, CardFilter())  # A card, or a slice, of any kind.
KindTest = Callable[[CardKind], bool]
# From a card's kind and its free thousandths, to a key by which the least is taken.
CardOrder = Callable[[CardKind, int], tuple[int, int]]
CardUse = tuple[int, int]  # Thousandths, and bytes.


Picked = tuple[tuple[int, ...], CardKind]


def of_one_model(candidates: Sequence[tuple[int, CardKind]], count: int) -> Picked | None:
    """Picks `count` cards from candidates that come best first, all of one model."""
    if count == 1:
        return ((candidates[0][0],), candidates[0][1]) if candidates else None
    by_model: defaultdict[tuple[str, str], list[tuple[int, CardKind]]] = defaultdict(list)
    for card in candidates:
        by_model[card[1].model, card[1].product].append(card)
    for cards in by_model.values():
        if len(cards) >= count:
            return tuple(sorted(index for index, _ in cards[:count])), cards[0][1]
    return None
