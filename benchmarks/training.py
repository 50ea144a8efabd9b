"""What a researcher waits for: one short run, many short tasks, and a search of the history."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness.client import Client
from harness.events import task
from harness.processes import RACKFIT, up
from rackfit.local.child import Child
from rackfit.local.stack import wait_until_ready
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import end_offset, open_reader
from rackfit_bus.records import format_headers
from rackfit_proto import Attempt, ServerReply, State
from rackfit_proto.history import HISTORY_FORMAT, history_key
from rackfit_proto.states import ENDED
from rackfit_proto.units import to_ns

SLOTS = 64
OF_ONE_USER = 1000


def start(stack, folder, name, *command):
    child = Child(name, command, folder / f"{name}.log")
    stack.callback(child.stop)
    asyncio.run(wait_until_ready(child))
    return child


def start_agent(stack, bootstrap, folder):
    flags = f"--bootstrap={bootstrap}", f"--dir={folder / 'agent'}", f"--cpus={SLOTS}"
    start(stack, folder, "agent", *RACKFIT, "agent", "--run-commands", *flags)


def timed(*command):
    """Gives its seconds, its lines of output and its peak memory in MiB."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        lines = sum(1 for _ in process.stdout)
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, lines, used.ru_maxrss / 1024


def one_run(stack, bootstrap, folder, rounds=30):
    """Start-up is `run --help`, which loads no Kafka client. A commit is a bare echo's."""
    start_agent(stack, bootstrap, folder)
    floor = sys.executable, "-m", "benchmarks.speed.floors"
    start(stack, folder, "echo", *floor, "echo", bootstrap, "echo")
    echo = stack.enter_context(Client(bootstrap, "echo"))
    pool = stack.enter_context(Client(bootstrap))
    rows = []
    for number in range(-10, rounds):  # The first ten warm the broker up.
        began = time.perf_counter()
        echo.submit(task("echo"))
        echo.replies.take(1)
        commit = time.perf_counter() - began
        row = {"a commit": commit, "start-up": timed(*RACKFIT, "run", "--help")[0]}
        moments = [time.time()]
        timed(*RACKFIT, "run", f"--bootstrap={bootstrap}", f"run{number}", "--", "true")
        exited, first = time.time(), {}
        while State.FINISHED not in first:
            reply = ServerReply.FromString(pool.replies.take(1)[0].value())
            if reply.task == f"run{number}":
                first.setdefault(reply.state, to_ns(reply.time) / 1e9)
        moments += first[State.PLACED], first[State.RUNNING], first[State.FINISHED], exited
        steps = "until PLACED", "until RUNNING", "until FINISHED", "until its exit"
        row |= {step: moments[at + 1] - moments[at] for at, step in enumerate(steps)}
        rows.append(row | {"the whole run": exited - moments[0]})
    medians = {name: statistics.median(row[name] for row in rows[-rounds:]) for name in rows[0]}
    for name, seconds in medians.items():
        print(f"{name:>15}: {seconds * 1000:5.0f} ms")
    allowed = 2 * medians["start-up"] + 4 * medians["a commit"]
    print(f"That is {medians['the whole run'] / allowed:.2f} of two start-ups and four commits.")


def many_tasks(stack, bootstrap, folder, count=1000):
    start_agent(stack, bootstrap, folder)
    pool = stack.enter_context(Client(bootstrap))
    for turn in range(1, 4):  # In the first, the broker's compiler takes a fifth of the machine.
        began, ended = time.perf_counter(), []
        for number in range(count):
            pool.submit(task(f"nap-{turn}-{number}", cpus=1, command=["sleep", "1"]))
        while len(ended) < count:
            replies = (ServerReply.FromString(record.value()) for record in pool.replies.poll(0.05))
            ended += [reply.state for reply in replies if reply.state in ENDED]
        seconds = time.perf_counter() - began
        assert set(ended) == {State.FINISHED}
        print(f"Round {turn}: {seconds:.1f} s, with the slots {count / SLOTS / seconds:.0%} busy.")


async def read_only(bootstrap):
    cluster = Cluster(bootstrap)
    topic = cluster.qos.history.name
    began, end = time.perf_counter(), await end_offset(cluster, topic, committed=True)
    async with open_reader(cluster, topic, rewind=True) as reader:
        async for _ in reader.read_until(end):
            pass
    return time.perf_counter() - began


def history(stack, bootstrap, _folder):
    """The one user has the same attempts each time, among more and more of others'."""
    producer, written = stack.enter_context(Client(bootstrap)).producer, 0
    search = *RACKFIT, "history", f"--bootstrap={bootstrap}", "--user=sought", "--json"
    for size in 100_000, 1_000_000:
        for number in range(written, size):
            is_sought = number < 100 * OF_ONE_USER and number % 100 == 0
            attempt = Attempt(
                pool="default",
                task=f"train-{number}",
                user="sought" if is_sought else f"user-{number % 999}",
                account=f"team-{number % 50}",
                qos="normal",
                state=State.FINISHED,
                queued={"seconds": number},
                placed={"seconds": number + 5},
                ended={"seconds": number + 65},
                placements=[{"node": f"node-{number % 5000}", "gpus": [0, 1]}],
                exit={"code": 0},
                peakMemory=1 << 30,
                cpuMilliseconds=60_000,
            )
            value, headers = attempt.SerializeToString(), list(format_headers(HISTORY_FORMAT))
            producer.produce("rackfit.history", value, history_key(attempt), headers=headers)
            if number % 10_000 == 9_999:
                producer.flush()
        written, reading = size, asyncio.run(read_only(bootstrap))
        seconds, lines, peak = timed(*search)
        assert lines == OF_ONE_USER
        print(f"{size:>9,} records: {seconds:.1f} s and {peak:.0f} MiB;", end=" ")
        print(f"only reading them takes {reading:.1f} s, so the ratio is {seconds / reading:.2f}.")


def main():
    parts = {"run": one_run, "tasks": many_tasks, "history": history}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _, bootstrap, _ = stack.enter_context(up(folder))
        part(stack, bootstrap, folder)


if __name__ == "__main__":
    main()
