"""Measures rackfit against its targets, and writes one table and its plots."""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import workload
from benchmarks.speed import bad_days, kube, live, released, scaling
from benchmarks.speed.results import Results
from harness.client import Client
from harness.processes import serving, up
from rackfit_placer.build import COMPILED

LIVE_PARTS = "throughput", "lives", "latency", "inline", "finishes", "bad-days"
PARTS = "kube", *LIVE_PARTS, "fleet", "backlog", "readers", "restore", "whatif"


def alone(measure, *arguments):
    """In a new process, so that no measure has another's memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def through_kafka(results, parts, peer, bootstrap, folder):
    if "throughput" in parts:
        rounds = [live.throughput(bootstrap, folder) for _ in range(3)]
        rate, cpu_s, size = map(statistics.median, zip(*rounds, strict=True))
        results.ratio("Placements a second; kube-scheduler's", rate, peer[0], at_least=25)
        their_cpu = peer[1] and peer[1] * 1e6
        results.ratio("CPU for each, µs; kube-scheduler's", cpu_s * 1e6, their_cpu, at_most=0.05)
        results.amount("A placer with 5,000 full nodes, MiB", size / 2**20, at_most=250)
    if "lives" in parts:
        what = "Tasks a second that come, wait, start and finish; kube-scheduler's placements"
        results.ratio(what, live.lives(bootstrap, folder), peer[0], at_least=8)
        shallow = live.lives(bootstrap, folder, "--reserve-depth=1")
        results.ratio("The same with `--reserve-depth 1`", shallow, peer[0], at_least=8)
    if "latency" in parts:
        results.latencies = live.latencies(bootstrap, folder)
        tails = (1000 * each[len(each) * 99 // 100] for each in results.latencies)
        results.ratio("99th percentile at 1,000 a second, ms; a bare echo's", *tails, at_most=2)
    if "inline" in parts:
        for size, rates in live.inline_rates(bootstrap, folder).items():
            what = f"`SendServer` a second, {size:,} nodes; a handler that only reads"
            results.ratio(what, *rates, at_least=0.5)
    if "finishes" in parts:
        days = {name: day(bootstrap, folder) for name, day in bad_days.FINISHES.items()}
        for name, figures in days.items():
            results.bad_day(name, *figures)
        for name, what in (bad_days.AT_QUOTAS, "quotas"), (bad_days.AT_NODE_LIMITS, "node limits"):
            what = f"Finishes a second with 100,000 waiting at {what}; on a full fleet"
            results.ratio(what, days[name][0], days[bad_days.FULL][0], at_least=0.5)
    if "bad-days" in parts:
        for name, day in bad_days.DAYS.items():
            results.bad_day(name, *day(bootstrap, folder))


def in_process(results, parts, folder, tasks):
    if "fleet" in parts:
        costs = (1e6 * alone(scaling.decision_s, nodes) for nodes in (50_000, 5000))
        results.ratio("A decision at 50,000 nodes, µs; at 5,000", *costs, at_most=2)
    if "backlog" in parts:
        large, small = (alone(scaling.backlog, queued) for queued in (1_000_000, 100_000))
        for index, name in enumerate(["submit", "finish"]):
            what = f"A {name} with 1,000,000 waiting, µs; with 100,000"
            results.ratio(what, 1e6 * large[index], 1e6 * small[index], at_most=1.5)
        for queued, (_, _, size, _) in ("100,000", small), ("1,000,000", large):
            results.amount(f"Each of {queued} waiting tasks, bytes", size, at_most=1536)
        results.amount("The longest collection with 1,000,000 waiting, s", large[3], at_most=0.5)
    if "readers" in parts:
        large, small = (alone(scaling.readers_s, nodes, folder) for nodes in (10_000, 1000))
        for name, *seconds in zip(["Restore", "Import", "Replay"], large, small, strict=True):
            what = f"{name} of 10,000 nodes, ms; of 1,000"
            results.ratio(what, *(1000 * each for each in seconds), at_most=12)
        heavy = len(scaling.loaded_by_help())
        results.amount("Of numpy, grpc and aiokafka, loaded by `--help`", heavy, at_most=0)
    if "restore" in parts:
        what = "Restore of 10,000 nodes, s; in the first release"
        results.ratio(what, *released.restores_s(folder), at_most=0.2)
    if "whatif" in parts:
        what = f"A what-if on {tasks:,} tasks, s; in the first release"
        results.ratio(what, *released.whatifs_s(folder, tasks), at_most=0.2)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--kube", type=Path, help="a folder with etcd and Kubernetes' servers")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--whatif-tasks", type=int, default=100_000)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    arguments, results = parser.parse_args(), Results()
    parts, peer = set(arguments.only), (None, None)
    print("The placer is", "compiled." if COMPILED else "plain Python.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.kube and "kube" in parts:
            work = workload.fleet(live.NODES), list(workload.tasks(5000))
            peer = kube.measure(arguments.kube, folder, *work)
        if parts & set(LIVE_PARTS):
            with up(folder, "--broker-only") as (_, bootstrap), serving("qos", bootstrap, folder):
                with Client(bootstrap) as client:
                    client.change_qos(*workload.catalogue())
                through_kafka(results, parts, peer, bootstrap, folder)
        in_process(results, parts, folder, arguments.whatif_tasks)
    results.write(arguments.out)


if __name__ == "__main__":
    main()
