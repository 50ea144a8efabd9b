"""One user submits in a loop: how long another's cancel waits, and what the placer then holds."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.speed.live import live_pool
from harness.events import request, task
from harness.processes import up
from rackfit_proto import Event, ServerReply, State

BURST = 100_000
EVENT = {"rackfit-type": "event"}


def burst(pool, number):
    """Each of ann's tasks is placed just before the burst, and reported on just after it."""
    wanted = (task(f"{number}-{n}", 10_000, user="script") for n in range(BURST))
    values = [request(each).SerializeToString() for each in wanted]
    for kind in "started", "cancel":
        pool.client.decide(task(f"{kind}-{number}", user="ann"))
    began = time.perf_counter()
    pool.send(values)
    reports = (Event(**{kind: {"task": f"{kind}-{number}"}}) for kind in ("started", "cancel"))
    pool.send((each.SerializeToString() for each in reports), EVENT)
    pool.client.flush()
    sent = time.perf_counter()
    records = [each for _ in range(10) for each in pool.client.replies.take(BURST // 10)]
    started, cancelled = pool.client.take_replies(2)
    waited_s = time.perf_counter() - sent
    assert (started.state, started.attempt, cancelled.state) == (State.RUNNING, 1, State.CANCELLED)
    refused = sum(ServerReply.FromString(each.value()).reason == "UserFull" for each in records)
    print(
        f"Burst {number}: {refused:,} refused, {BURST / (sent + waited_s - began):,.0f} a second. "
        f"The cancel waited {waited_s:.1f} s, and the start's lease of 2 s held. "
        f"The placer has {pool.process.memory_info().rss >> 20} MiB.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=6)
    parser.add_argument("--limit", type=int, default=BURST, help="the pool's --max-user-tasks")
    arguments = parser.parse_args()
    flags = f"--max-user-tasks={arguments.limit}", "--start-seconds=2"
    with (
        tempfile.TemporaryDirectory() as scratch,
        up(scratch, "--broker-only") as (_, bootstrap),
        live_pool(bootstrap, Path(scratch), *flags) as pool,
    ):
        for number in range(1, arguments.bursts + 1):
            burst(pool, number)


if __name__ == "__main__":
    main()
