"""A total that grows with time, exactly and with no need to be updated as time passes."""

from typing import Final

FACTOR_UNIT: Final = 10**6  # A QoS's usage factor is kept in millionths.
# Stands for "no time limit": more than any limit allows, so that it needs no special case.
FOREVER_NS: Final = 2**160


class Meter:
    """Only `settled` has to be stored: the rest follows from the tasks that are running."""

    __slots__ = ("anchor", "rate", "settled")

    def __init__(self) -> None:
        self.settled = 0
        self.rate = 0
        self.anchor = 0

    def at(self, now_ns: int) -> int:
        return self.settled + self.rate * now_ns - self.anchor

    def add_rate(self, rate: int, since_ns: int, now_ns: int) -> None:
        """From now on, for a task that began at `since_ns`. The opposite rate undoes it."""
        self.rate += rate
        self.anchor += rate * since_ns
        if now_ns != since_ns:
            self.settled -= rate * (now_ns - since_ns)

    def absorb(self, other: "Meter", sign: int) -> None:
        self.settled += sign * other.settled
        self.rate += sign * other.rate
        self.anchor += sign * other.anchor

    def copy(self) -> "Meter":
        twin = Meter()
        twin.settled, twin.rate, twin.anchor = self.settled, self.rate, self.anchor
        return twin

    def set(self, value: int, now_ns: int) -> None:
        self.settled += value - self.at(now_ns)


def add_rates(
    meters: dict[str, Meter], amounts: dict[str, int], price: int, since_ns: int, now_ns: int
) -> None:
    """`add_rate` of each amount times the price, without the cost of a call for each."""
    anchor, settled = price * since_ns, price * (now_ns - since_ns)
    for resource, amount in amounts.items():
        if (meter := meters.get(resource)) is None:
            meter = meters[resource] = Meter()
        meter.rate += price * amount
        meter.anchor += anchor * amount
        if settled:
            meter.settled -= settled * amount
