"""How much of the fleet's GPUs each policy can allocate, by the protocol of Weng et al.

A trace is shuffled, and thinned or extended until it asks for 130% of the cards. Tasks arrive one
by one and never leave; one that fits nowhere is dropped, but counts as arrived.
"""

import argparse
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import openb
from rackfit_placer.core.placer import Placer
from rackfit_proto import Event, State

POLICIES = "least-fragmented", "most-allocated"
MARKS = 100, 130


def arrivals(tasks, capacity, seed):
    rng = random.Random(seed)  # Only random() is the same in every release of Python.
    order, target = list(tasks), round(1.3 * capacity)
    for last in range(len(order) - 1, 0, -1):
        other = int(rng.random() * (last + 1))
        order[last], order[other] = order[other], order[last]
    asked = sum(map(openb.demand, order))
    if asked >= target:
        while asked > target:
            asked -= openb.demand(order.pop(int(rng.random() * len(order))))
        return order
    # The paper stops at the first copy whose ask of one card would pass the target.
    while asked + min(openb.demand(copy := tasks[int(rng.random() * len(tasks))]), 1000) <= target:
        order.append(copy)
        asked += openb.demand(copy)
    return order


def run(folder, job):
    """Percent allocated by whole percent arrived, and the CPU seconds for each decision."""
    trace, policy, seed = job
    nodes, placer = openb.nodes_in(folder), Placer()
    capacity = openb.capacity(nodes)
    for event in Event(settings={"policy": policy}), *nodes:
        placer.apply(event)
    events = []
    for number, task in enumerate(arrivals(openb.tasks_in(folder, trace), capacity, seed)):
        events.append(Event(submit={"spec": {"task": task}}))
        events[-1].submit.spec.task.name, events[-1].submit.spec.task.noWait = str(number), True
    started = time.process_time()
    answers = [placer.apply(event).answer for event in events]
    seconds = (time.process_time() - started) / len(events)
    samples, arrived, allocated = {}, 0, 0
    for event, answer in zip(events, answers, strict=True):
        demand = openb.demand(event.submit.spec.task)
        arrived, allocated = arrived + demand, allocated + demand * (answer.state == State.PLACED)
        samples.setdefault(round(100 * arrived / capacity), []).append(100 * allocated / capacity)
    return {percent: statistics.mean(each) for percent, each in samples.items()}, seconds


def plot(curves, fgd, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3), layout="constrained")
    panels = figure.subplots(1, len(openb.TRACES), sharey=True)
    for panel, trace in zip(panels, openb.TRACES, strict=True):
        for policy in POLICIES:
            arrived = range(75, 131)
            panel.plot(arrived, [curves[trace, policy][x] for x in arrived], label=policy)
        if trace in fgd:
            panel.plot(MARKS, fgd[trace], "kx", label="FGD, as published")
        panel.set(title=trace, xlabel="arrived, % of cards", ylim=(72, 100))
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="allocated, % of cards")
    panels[0].legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="a folder with the openb CSV files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--plot", type=Path, help="write the curves to this image")
    arguments = parser.parse_args()
    jobs = [(t, p, seed) for t in openb.TRACES for seed in arguments.seeds for p in POLICIES]
    with ProcessPoolExecutor() as workers:
        results = dict(zip(jobs, workers.map(partial(run, arguments.traces), jobs), strict=True))
    fgd, curves = openb.published_fgd(arguments.traces), {}
    for trace in openb.TRACES:
        cells = []
        for policy in POLICIES:
            runs = [results[trace, policy, seed][0] for seed in arguments.seeds]
            curve = curves[trace, policy] = {
                x: statistics.mean(r[x] for r in runs) for x in range(50, 131)
            }
            cells.append(f"{policy} {curve[100]:.2f} / {curve[130]:.2f}")
        print(f"{trace:>12}:", *cells, f"FGD {fgd.get(trace, 'not given')}", sep="   ")
    ours, theirs = (
        statistics.mean(s for (_, p, _), (_, s) in results.items() if p == policy)
        for policy in POLICIES
    )
    print(
        f"A decision takes {ours * 1e6:.0f} us; "
        f"{POLICIES[0]} runs at {theirs / ours:.0%} of {POLICIES[1]}'s rate."
    )
    if arguments.plot:
        plot(curves, fgd, arguments.plot)


if __name__ == "__main__":
    main()
