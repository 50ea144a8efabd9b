"""Both services' real cores, deciders and replicas, under crashes, repeats and delays.

Kafka is reduced to what tests/broker/test_kafka.py shows of it: ordered topics, transactions that
commit whole or not at all, a fence, and a cleaner. Elections are at their worst: anyone, any time.
"""

import random
import sys
from collections import Counter, defaultdict

from harness.auditor import Auditor
from harness.events import START_S
from rackfit_bus.deciding.decider import Decider
from rackfit_bus.deciding.replica import Replica
from rackfit_bus.records import CORRELATION_ID, EVENT_HEADERS, Record
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.placer import TASK_EVENTS, Placer
from rackfit_placer.service import placer_service
from rackfit_proto import Event, NodeControl, ServerReply, Settings
from rackfit_proto.units import SECOND_NS
from rackfit_qos.core.accounts import ACCOUNT_EVENTS
from rackfit_qos.core.catalogue import CHANGE_EVENTS
from rackfit_qos.service import qos_service
from tests.property.traffic import auditable, traffic

POOL = PoolTopics("default", "rackfit")


class Topics:
    def __init__(self):
        self.records = defaultdict(list)  # By offset; None where the cleaner has been.
        self.epochs = Counter()

    def append(self, topic, key, value, headers=()):
        records = self.records[topic]
        records.append(Record(key, value, headers, topic, len(records), 0))

    def read(self, topic, offsets, most=10**9):
        start = offsets.get(topic, 0)
        records = self.records[topic][start : start + most]
        offsets[topic] = start + len(records)
        return list(filter(None, records))

    def clean(self, topic, rng):
        """Up to any offset, even one inside a transaction."""
        records, seen = self.records[topic], set()
        for offset in reversed(range(rng.randrange(len(records) + 1))):
            if record := records[offset]:
                records[offset] = None if record.key in seen else record
                seen.add(record.key)


class Process:
    def __init__(self, world, service):
        self.world, self.service, self.topics = world, service, world.topics
        self.replica, self.offsets = Replica(service), {}
        self.decider = self.uncommitted = None

    def step(self, rng):
        """False if it has ended."""
        if self.uncommitted:
            return self.commit(rng)
        if self.decider:
            self.decide(rng)
        elif rng.random() < 0.04:
            self.take_over()
        else:
            self.follow(rng)
        return True

    def follow(self, rng):
        replica, state, journal = self.replica, self.service.state.name, self.service.journal
        if journal and not replica.machine:
            self.offsets[journal.name] = len(self.topics.records[journal.name])
            replica.take_state(self.topics.read(state, self.offsets))
            replica.warm()
        elif replica.needs_journal:
            replica.take_journal(self.topics.read(journal.name, self.offsets, rng.randrange(20)))
        else:
            replica.take_state(self.topics.read(state, self.offsets, rng.randrange(60)))
        self.check_replica()

    def check_replica(self):
        because = self.replica.cold_because
        assert "cleaner" in because or not because or self.world.cleaned, because

    def take_over(self):
        service, replica = self.service, self.replica
        self.topics.epochs[service.transactional_id] += 1
        self.epoch = self.topics.epochs[service.transactional_id]
        replica.take_state(self.topics.read(service.state.name, self.offsets))
        if service.journal:
            replica.take_journal(self.topics.read(service.journal.name, self.offsets))
            self.world.seen["hot takeover" if replica.machine else "cold takeover"] += 1
        self.check_replica()
        assert not replica.needs_journal
        machine = replica.machine or replica.warm()
        self.decider = Decider(service, machine, replica.checkpoint, self.world.clock, {})
        self.offsets = dict(replica.checkpoint.offsets)
        self.uncommitted, _ = self.decider.decide([], self.offsets, unheard=True)

    def decide(self, rng):
        service, read = self.service, self.topics.read
        records = [each for feed in service.feeds for each in read(feed.name, self.offsets)]
        records += read(service.requests.name, self.offsets, rng.randrange(8))
        self.uncommitted, left = self.decider.decide(
            records, self.offsets, unheard=rng.random() < 0.02
        )
        self.world.seen["cut batch"] += bool(left)
        self.offsets |= {record.topic: record.offset for record in reversed(left)}

    def commit(self, rng):
        outbox, self.uncommitted = self.uncommitted, None
        if self.epoch != self.topics.epochs[self.service.transactional_id]:
            self.world.seen["fenced"] += 1
            return False
        for topic, records in outbox.records.items():
            for record in records:
                self.topics.append(topic, *record)
        if self.service.journal:
            self.world.check_commit()
        return rng.random() > 0.01  # It committed, and was told that it had not.


