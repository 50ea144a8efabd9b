"""Three real brokers on loopback, whose cleaner runs all the time."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from rackfit.local.broker import HOST, Broker, free_port, new_cluster_id
from rackfit.local.jars import find_jars

COUNT = 3
SETTINGS = {
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "broker.session.timeout.ms": "4000",
    "broker.heartbeat.interval.ms": "500",
    "log.roll.ms": "5000",
    "log.cleaner.backoff.ms": "500",
    "log.cleaner.min.cleanable.ratio": "0.01",
    "log.initial.task.delay.ms": "0",
}


@contextmanager
def three_brokers(folder):
    ports = set()
    while len(ports) < 2 * COUNT:
        ports.add(free_port())
    clients, controllers = sorted(ports)[:COUNT], sorted(ports)[COUNT:]
    voters = ",".join(f"{number}@{HOST}:{port}" for number, port in enumerate(controllers))
    cluster_id, brokers = new_cluster_id(), []

    def start(number):
        listeners = (
            f"PLAINTEXT://{HOST}:{clients[number]},CONTROLLER://{HOST}:{controllers[number]}"
        )
        own = {"node.id": number, "listeners": listeners, "controller.quorum.voters": voters}
        brokers.append(
            Broker(folder / f"broker-{number}", clients[number], SETTINGS | own, cluster_id)
        )

    find_jars()  # Or each thread would fetch them.
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(start, range(COUNT)))
        for broker in brokers:
            asyncio.run(broker.wait_until_ready())
        yield brokers
    finally:
        for broker in brokers:
            broker.kill()


def bootstrap_of(brokers):
    return ",".join(broker.cluster.bootstrap for broker in brokers)


def wait_until_in_sync(brokers):
    """So that the next fault leaves two good copies of everything."""
    admin = AdminClient({"bootstrap.servers": bootstrap_of(brokers), "log_level": 0})
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        for broker in brokers:
            broker.check_alive()
        try:
            seen = admin.list_topics(timeout=5)
        except KafkaException:
            continue
        partitions = [each for topic in seen.topics.values() for each in topic.partitions.values()]
        if len(seen.brokers) == COUNT and all(len(each.isrs) == COUNT for each in partitions):
            return
        time.sleep(0.5)
    raise TimeoutError("the brokers did not get back in sync")
