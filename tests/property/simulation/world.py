"""One seed's run: traffic goes in while the processes take steps in any order, and crash."""

import random
import tempfile
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from harness.events import START_S
from rackfit_bus.records import AUTHORIZATION, CORRELATION_ID, EVENT_HEADERS
from rackfit_placer.core import snapshots
from rackfit_placer.core.placer import TASK_EVENTS
from rackfit_placer.service import placer_service
from rackfit_proto import NodeControl, Principal, Settings
from rackfit_proto.event_kinds import RESERVATION_EVENTS
from rackfit_proto.units import SECOND_NS
from rackfit_qos.core.accounts import ACCOUNT_EVENTS
from rackfit_qos.core.catalogue import CHANGE_EVENTS
from rackfit_qos.service import qos_service
from tests.property.simulation.checks import Checks
from tests.property.simulation.hosts import Hosts
from tests.property.simulation.processes import Process
from tests.property.simulation.topics import POOL, Topics
from tests.property.traffic import NODE_NAMES, auditable, traffic

_MOST_STEPS_TO_SETTLE = 50_000
# A token is the principal that it proves.
_VERIFIER = SimpleNamespace(
    sender=lambda token, _: Principal.FromString(bytes.fromhex(token.decode()))
)


class Weather(NamedTuple):
    events: int
    crashes: float  # This and the rest are chances, at each step.
    takeovers: float
    jumps: float


_WEATHERS = Weather(250, 0.005, 0.04, 0), Weather(120, 0.03, 0.1, 0.002), Weather(50, 0.35, 0.7, 0)


class Simulation:
    def __init__(self, seed):
        self.rng, self.topics, self.seen = random.Random(seed), Topics(), Counter()
        self.weather, self.checks = _WEATHERS[seed % len(_WEATHERS)], Checks(self.topics, self.seen)
        self.now_ns, self.cleaned = START_S * SECOND_NS, False
        self.settings = Settings(snapshotSeconds=600, reserveDepth=self.rng.choice([1, 3, 16]))

    def clock(self):
        self.now_ns += self.rng.choice([1000, 1000, 10**6, 2 * 10**8])
        return self.now_ns

    def run(self):
        events = list(traffic(self.rng, self.weather.events))
        self.settings.identity = events[0][1].settings.identity
        self._verifier = _VERIFIER if self.settings.identity else None
        self.processes = [self._start(role) for role in ("placer", "placer", "QoS", "QoS")]
        with (
            tempfile.TemporaryDirectory() as folder,
            Hosts(self, NODE_NAMES, folder) as hosts,
            patch.object(snapshots, "STEP_RECORDS", 60),  # So that one takes several commits.
        ):
            for pause, event in events:
                self.now_ns += min(pause, 500) * SECOND_NS
                if event.HasField("submit") and self.rng.random() < 0.7:
                    event.submit.spec.task.command.append("true")  # An agent runs it.
                for _ in range(2 if self.rng.random() < 0.05 else 1):
                    self.send(auditable(event))
                for _ in range(self.rng.randrange(14)):
                    (hosts.step if self.rng.random() < 0.25 else self._step)()
                if self.rng.random() < 0.1:
                    self._settle()
            self._settle()
        self.checks.check_end()

    def _settle(self):
        for _ in range(_MOST_STEPS_TO_SETTLE):
            if self.checks.is_settled():
                return
            self._step()
        raise AssertionError("some input is never decided")

    def _start(self, role):
        if role == "QoS":
            return Process(self, qos_service(POOL.qos, self._verifier))
        return Process(self, placer_service(POOL, self.settings, self._verifier))

    def send(self, event):
        def append(topic, key, message, *headers):
            value = message and message.SerializeToString()
            token = [(AUTHORIZATION, event.by.SerializeToString().hex().encode())]
            headers = [*headers, *token * event.HasField("by")]
            self.topics.append(topic.name, key, value, headers, self.now_ns // 10**6)

        kind = event.WhichOneof("kind")
        if kind in TASK_EVENTS:
            number = CORRELATION_ID, b"%d" % self.topics.count(POOL.requests)
            append(POOL.requests, None, event, *EVENT_HEADERS, number)
        elif kind == "settings":  # For the placers that start from now on.
            earlier, self.settings = self.settings, Settings()
            self.settings.MergeFrom(earlier)
            self.settings.MergeFrom(event.settings)
        elif kind in ("node", "removeNode", "nodeControl"):
            part = getattr(event, kind)
            topic = POOL.controls if isinstance(part, NodeControl) else POOL.nodes
            append(topic, part.name.encode(), None if kind == "removeNode" else part)
        elif kind in RESERVATION_EVENTS:
            append(POOL.reservations, None, event)
        elif kind in (*CHANGE_EVENTS, *ACCOUNT_EVENTS):  # The services make the other kinds.
            self.seen[f"event {kind}"] += 1
            append(POOL.qos.changes, None, event)

    def _step(self):
        rng, index = self.rng, self.rng.randrange(len(self.processes))
        process = self.processes[index]
        role = "placer" if process.service.journal else "QoS"
        if rng.random() < 0.002:
            self.cleaned = True
            self.topics.clean(process.service.state.name, rng)
        if crashes := rng.random() < self.weather.crashes:
            self.seen[f"crash of a {role} service"] += 1
            self.seen["crash between deciding and committing"] += bool(process.uncommitted)
        if crashes or not process.step(rng):
            self.processes[index] = self._start(role)


def simulate(seed):
    """Gives how often each state was met."""
    simulation = Simulation(seed)
    try:
        simulation.run()
    except Exception as error:
        error.add_note(f"To repeat it: .venv/bin/python -m tests.property.simulation {seed}")
        raise
    return +simulation.seen
