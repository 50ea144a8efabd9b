"""The command `rackfit`, with a clock that jumps: ahead on SIGUSR1, and back on SIGUSR2."""

import signal
import time

JUMP_S = 40

if __name__ == "__main__":
    true_ns, jumps = time.time_ns, []
    time.time_ns = lambda: true_ns() + sum(jumps) * 10**9
    time.time = lambda: time.time_ns() / 10**9
    signal.signal(signal.SIGUSR1, lambda *_: jumps.append(JUMP_S))
    signal.signal(signal.SIGUSR2, lambda *_: jumps.append(-JUMP_S))

    from rackfit.cli import app

    app()
