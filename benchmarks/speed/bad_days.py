"""Each gives a rate, and the longest that the placer's event loop was held meanwhile."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

from benchmarks import workload
from benchmarks.speed.live import NODES, TASKS, live_pool
from harness.client import Client
from harness.events import add_qos, modify_qos, task
from rackfit_proto import Event, ServerReply, State

QUEUED = 100_000
_catalogue_numbers = count()


def all_shapes_differ(bootstrap, folder):
    with live_pool(bootstrap, folder) as pool, pool.pauses() as pauses:
        rate = pool.rate_of(workload.tasks(TASKS, all_different=True))
        pool.audit()
    return rate, max(pauses)


def long_queue(bootstrap, folder, **variety):
    with live_pool(bootstrap, folder) as pool, pool.pauses() as pauses:
        pool.rate_of(workload.tasks(8 * NODES + QUEUED, **variety))
        placed = [name for name, reply in pool.audit().items() if reply.state == State.PLACED]
        names = random.Random(1).sample(placed, 1000)
        started = time.perf_counter()
        finishes = (Event(finish={"task": name}).SerializeToString() for name in names)
        pool.send(finishes, {"rackfit-type": "event"})
        finished = 0
        while finished < len(names):
            records = pool.take(len(names) - finished)
            finished += sum(
                ServerReply.FromString(r.value()).state == State.FINISHED for r in records
            )
        rate = len(names) / (time.perf_counter() - started)
        pool.audit()
    return rate, max(pauses)


def long_queue_under_quota(limits, bootstrap, folder):
    """Under QoS of their own, since the catalogue is shared with the other measures."""
    prefix = f"tight-{next(_catalogue_numbers)}"
    with Client(bootstrap) as client:
        client.change_qos(*workload.catalogue(prefix, **limits))
    return long_queue(bootstrap, folder, qos_prefix=prefix)


def mass_release(bootstrap, folder):
    with live_pool(bootstrap, folder) as pool, pool.pauses() as pauses:
        pool.client.change_qos(add_qos("gate", **{**workload.LIMITS, "Grp_jobs": 0}))
        pool.rate_of(task(f"t{n}", 1, 2, qos="gate", user=f"u{n % 1000}") for n in range(QUEUED))
        started = time.perf_counter()
        pool.client.change_qos(modify_qos("gate", Grp_jobs=QUEUED))
        pool.take(QUEUED)
        rate = QUEUED / (time.perf_counter() - started)
        assert {reply.state for reply in pool.audit().values()} == {State.PLACED}
    return rate, max(pauses)


def nodes_reporting(bootstrap, folder):
    """Each report is news: the use outside rackfit has changed."""
    with (
        live_pool(bootstrap, folder) as pool,
        pool.pauses() as pauses,
        ThreadPoolExecutor() as threads,
    ):
        placing = threads.submit(pool.rate_of, list(workload.tasks(TASKS)))
        started, reported = time.perf_counter(), 0
        while not placing.done():
            time.sleep(0.1)
            due = int((time.perf_counter() - started) * NODES / 10)
            reporting = [pool.nodes[number % NODES] for number in range(reported, due)]
            for node in reporting:
                node.requestedResource.storage += 1
            pool.client.put_nodes(reporting)
            reported = due
        pool.audit()
    return placing.result(), max(pauses)


def two_pools(bootstrap, folder):
    with (
        live_pool(bootstrap, folder) as one,
        live_pool(bootstrap, folder) as other,
        one.pauses() as pauses,
        ThreadPoolExecutor() as threads,
    ):
        tasks = list(workload.tasks(TASKS))
        rates = list(threads.map(lambda pool: pool.rate_of(tasks), (one, other)))
        one.audit(), other.audit()
    return 2 * min(rates), max(pauses)


FULL = "A full fleet and 100,000 waiting: finishes"
AT_QUOTAS = "100,000 wait, and the quotas add up to the fleet: finishes"
AT_NODE_LIMITS = "100,000 wait, and each QoS is at a limit on nodes: finishes"
FINISHES = {
    FULL: long_queue,
    AT_QUOTAS: partial(long_queue_under_quota, {"Grp_tres": {"gres/gpu": 535}}),
    AT_NODE_LIMITS: partial(long_queue_under_quota, {"Grp_nodes": 250}),
}
DAYS = {
    "Every task has another shape: placements": all_shapes_differ,
    "The same, and every task has another shape: finishes": partial(long_queue, all_different=True),
    "100,000 wait, and each QoS has spent its quota of one model: finishes": partial(
        long_queue_under_quota, {"Grp_tres": {"gres/gpu:a100": 200}}
    ),
    "A QoS change releases 100,000 tasks: placements": mass_release,
    "Every node reports news each 10 seconds: placements": nodes_reporting,
    "Two pools on one broker: placements of both": two_pools,
}
