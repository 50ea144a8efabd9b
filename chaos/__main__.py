"""Runs both services, their standbys, three agents and three brokers under faults, and checks."""

import argparse
import logging
import shutil
import signal
import tempfile
from pathlib import Path

from chaos.brokers import bootstrap_of, three_brokers
from chaos.run import Run


def out_of_time(*_):
    raise TimeoutError("the run passed its time limit")


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--rate", type=int, default=50, help="requests a second")
    parser.add_argument("--faults", type=int, default=250)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=int, default=20, help="it fails after so long")
    arguments = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGALRM, out_of_time)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.alarm(60 * arguments.minutes)
    folder = Path(tempfile.mkdtemp(prefix="rackfit-chaos-"))
    print(f"The logs are in {folder}, and stay there if the run fails.", flush=True)
    with (
        three_brokers(folder) as (brokers, relay),
        Run(folder, bootstrap_of(brokers), brokers, relay) as run,
    ):
        run.disturb(arguments.seed, arguments.faults, arguments.rate)
        checker = run.check()
        commits, left = run.commits_and_those_left()
        assert left < commits, "the cleaner never ran"
    print(
        f"Passed: {len(checker.requests):,} requests and {len(checker.changes):,} changes were "
        "each answered once. No card, node or limit was passed, no two processes held a card, and "
        "no member ran twice. The replies, the history and the ledger agree. "
        f"The cleaner removed {commits - left:,} of {commits:,} checkpoints."
    )
    for name, counts in ("Faults", run.faults), ("Seen", checker.seen):
        print(f"{name}:", ", ".join(f"{what} {n:,}" for what, n in sorted(counts.items())))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
