"""Measures through a real broker, with both services as processes and every placement audited."""

import random
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, count, islice

import grpc
import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from benchmarks import workload
from harness.auditor import Auditor
from harness.client import Client
from harness.events import GIB, node, request, task
from harness.processes import wait_for_line
from rackfit.local.broker import HOST, free_port
from rackfit.local.child import Child
from rackfit.local.stack import start_service
from rackfit_proto import Event, ServerReply, State

NODES = 5000
TASKS = NODES * workload.TASKS_A_NODE
_pool_numbers = count()


class LivePool:
    """A placer with default settings, and its fleet."""

    def __init__(self, client, placer, address):
        self.client, self.placer, self.address = client, placer, address
        self.process, self.nodes = psutil.Process(placer.process.pid), workload.fleet(NODES)
        self._replies = []
        client.put_nodes(self.nodes)
        client.decide(task(""))  # Once this is rejected, the nodes are loaded.

    def cpu_s(self):
        return sum(self.process.cpu_times()[:2])

    def send(self, values, headers=None):
        for number, value in enumerate(values):
            self.client.producer.produce(f"{self.client.prefix}.requests", value, headers=headers)
            if number % 50_000 == 49_999:
                self.client.flush()
        self.client.producer.poll(0)  # Or the reports of delivery would fill its queue.

    def take(self, number):
        records = []
        while left := number - len(records):  # In parts, since each has its own timeout.
            records += self.client.replies.take(min(left, 10_000))
        self._replies += records
        return records

    def take_any(self):
        records = self.take(1) + (more := self.client.replies.poll(0))
        self._replies += more
        return records

    def rate_of(self, tasks):
        values = [request(each).SerializeToString() for each in tasks]
        started = time.perf_counter()
        self.send(values)
        self.take(len(values))
        return len(values) / (time.perf_counter() - started)

    def audit(self):
        """Gives the latest reply of each task."""
        auditor, replies = Auditor(), [ServerReply.FromString(r.value()) for r in self._replies]
        auditor.nodes = {each.name: each for each in self.nodes}
        for reply in replies:
            auditor.see_reply(reply)
        assert self.placer.output().count('"event": "ready"') == 1, "it lost the election"
        return {reply.task: reply for reply in replies}

    @contextmanager
    def pauses(self):
        """Gives a list of how long its event loop took to answer, asked ten times a second."""
        seconds, done = [], threading.Event()

        def ask():
            with grpc.insecure_channel(self.address) as channel:
                while not done.wait(0.1):
                    started = time.perf_counter()
                    HealthStub(channel).Check(HealthCheckRequest())
                    seconds.append(time.perf_counter() - started)

        with ThreadPoolExecutor(1) as thread:
            asking = thread.submit(ask)
            try:
                yield seconds
            finally:
                done.set()
                asking.result()


@contextmanager
def live_pool(bootstrap, folder, *flags):
    name, address = f"bench-{next(_pool_numbers)}", f"{HOST}:{free_port()}"
    flags = f"--pool={name}", f"--grpc={address}", *flags
    placer = start_service("placer", bootstrap, folder / f"{name}.log", flags)
    try:
        wait_for_line(placer, event="ready")
        with Client(bootstrap, name) as client:
            yield LivePool(client, placer, address)
    finally:
        placer.kill()


