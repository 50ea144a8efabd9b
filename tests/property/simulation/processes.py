"""One process of a service, which follows, takes over, decides and commits in separate steps."""

from rackfit_bus.deciding.decider import Decider
from rackfit_bus.deciding.replica import Replica
from rackfit_proto.units import SECOND_NS
from tests.property.simulation.topics import POOL


class Process:
    def __init__(self, world, service):
        self.world, self.service, self.topics = world, service, world.topics
        self.replica, self.offsets = Replica(service), {}
        self.decider = self.uncommitted = None
        self.skew_ns = 0

    def clock(self):
        world = self.world
        if world.rng.random() < world.weather.jumps:
            self.skew_ns = world.rng.choice([0, 0, -40, 40]) * SECOND_NS
        return world.clock() + self.skew_ns

    def step(self, rng):
        """False if it has ended."""
        if self.uncommitted:
            return self.commit(rng)
        if self.decider:
            self.decide(rng)
        elif rng.random() < self.world.weather.takeovers:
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
        if service.journal:
            self.world.checks.note_takeover(machine)
        self.decider = Decider(service, machine, replica.checkpoint, self.clock, {})
        self.offsets = dict(replica.checkpoint.offsets)
        self.uncommitted, _ = self.decider.decide([], self.offsets, unheard=True)

    def decide(self, rng):
        service, read = self.service, self.topics.read
        records = [each for feed in service.feeds for each in read(feed.name, self.offsets)]
        records += read(service.requests.name, self.offsets, rng.randrange(8))
        for topic in (POOL.usage, POOL.attempts) if service.followed else ():
            records += read(topic.name, self.offsets, rng.randrange(30))
        waiting = read(service.requests.name, dict(self.offsets), 1)
        self.uncommitted, left = self.decider.decide(
            records,
            self.offsets,
            unheard=rng.random() < 0.02,
            unread_ms=waiting[0].timestamp_ms if waiting else 0,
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
            self.world.checks.check_commit()
        was_told_otherwise = rng.random() < 0.01
        self.world.seen["commit that seemed to fail"] += was_told_otherwise
        return not was_told_otherwise
