"""A total that grows with time, exactly and with no need to be updated as time passes."""


class Meter:
    """Only `settled` has to be stored: the rest follows from the tasks that are running."""

    __slots__ = ("_anchor", "rate", "settled")

    def __init__(self) -> None:
        self.settled = 0
        self.rate = 0
        self._anchor = 0

    def at(self, now_ns: int) -> int:
        return self.settled + self.rate * now_ns - self._anchor

    def add_rate(self, rate: int, since_ns: int, now_ns: int) -> None:
        """From now on, for a task that began at `since_ns`. The opposite rate undoes it."""
        self.rate += rate
        self._anchor += rate * since_ns
        self.settled -= rate * (now_ns - since_ns)

    def set(self, value: int, now_ns: int) -> None:
        self.settled += value - self.at(now_ns)
