"""How long decisions stop when the active placer ends, with default settings and a hot standby."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import workloads
from harness.client import Client
from harness.events import task
from harness.processes import up, wait_for_line
from rackfit.local.stack import start_service


def takeovers_on_a_busy_host(client, placers, seconds):
    """Beside four programs for each core that never rest, under as many requests as it can take."""

    def taken():
        return sum(each.output().count('"phase": "taking-over"') for each in placers)

    before, ends, sent = taken(), time.monotonic() + seconds, 0
    spin = sys.executable, "-c", f"import time\nwhile time.monotonic() < {ends}: pass"
    hogs = [subprocess.Popen(spin) for _ in range(4 * os.cpu_count())]
    while time.monotonic() < ends:
        for number in range(sent, sent := sent + 1000):
            client.submit(task(f"busy-{number}", cpus=10_000))
        client.replies.take(1000)
    for hog in hogs:
        hog.wait()
    print(f"{taken() - before} takeovers in {seconds} s and {sent:,} requests on a busy host")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--busy-seconds", type=int, default=120)
    arguments = parser.parse_args()
    nodes, tasks = workloads.generated(5000, 50_000)
    with tempfile.TemporaryDirectory() as scratch, up(scratch, "--broker-only") as (_, bootstrap):
        active = start_service("placer", bootstrap, Path(scratch, "a.log"))
        wait_for_line(active, event="ready")
        standby = start_service("placer", bootstrap, Path(scratch, "b.log"))
        try:
            with Client(bootstrap) as client:
                client.put_nodes(nodes)
                for each in tasks:
                    client.submit(each)
                client.replies.take(len(tasks))
                for how in (signal.SIGKILL, signal.SIGTERM) * arguments.rounds:
                    wait_for_line(standby, phase="standby")
                    time.sleep(5)
                    started = time.perf_counter()
                    active.process.send_signal(how)
                    # So that only the standby can answer what is sent next.
                    wait_for_line(standby, phase="taking-over")
                    client.decide(task(f"probe-{started}"))
                    took_s = time.perf_counter() - started
                    hot = wait_for_line(standby, event="taking over")["hot"]
                    print(f"{how.name}: {took_s:.2f} s, {'hot' if hot else 'with a restore'}")
                    active.process.wait()
                    active.start()
                    active, standby = standby, active
                wait_for_line(standby, phase="standby")
                takeovers_on_a_busy_host(client, (active, standby), arguments.busy_seconds)
        finally:
            active.kill()
            standby.kill()


if __name__ == "__main__":
    main()
