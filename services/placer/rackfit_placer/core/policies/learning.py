"""What `least-fragmented` learns from the tasks that arrive. The formulas: docs/packing.md."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np

from rackfit_placer.core.fleet.columns import Table
from rackfit_placer.core.fleet.fleet import Fleet
from rackfit_placer.core.model.cards import CardKind, CardNeed
from rackfit_placer.core.model.request import Shape
from rackfit_proto import state_pb2
from rackfit_proto.units import MIB, MILLI

WHOLE_CARD: Final = 10**6  # The value of an idle card.
FREEZE_EVERY: Final = 256
# A sixteenth is forgotten at each freeze, so what counts is the last few thousand arrivals.
_KEPT, _OF = 15, 16
_ONE: Final = 256  # Counts are in 256ths, so that a single arrival fades rather than vanishes.
# These keep every product within 64 bits, and the stored record small.
LARGEST_AMOUNT: Final = 2**40
_LARGEST_ASK: Final = 2**30
_MODEL_SETS: Final = 64
_MODELS_IN_A_SET: Final = 16
_CACHED_NEEDS: Final = 4096
_TIGHTENING, _TIGHTEST = 1000, 50

_FREE: Final = np.arange(MILLI)
# Convex, so that filling a used card never looks dearer than opening a fresh one.
_VALUE_CAP: Final = 800 * _FREE + _FREE * _FREE // 5


class Prices:
    def __init__(
        self,
        free_space: Sequence[int] = (*_VALUE_CAP.tolist(), WHOLE_CARD),
        cpu_per_card: int = 1,
        memory_per_card: int = 1,
        models: Mapping[str, int] = {},
        tightness: int = 1,
    ) -> None:
        self.free_space = list(free_space)  # The value of a card, by its free thousandths.
        self.cpu_per_card = cpu_per_card
        self.memory_per_card = memory_per_card  # MiB.
        self.models = dict(models)  # For each thousandth of a card.
        # What each free thousandth of a node costs the task placed there.
        self.tightness = tightness

    def fed(self, card_value: int, cpu: int, memory: int) -> int:
        """What one node's cards are worth, less what its CPU and memory could not feed."""
        if card_value <= 0:
            return card_value
        by_cpu = min(cpu, LARGEST_AMOUNT) * WHOLE_CARD // self.cpu_per_card
        short = card_value - min(by_cpu, (memory >> 20) * WHOLE_CARD // self.memory_per_card)
        return card_value - short * short // (2 * card_value + 1) if short > 0 else card_value

    def stored(self) -> state_pb2.Prices:
        return state_pb2.Prices(
            free_space=self.free_space,
            cpu_per_card=self.cpu_per_card,
            memory_per_card=self.memory_per_card,
            models=self.models,
            tightness=self.tightness,
        )


class Learned:
    def __init__(self) -> None:
        self.prices = Prices()
        self._edition = 0  # Of the census that `_demands` were worked out from.
        self._demands: dict[CardNeed, tuple[int, tuple[str, ...]]] = {}
        self.load_mix(state_pb2.Mix(next_freeze=1).SerializeToString())

    def load_prices(self, value: bytes) -> None:
        stored = state_pb2.Prices.FromString(value)
        self.prices = Prices(
            list(stored.free_space),
            stored.cpu_per_card,
            stored.memory_per_card,
            dict(stored.models),
            stored.tightness,
        )

    def load_mix(self, value: bytes) -> None:
        mix = state_pb2.Mix.FromString(value)
        self._arrivals, self._next_freeze = mix.arrivals, mix.next_freeze
        self._demand, self._cpu, self._memory = mix.demand, mix.cpu, mix.memory
        self._waited = mix.waited
        self._shares = Counter(dict(mix.shares))
        self._pinned = Counter({tuple(each.models): each.demand for each in mix.pinned})

    def stored_mix(self) -> state_pb2.Mix:
        return state_pb2.Mix(
            arrivals=self._arrivals,
            next_freeze=self._next_freeze,
            demand=self._demand,
            cpu=self._cpu,
            memory=self._memory,
            waited=self._waited,
            shares=self._shares,
            pinned=[
                state_pb2.Mix.Pinned(models=models, demand=demand)
                for models, demand in sorted(self._pinned.items())
            ],
        )

    def count(self, shape: Shape, fleet: Fleet) -> bool:
        """Count an arrival, whether or not it will fit. True if the prices changed."""
        weight = _ONE * shape.members
        # Cards must be fed CPU and memory, and tasks without cards compete for both.
        competing = weight * (7 if shape.cards else 14)
        self._cpu += competing * min(shape.cpu, _LARGEST_ASK // shape.members)
        self._memory += competing * min(shape.memory // MIB, _LARGEST_ASK // shape.members)
        if shape.cards:
            self._count_cards(shape.cards, weight, fleet)
        self._arrivals += 1
        if self._arrivals < self._next_freeze:
            return False
        self._next_freeze = self._arrivals + min(self._arrivals, FREEZE_EVERY)
        self._freeze(fleet)
        if self._arrivals >= FREEZE_EVERY:
            self._forget_a_little()
        return True

    def count_wait(self, shape: Shape) -> None:
        """Count an arrival that found no room."""
        if shape.cards and shape.cards.cards > 1:
            self._waited += _ONE * shape.members * shape.cards.cards * MILLI

    def _count_cards(self, need: CardNeed, weight: int, fleet: Fleet) -> None:
        if self._edition != fleet.census.edition or len(self._demands) > _CACHED_NEEDS:
            self._edition, self._demands = fleet.census.edition, {}
        milli, models = self._demands.get(need) or self._demands.setdefault(
            need, _demand_of(need, fleet.card_kinds)
        )
        self._demand += weight * milli
        if 0 < milli < MILLI:
            self._shares[milli] += weight
        if models:
            self._pinned[models] += weight * milli

    def _freeze(self, fleet: Fleet) -> None:
        free_space = [*self._free_space_values().tolist(), WHOLE_CARD]
        cpu, memory = (
            min(max(1, 100 * total // self._demand), LARGEST_AMOUNT) if self._demand else 1
            for total in (self._cpu, self._memory)
        )
        # While tasks of several cards wait, emptying nodes matters more than a perfect fit.
        tightness = 1 + min(_TIGHTENING * self._waited // (self._demand or 1), _TIGHTEST)
        self.prices = Prices(
            free_space, cpu, memory, self._model_prices(fleet, free_space), tightness
        )

    def _free_space_values(self) -> Table:
        """A knapsack: the most that the shares which do arrive could make of each free space."""
        best = np.zeros(MILLI, np.int64)
        total, no_larger = self._shares.total(), 0
        for size in sorted(self._shares):
            no_larger += self._shares[size]
            # Rare small shares count for less.
            gain = MILLI * size * 40 * no_larger // (40 * no_larger + total + _ONE)
            while size < MILLI:  # Doubling reaches every number of copies.
                best[size:] = np.maximum(best[size:], best[:-size] + gain)
                size, gain = 2 * size, 2 * gain
        return np.minimum(best * 106 // 100, _VALUE_CAP)

    def _model_prices(self, fleet: Fleet, free_space: Sequence[int]) -> dict[str, int]:
        """A model is dear where the tasks that accept no other are many and its cards are few."""
        if not self._pinned:
            return {}
        supply: Counter[str] = Counter()
        for (model, free), count in fleet.free_cards().items():
            supply[model] += count * free_space[free]
        pressure: Counter[str] = Counter()
        for models, demand in self._pinned.items():
            theirs = WHOLE_CARD + sum(supply[model] for model in models)
            for model in models:
                pressure[model] += MILLI * demand * supply.total() // (self._demand * theirs)
        return {model: 6 * min(each, 2000) ** 2 // 10_000 for model, each in pressure.items()}

    def _forget_a_little(self) -> None:
        self._demand = self._demand * _KEPT // _OF
        self._waited = self._waited * _KEPT // _OF
        self._cpu = self._cpu * _KEPT // _OF
        self._memory = self._memory * _KEPT // _OF
        self._shares = +Counter({size: n * _KEPT // _OF for size, n in self._shares.items()})
        largest = sorted(self._pinned.items(), key=lambda item: (-item[1], item[0]))[:_MODEL_SETS]
        self._pinned = +Counter({models: demand * _KEPT // _OF for models, demand in largest})


def _demand_of(need: CardNeed, present: Mapping[CardKind, int]) -> tuple[int, tuple[str, ...]]:
    """The thousandths of a card that it counts as, and the models that it is pinned to, if any."""
    usable = [kind for kind in present if need.filter.accepts(kind)]
    if not usable:
        return 0, ()
    # A share by memory counts as what it is on the commonest card that can take it.
    milli = need.charge(max(usable, key=lambda kind: (present[kind], kind)))
    models = {kind.model for kind in usable}
    pinned = len(models) <= _MODELS_IN_A_SET and any(k.model not in models for k in present)
    return milli, tuple(sorted(models)) if pinned else ()
