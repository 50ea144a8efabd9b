"""A pool's time, from a host's clock that may jump."""


class PoolTime:
    """The pool's time never goes back. If it stood still until the clock had caught up, no time
    limit and no lease would run out meanwhile. So it goes on, at half speed.
    """

    def __init__(self) -> None:
        self._clock_ns = self._pool_ns = 0  # When the clock was last found to have gone back.

    def at(self, clock_ns: int, least_ns: int) -> int:
        """`least_ns` is the time of the pool's last event."""
        slowed_ns = self._pool_ns + (clock_ns - self._clock_ns) // 2
        if max(clock_ns, slowed_ns) < least_ns:
            self._clock_ns, self._pool_ns = clock_ns, least_ns
        return max(clock_ns, slowed_ns, least_ns)

    def on_clock(self, pool_ns: int) -> int:
        """What the clock will read when the pool's time has come to this."""
        return min(pool_ns, self._clock_ns + 2 * (pool_ns - self._pool_ns))