class Simulation:
    def __init__(self, seed):
        self.rng, self.topics, self.seen = random.Random(seed), Topics(), Counter()
        self.now_ns, self.settings, self.cleaned = START_S * SECOND_NS, Settings(), False
        self.processes = [self.start(role) for role in ("placer", "placer", "qos", "qos")]
        # A core that never stops, and sees only what was committed.
        self.steady, self.steady_state, self.state = Placer(), {}, {}
        self.auditor, self.checked, self.answered = Auditor(), {}, []

    def clock(self):
        self.now_ns += self.rng.choice([1000, 1000, 10**6, 2 * 10**8])
        return self.now_ns

    def start(self, role):
        placer = role == "placer"
        return Process(
            self, placer_service(POOL, self.settings) if placer else qos_service(POOL.qos)
        )

    def run(self, length):
        for pause, event in traffic(self.rng, length):
            self.now_ns += min(pause, 500) * SECOND_NS
            for _ in range(2 if self.rng.random() < 0.05 else 1):
                self.send(auditable(event))
            for _ in range(self.rng.randrange(10)):
                self.step()
        requests = self.topics.records[POOL.requests.name]
        while len(self.answered) < len(requests) or self.results() < self.sent(POOL.qos.changes):
            self.step()
        assert self.results() == self.sent(POOL.qos.changes)
        assert not self.sent(POOL.dead_letters)

    def sent(self, topic):
        return len(self.topics.records[topic.name])

    def results(self):
        return self.sent(POOL.qos.results)

    def send(self, event):
        kind, append = event.WhichOneof("kind"), self.topics.append
        if kind in TASK_EVENTS:
            headers = [*EVENT_HEADERS, (CORRELATION_ID, b"%d" % self.sent(POOL.requests))]
            append(POOL.requests.name, None, event.SerializeToString(), headers)
        elif kind == "settings":
            self.settings = event.settings  # For the placers that start from now on.
        elif kind in ("node", "removeNode", "nodeControl"):
            part = getattr(event, kind)
            topic = POOL.controls if isinstance(part, NodeControl) else POOL.nodes
            value = None if kind == "removeNode" else part.SerializeToString()
            append(topic.name, part.name.encode(), value)
        elif kind == "topology":
            append(POOL.reservations.name, None, event.SerializeToString())
        elif kind in (
            *CHANGE_EVENTS,
            *ACCOUNT_EVENTS,
        ):  # The services make the other kinds themselves.
            append(POOL.qos.changes.name, None, event.SerializeToString())

    def step(self):
        rng, index = self.rng, self.rng.randrange(len(self.processes))
        process = self.processes[index]
        if rng.random() < 0.002:
            self.cleaned = True
            self.topics.clean(process.service.state.name, rng)
        if rng.random() < 0.005 or not process.step(rng):
            self.processes[index] = self.start("placer" if process.service.journal else "qos")

    def check_commit(self):
        def new(topic):
            return self.topics.read(topic.name, self.checked)

        expected = []
        for record in new(POOL.journal):
            if not (event := record.parse(Event)).HasField("snapshot"):
                expected += self.audit(event)
        published = new(POOL.replies)
        assert [record.parse(ServerReply) for record in published] == expected
        self.answered += (
            int(r.header(CORRELATION_ID)) for r in published if r.header(CORRELATION_ID)
        )
        assert self.answered == list(range(len(self.answered))), "each is answered once, in order"

        self.steady_state.update(self.steady.take_changes())
        self.state.update((record.key.decode(), record.value) for record in new(POOL.state))
        for key, value in self.steady_state.items():
            assert self.state.get(key) == value, f"the state differs at {key}"

    def audit(self, event):
        # What falls due before the event is judged by the nodes as they stood.
        replies = []
        if not event.HasField("activated"):
            replies = self.steady.apply(Event(time=event.time, tick={})).replies
        self.seen["placement"] += sum(map(self.auditor.see_reply, replies))
        self.auditor.see_event(event)
        own = self.steady.apply(event).replies
        self.seen["placement"] += sum(map(self.auditor.see_reply, own))
        return replies + own


def simulate(seed, length=300):
    simulation = Simulation(seed)
    try:
        simulation.run(length)
    except Exception as error:
        error.add_note(f"To repeat it: .venv/bin/python -m tests.property.simulation {seed}")
        raise
    return simulation.seen


if __name__ == "__main__":
    first, *last = map(int, sys.argv[1:])
    print(sum(map(simulate, range(first, max([first, *last]) + 1)), Counter()))
