"""Runs both services, each with a standby, on three brokers under faults, and checks the topics."""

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
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=int, default=40, help="it fails after so long")
    arguments = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGALRM, out_of_time)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.alarm(60 * arguments.minutes)
    folder = Path(tempfile.mkdtemp(prefix="rackfit-chaos-"))
    print(f"The logs are in {folder}, and stay there if the run fails.", flush=True)
    with three_brokers(folder) as brokers, Run(folder, bootstrap_of(brokers), brokers) as run:
        run.disturb(arguments.seed, arguments.requests, arguments.faults)
        checker = run.check()
        commits, left = run.commits_and_those_left()
        assert left < commits, "the cleaner never ran"
    print(
        f"Passed: {len(checker.requests):,} requests and {len(checker.changes):,} QoS changes were "
        f"each answered once. {checker.placements:,} placements passed no card, node or limit, "
        f"and limits held a task {checker.at_a_limit:,} times. The ledger adds up. "
        f"The cleaner removed {commits - left:,} of {commits:,} checkpoints."
    )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
