"""How cost grows with size, in the placer's own process: from records in to records out."""

import gc
import json
import random
import statistics
import subprocess
import sys
import time
from itertools import islice

import psutil

from benchmarks import workload
from harness.events import START_S, request
from rackfit.formats.eventlog import json_line, read_log
from rackfit.importers import import_files
from rackfit.replay.engine import Engine
from rackfit_bus.collector import collect_everything, pace_the_collector
from rackfit_bus.deciding.decider import Decider
from rackfit_bus.records import EVENT_HEADERS, Record
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.view import View
from rackfit_placer.service import placer_service
from rackfit_proto import Event, Settings
from rackfit_proto.state_pb2 import Checkpoint
from rackfit_qos.core.catalogue import Catalogue

TOPICS = PoolTopics("default", "rackfit")
SERVICE = placer_service(TOPICS, Settings())


class LocalPool:
    def __init__(self, nodes, *, keep_state=False):
        pace_the_collector()
        self._now_ns, self.state = START_S * 10**9, {} if keep_state else None
        self._decider = Decider(SERVICE, SERVICE.restore({}), Checkpoint(), self._clock, {})
        self.view = View(self._decider.machine.placer)
        catalogue = Catalogue()
        updates = [
            each for event in workload.catalogue() for each in catalogue.apply(event).updates
        ]
        self.decide(TOPICS.qos.catalogue, updates)
        self.decide(TOPICS.nodes, ((each.name, each) for each in workload.fleet(nodes)))

    def configure(self, **settings):
        self._decider.machine.placer.apply(Event(settings=settings))

    def submit(self, tasks):
        return self.decide(TOPICS.requests, (("", request(each)) for each in tasks))

    def finish(self, count, seed):
        placed = self.view.tasks_on_nodes()[::-1]
        names = random.Random(seed).sample(placed, count)
        events = (("", Event(finish={"task": name})) for name in names)
        return self.decide(TOPICS.requests, events, EVENT_HEADERS)

    def _clock(self):
        self._now_ns += 100_000
        return self._now_ns

    def decide(self, topic, messages, headers=()):
        """Gives the CPU seconds for each."""
        records = (
            Record(key.encode(), each.SerializeToString(), headers, topic.name, 0, 0)
            for key, each in messages
        )
        cpu_s = count = 0
        while batch := list(islice(records, 1000)):
            count, started = count + len(batch), time.process_time()
            while batch:
                outbox, batch = self._decider.decide(batch, {}, unheard=False)
                assert TOPICS.dead_letters.name not in outbox.records
                if self.state is not None:
                    self.state.update(
                        (k.decode(), v) for k, v, _ in outbox.records[TOPICS.state.name]
                    )
            cpu_s += time.process_time() - started
        return cpu_s / max(count, 1)


def decision_s(nodes):
    """The mean, while the fleet fills to three quarters."""
    return LocalPool(nodes).submit(workload.tasks(nodes * workload.TASKS_A_NODE))


def backlog(queued):
    """On 5,000 full nodes: seconds for a submit and a finish, bytes for each that waits, and the
    seconds of the longest garbage collection, which stops every thread.
    """
    marks = []
    gc.callbacks.append(lambda *_: marks.append(time.process_time()))
    pool = LocalPool(5000)
    pool.submit(workload.tasks(45_000))
    before = psutil.Process().memory_info().rss
    pool.submit(workload.tasks(queued, "waiting"))
    size = (psutil.Process().memory_info().rss - before) / queued
    costs = pool.submit(workload.tasks(10_000, "timed")), pool.finish(2000, seed=1)
    return (
        *costs,
        size,
        max(end - start for start, end in zip(marks[::2], marks[1::2], strict=True)),
    )


def readers_s(nodes, folder):
    """Seconds for a restore, an import and a replay, with ten tasks for each node."""
    fleet, tasks = workload.fleet(nodes), list(workload.tasks(10 * nodes))
    pool = LocalPool(nodes, keep_state=True)
    pool.submit(tasks)
    state = {
        key: value for key, value in pool.state.items() if key != "checkpoint" and value is not None
    }
    listing, log = folder / "nodes.json", folder / "log.jsonl"
    listing.write_text(
        json.dumps({"kind": "List", "items": list(map(_as_kubectl, fleet))}, indent=2)
    )
    events = *workload.catalogue(), *(Event(node=each) for each in fleet)
    events += tuple(Event(submit=request(each)) for each in tasks)
    log.write_text("\n".join(map(json_line, events)))
    del pool, fleet, tasks, events

    def replay():
        engine = Engine()
        for _, event in read_log(log):
            engine.apply(event)

    works = lambda: SERVICE.restore(state), lambda: import_files([listing]), replay
    # Each size runs about as long, or the machine's quick moments would favour the small one.
    return [statistics.mean(_cpu_s(work) for _ in range(20_000 // nodes)) for work in works]


def _as_kubectl(node):
    total = node.allocatableResource
    room = {
        "cpu": f"{total.milliCPU}m",
        "memory": total.memory,
        "nvidia.com/gpu": len(node.gpu.info),
    }
    labels = {"nvidia.com/gpu.product": node.gpu.info[0].name} if node.gpu.info else {}
    status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"kind": "Node", "metadata": {"name": node.name, "labels": labels}, "status": status}


def _cpu_s(work):
    collect_everything()
    started = time.process_time()
    work()
    return time.process_time() - started


def loaded_by_help():
    command = [sys.executable, "-X", "importtime", "-m", "rackfit", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines} & {"numpy", "grpc", "aiokafka"}