@contextmanager
def floor(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks.speed.floors", *arguments]
    child = Child("floor", command, folder / "floor.log")
    try:
        wait_for_line(child, event="ready")
        yield
    finally:
        child.kill()


def throughput(bootstrap, folder):
    """Placements a second, the placer's CPU seconds for each, and its bytes when full."""
    with live_pool(bootstrap, folder) as pool:
        tasks, cpu_s = list(workload.tasks(TASKS)), pool.cpu_s()
        rate = pool.rate_of(tasks)
        cpu_s = (pool.cpu_s() - cpu_s) / TASKS
        assert {reply.state for reply in pool.audit().values()} == {State.PLACED}
        pool.rate_of(workload.tasks(TASKS // 2, "more"))
        assert State.QUEUED in {reply.state for reply in pool.audit().values()}
        return rate, cpu_s, pool.process.memory_info().rss


def lives(bootstrap, folder, *flags, rounds=12, at_once=500):
    """Tasks a second that are submitted, wait, start and finish, on a fleet that stays full."""
    with live_pool(bootstrap, folder, *flags) as pool:
        rng, running, placed = random.Random(1), [], []

        def exchange(events):
            """Sends a round's events, and takes replies until a last question is answered."""
            events = [*events, Event(status={"task": ""})]
            pool.send((each.SerializeToString() for each in events), {"rackfit-type": "event"})
            while True:
                for record in pool.take_any():
                    reply = ServerReply.FromString(record.value())
                    if not reply.task:
                        return
                    if reply.state in (State.PLACED, State.RUNNING):
                        (placed if reply.state == State.PLACED else running).append(reply.task)

        def starts():
            names, placed[:] = placed[:], []
            return [Event(started={"task": name}) for name in names]

        submits = (Event(submit=request(each)) for each in workload.tasks(20 * NODES))
        exchange(islice(submits, 9 * NODES))
        exchange(starts())
        rng.shuffle(running)
        arriving, started = list(islice(submits, rounds * at_once)), time.perf_counter()
        for number in range(0, len(arriving), at_once):
            ends = [Event(finish={"task": running.pop(0)}) for _ in range(at_once)]
            turns = zip(arriving[number : number + at_once], ends, strict=True)
            exchange([*starts(), *chain.from_iterable(turns)])
        rate = len(arriving) / (time.perf_counter() - started)
        assert State.QUEUED in {reply.state for reply in pool.audit().values()}
        return rate


def latencies(bootstrap, folder):
    """Seconds from request to reply at 1,000 a second: the placer's, and the echo's."""
    values = [request(each).SerializeToString() for each in workload.tasks(17_000)]
    with live_pool(bootstrap, folder) as pool:
        ours = _paced(pool.client, values)
    name = f"echo-{next(_pool_numbers)}"
    with floor(folder, "echo", bootstrap, name), Client(bootstrap, name) as client:
        return ours, _paced(client, values)


def _paced(client, values):
    """Each is timed from when it was due, so a slow sender hides nothing."""
    started, sent, seconds = time.perf_counter(), 0, []
    while len(seconds) < len(values):
        while sent < len(values) and started + sent / 1000 <= time.perf_counter():
            client.producer.produce(f"{client.prefix}.requests", values[sent])
            sent += 1
        for _ in client.replies.poll(0.001):
            seconds.append(time.perf_counter() - started - len(seconds) / 1000)
    return sorted(seconds[2000:])


def inline_rates(bootstrap, folder):
    """By the number of inline nodes: calls a second of the placer, and of a handler that reads."""
    other = f"{HOST}:{free_port()}"
    with live_pool(bootstrap, folder) as pool, floor(folder, "read", other):
        rates = {}
        for size in 10, 100, 1000:
            value = _inline_request(size)
            rounds = [[_call_rate(at, value) for at in (pool.address, other)] for _ in range(3)]
            rates[size] = tuple(map(statistics.median, zip(*rounds, strict=True)))
        return rates


def _inline_request(size):
    rng, nodes = random.Random(size), []
    for number in range(size):
        cpus = rng.choice([16, 32, 64])
        used = {"milliCPU": rng.randrange(750 * cpus), "memory": rng.randrange(3 * cpus * GIB)}
        nodes.append(node(f"node-{number}", cpus, 4 * cpus, requestedResource=used, label="rack"))
    return request(task("inline", 2, 4), nodes).SerializeToString()


def _call_rate(address, value):
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary("/scheduler.ServerProto/SendServer")
        assert ServerReply.FromString(call(value)).name
        started, calls = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < 1:
            call(value)
            calls += 1
    return calls / seconds
