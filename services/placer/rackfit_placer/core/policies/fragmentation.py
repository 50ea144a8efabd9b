"""`least-fragmented`: place a task where it takes the least value from what stays free."""

from typing import Final

import numpy as np

from rackfit_placer.build import COMPILED
from rackfit_placer.core.fleet.columns import (
    CARD_MILLI,
    CPU,
    LARGEST_CARD,
    MEMORY,
    Rows,
    Table,
    left_after,
)
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.node import Node
from rackfit_placer.core.fleet.room import Room
from rackfit_placer.core.model.cards import CardKind, CardNeed, CardOrder, of_one_model
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.policies.allocation import Allocation, fullness
from rackfit_placer.core.policies.learning import LARGEST_AMOUNT, WHOLE_CARD, Learned, Prices
from rackfit_proto.units import MIB, MILLI, ceil_div

_FULLEST: Final = Allocation(most=True)
_NO_ROOM: Final = 2 * WHOLE_CARD
_MIXED: Final = -1
_MOST_COMPARED_SINGLY: Final = 4000 if COMPILED else 48


class LeastFragmented(Policy):
    """Serves one fleet, and keeps columns for it that follow the bookings and the prices."""

    def __init__(self, learned: Learned) -> None:
        self._learned = learned
        self._prices: Prices | None = None
        self._card_free: Table = np.zeros((0, 0), np.intp)  # [card, node]
        self._model: Table = np.zeros(0, np.intp)  # A number in `_models`, or _MIXED.
        self._models: dict[str, int] = {}
        self._described: dict[int, object] = {}

    def card_order(self, need: CardNeed) -> CardOrder:
        prices = self._learned.prices

        def loss_then_space(kind: CardKind, free: int) -> tuple[int, int]:
            charge = need.charge(kind)
            after = prices.free_space[max(free - charge, 0)]
            return prices.free_space[free] - after + prices.models.get(kind.model, 0) * charge, free

        return loss_then_space

    def scores(self, fleet: Fleet, rows: Rows, shape: Shape) -> Table:
        table = fleet.table
        self._catch_up(fleet)
        # The arrays are short, so each numpy call costs more than its arithmetic. They are ours,
        # and are changed in place.
        card_value, cost = self._card_value[rows], self._value_before[rows]
        if need := shape.cards:
            loss, price = self._card_costs(fleet, rows, need)
            card_value -= loss
            cost += price
        cpu, memory = left_after(table, rows, shape, CPU), left_after(table, rows, shape, MEMORY)
        gain: Table = self._values(card_value, cpu, memory) - cost
        if not shape.cards:
            # Nodes with no free card all cost nothing, and of those the fullest is best.
            gain = _FULLEST.scores(fleet, rows, shape) + 101 * gain
        return gain

    def compares_singly(self, fleet: Fleet, shape: Shape, count: int) -> bool:
        if count > _MOST_COMPARED_SINGLY or shape.filter.offline:
            return False
        # The table has empty places for cards, on which a share of one thousandth seems to fit.
        memory = shape.cards.memory if shape.cards else 0
        return not memory or all(MILLI * memory > kind.memory for kind in fleet.card_kinds)

    def best_of(self, rooms: list[Room], shape: Shape) -> Room | None:
        prices, need, cpu, memory = self._learned.prices, shape.cards, shape.cpu, shape.memory
        best: Room | None = None
        best_gain = 0
        for room in rooms:
            if room.priced is not prices:
                self._price(room)
            loss, price = self._card_cost(room, need) if need else (0, 0)
            value, cost = room.value - loss, room.worth + price
            gain = prices.fed(value, room.cpu - cpu, room.memory - memory) - cost
            if not need:
                gain *= 101
                if best and gain + 100 < best_gain:
                    continue
                gain += fullness(room, cpu, memory)
            if (
                not best
                or gain > best_gain
                or (gain == best_gain and room.node.name < best.node.name)
            ):
                best, best_gain = room, gain
        return best

    def _price(self, room: Room) -> None:
        prices, value = self._learned.prices, 0
        for free in room.free_milli:
            value += prices.free_space[free]
        room.value, room.priced = value, prices
        room.worth = prices.fed(value, room.cpu, room.memory) + room.card_milli * prices.tightness

    def _card_cost(self, room: Room, need: CardNeed) -> tuple[int, int]:
        """`_card_costs` for one node."""
        prices, model = self._learned.prices, room.model
        if model is None:
            return self._mixed_card_costs(room.node, need)
        price, charge = prices.models.get(model, 0) if prices.models else 0, need.milli
        if charge == MILLI:
            return need.cards * WHOLE_CARD, price * need.cards * MILLI
        least = charge
        if need.memory:
            charge = -(-MILLI * need.memory // room.node.cards.largest)
            least = charge - 1
        loss, values = _NO_ROOM, prices.free_space
        for free in room.free_milli:
            if free >= least:
                loss = min(loss, values[free] - values[max(free - charge, 0)])
        return loss, price * charge

    def _values(self, card_value: Table, cpu: Table, memory: Table) -> Table:
        """What a node's cards are worth, less what its CPU and memory could not feed."""
        prices = self._learned.prices
        fed = np.minimum(
            np.minimum(cpu, LARGEST_AMOUNT) * WHOLE_CARD // prices.cpu_per_card,
            memory // MIB * WHOLE_CARD // prices.memory_per_card,
        )
        short = card_value - np.minimum(fed, card_value)
        values: Table = card_value - short * short // (card_value + card_value + 1)
        return values

    def _card_costs(self, fleet: Fleet, rows: Rows, need: CardNeed) -> tuple[Table, Table]:
        """The value that each node's best cards would lose, and the price of their model."""
        charge: int | Table = need.cards * need.milli
        if need.milli == MILLI:
            loss: Table = np.empty(len(rows), np.int64)
            loss.fill(need.cards * WHOLE_CARD)
        elif need.memory:
            sizes = fleet.table[LARGEST_CARD][rows]
            charge = (-(-MILLI * need.memory // sizes)).astype(np.intp)
            free = self._card_free.take(rows, axis=1)
            losses = self._free_space[free] - self._free_space[np.maximum(free - charge, 0)]
            # Both were rounded against it, so a card that seems one short may have room.
            loss = np.where(free + 1 >= charge, losses, _NO_ROOM).min(axis=0)
        else:
            losses = self._losses(need.milli).take(self._card_free.take(rows, axis=1))
            loss = np.minimum.reduce(losses)
        models = self._model[rows]
        price = self._model_prices[models] * charge
        if self._any_mixed:
            for at in (models == _MIXED).nonzero()[0].tolist():
                loss[at], price[at] = self._mixed_card_costs(fleet.nodes[rows.item(at)], need)
        return loss, price

    def _mixed_card_costs(self, node: Node, need: CardNeed) -> tuple[int, int]:
        picked = of_one_model(node.cards.candidates(need, None, self.card_order(need)), need.cards)
        if picked is None:
            return 0, 0  # Its score does not matter: the node will refuse the task.
        (indexes, kind), prices = picked, self._learned.prices
        charge, free = need.charge(kind), node.cards.free_milli[indexes[0]]
        loss = (
            prices.free_space[free] - prices.free_space[max(free - ceil_div(charge, need.cards), 0)]
        )
        return need.cards * loss, prices.models.get(kind.model, 0) * charge

    def _losses(self, milli: int) -> Table:
        """By a card's free space, what a share of this size takes of its value."""
        if milli not in self._losses_by_share:
            losses = self._losses_by_share[milli] = np.full(MILLI + 1, _NO_ROOM)
            losses[milli:] = self._free_space[milli:] - self._free_space[:-milli]
        return self._losses_by_share[milli]

    def _catch_up(self, fleet: Fleet) -> None:
        if len(fleet.nodes) > self._card_free.shape[1]:
            self._card_free = np.zeros((1, len(fleet.nodes) * 9 // 8), np.intp)
            self._model = np.zeros(self._card_free.shape[1], np.intp)
            self._described.clear()
            self._prices = None
            fleet.changed_rows.update(range(len(fleet.nodes)))
        for row in fleet.changed_rows:
            self._update_row(fleet.room_of(fleet.nodes[row]))
        fleet.changed_rows.clear()
        if self._prices is not self._learned.prices:
            self._reprice(fleet)

    def _update_row(self, room: Room) -> None:
        node = room.node
        row, free = node.row, node.cards.free_milli
        if self._described.get(row) is not node.description:
            self._describe_row(node)
        self._card_free[: len(free), row] = free
        if self._prices is self._learned.prices:
            if room.priced is not self._prices:
                self._price(room)
            self._card_value[row], self._value_before[row] = room.value, room.worth

    def _describe_row(self, node: Node) -> None:
        self._described[node.row] = node.description
        if (more := len(node.cards.kinds) - len(self._card_free)) > 0:
            self._card_free = np.pad(self._card_free, ((0, more), (0, 0)))
        self._card_free[:, node.row] = 0
        kinds = set(filter(None, node.cards.kinds)) or {CardKind()}
        if len(kinds) > 1:
            self._model[node.row] = _MIXED
            self._any_mixed = True
            return
        model = kinds.pop().model
        if model not in self._models:
            self._models[model] = len(self._models)
            self._prices = None
        self._model[node.row] = self._models[model]

    def _reprice(self, fleet: Fleet) -> None:
        prices = self._prices = self._learned.prices
        self._free_space = np.array(prices.free_space)
        self._losses_by_share: dict[int, Table] = {}
        self._model_prices = np.array([*(prices.models.get(name, 0) for name in self._models), 0])
        self._any_mixed = bool((self._model == _MIXED).any())
        self._card_value: Table = self._free_space[self._card_free].sum(axis=0)
        self._value_before = np.zeros_like(self._card_value)
        table, count = fleet.table, len(fleet.nodes)
        # Adding the free space favours fuller nodes, and so keeps empty ones for large tasks.
        values = self._values(self._card_value[:count], table[CPU], table[MEMORY])
        self._value_before[:count] = values + table[CARD_MILLI] * prices.tightness
