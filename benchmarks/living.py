"""Allocation and waits in a cluster where tasks leave, and whose mix changes halfway.

The load is held near capacity: a new task arrives whenever those running and waiting ask for less
than all of the cards. Every policy gets the same tasks in the same order, with the same durations.
"""

import argparse
import heapq
import random
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import openb
from rackfit_placer.core.placer import Placer
from rackfit_proto import Event, State

POLICIES = "least-fragmented", "most-allocated"
MIXES = ("default", "multigpu50"), ("gpushare100", "gpuspec33"), ("cpu250", "gpushare100")
MEAN_DURATION_S, HALF_S, WARM_UP_S = 3600, 6 * 3600, 3600
NODE_STRIDE = 4


class Cluster:
    def __init__(self, policy, depth, nodes):
        self.placer, self.now_s = Placer(), 0
        self.waiting, self.ends, self.waits = {}, [], []
        self.asked = self.allocated = 0
        for event in Event(settings={"policy": policy, "reserveDepth": depth}), *nodes:
            self.placer.apply(event)

    def submit(self, name, task, duration_s):
        event = Event(submit={"spec": {"task": task}})
        event.submit.spec.task.name, event.submit.spec.task.timeLimitSeconds = name, 2 * duration_s
        self.waiting[name] = self.now_s, duration_s, openb.demand(task)
        self.asked += openb.demand(task)
        if self._apply(event).reason == "NoNodeFits":
            self.asked -= self.waiting.pop(name)[2]
            self._apply(Event(cancel={"task": name}))

    def finish_next(self):
        self.now_s, name, demand = heapq.heappop(self.ends)
        self.asked, self.allocated = self.asked - demand, self.allocated - demand
        self._apply(Event(finish={"task": name}))

    def _apply(self, event):
        event.time.seconds = self.now_s
        decision = self.placer.apply(event)
        replies, answer = decision.replies, decision.answer
        for reply in replies:
            if reply.state == State.PLACED:
                since_s, duration_s, demand = self.waiting.pop(reply.task)
                self.waits.append((since_s, self.now_s - since_s, demand))
                self.allocated += demand
                heapq.heappush(self.ends, (self.now_s + duration_s, reply.task, demand))
        return answer


def run(folder, depth, job):
    mix, policy, seed = job
    nodes = openb.nodes_in(folder)[::NODE_STRIDE]
    capacity, cluster = openb.capacity(nodes), Cluster(policy, depth, nodes)
    card_seconds = count = 0
    for half, trace in enumerate(mix, 1):
        tasks, rng = openb.tasks_in(folder, trace), random.Random(2 * seed + half)
        while cluster.now_s < half * HALF_S:
            while cluster.asked < capacity:
                count += 1
                duration_s = 1 + int(rng.expovariate(1 / MEAN_DURATION_S))
                cluster.submit(str(count), rng.choice(tasks), duration_s)
            card_seconds += cluster.allocated * max(
                cluster.ends[0][0] - max(cluster.now_s, WARM_UP_S), 0
            )
            cluster.finish_next()
    # A task that is still waiting at the end counts with its wait so far.
    unplaced = [
        (since_s, cluster.now_s - since_s, demand)
        for since_s, _, demand in cluster.waiting.values()
    ]
    waits = [(s, demand) for since_s, s, demand in cluster.waits + unplaced if since_s >= WARM_UP_S]
    figures = (
        100 * card_seconds / capacity / (cluster.now_s - WARM_UP_S),
        statistics.mean(s for s, _ in waits),
        statistics.mean([s for s, demand in waits if demand == 8000] or [0]),
    )
    print(*mix, policy, seed, *(f"{each:.1f}" for each in figures), file=sys.stderr)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="a folder with the openb CSV files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--depth", type=int, default=16, help="the pool's reserveDepth")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    jobs = [(mix, policy, seed) for seed in arguments.seeds for mix in MIXES for policy in POLICIES]
    with ProcessPoolExecutor(arguments.workers) as workers:
        results = dict(
            zip(
                jobs,
                workers.map(partial(run, arguments.traces, arguments.depth), jobs),
                strict=True,
            )
        )
    for mix in MIXES:
        for policy in POLICIES:
            runs = (results[mix, policy, seed] for seed in arguments.seeds)
            allocated, wait_s, large_wait_s = map(statistics.mean, zip(*runs, strict=True))
            print(
                f"{' then '.join(mix):>26} {policy:>16}: {allocated:.2f}% allocated, "
                f"mean wait {wait_s:,.0f} s, of 8-card tasks {large_wait_s:,.0f} s"
            )


if __name__ == "__main__":
    main()
