"""Three real brokers on loopback, whose cleaner runs all the time."""

import asyncio
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from chaos.relay import Relay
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
    "group.min.session.timeout.ms": "6000",  # Kafka's own default.
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,RELAYED:PLAINTEXT",
}


@contextmanager
def three_brokers(folder):
    """Gives them, and a relay through which a client reaches all three."""
    ports = set()
    while len(ports) < 4 * COUNT:
        ports.add(free_port())
    clients, controllers, behind, relayed = (sorted(ports)[first::4] for first in range(4))
    voters = ",".join(f"{number}@{HOST}:{port}" for number, port in enumerate(controllers))
    cluster_id, brokers = new_cluster_id(), []

    def start(number):
        def listeners(**named):
            return ",".join(f"{name}://{HOST}:{each[number]}" for name, each in named.items())

        own = {
            "node.id": number,
            "listeners": listeners(PLAINTEXT=clients, CONTROLLER=controllers, RELAYED=behind),
            "advertised.listeners": listeners(PLAINTEXT=clients, RELAYED=relayed),
            "controller.quorum.voters": voters,
        }
        brokers.append(
            Broker(folder / f"broker-{number}", clients[number], SETTINGS | own, cluster_id)
        )

    find_jars()  # Or each thread would fetch them.
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(start, range(COUNT)))
        for broker in brokers:
            asyncio.run(broker.wait_until_ready())
        with Relay(dict(zip(relayed, behind, strict=True))) as relay:
            yield brokers, relay
    finally:
        for broker in brokers:
            broker.kill()


def bootstrap_of(brokers):
    return ",".join(broker.cluster.bootstrap for broker in brokers)


def empty(broker):
    """It loses every record, and keeps only its vote in the controllers' quorum."""
    for path in (broker.log.parent / "kafka").iterdir():
        if path.is_dir() and not path.name.startswith("__cluster_metadata"):
            shutil.rmtree(path)
        elif path.name.endswith("-checkpoint"):
            path.unlink()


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
