"""One run: two processes of each service, agents, traffic, faults, and then the checks."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from chaos import jumping
from chaos.checker import Checker
from chaos.faults import Faults
from chaos.hosts import Hosts
from chaos.keys import Keys
from chaos.traffic import Traffic
from harness.client import Client
from harness.issuer import Issuer
from harness.processes import rackfit, wait_for_line
from rackfit.local.child import Child
from rackfit_proto.state_pb2 import Checkpoint

RACKFIT = sys.executable, "-P", jumping.__file__
_LEASES = "--node-silent-seconds=5", "--node-lost-seconds=2", "--start-seconds=6"
_QUEUE = "--cancel-never-satisfied", "--reserve-depth=4"


class Run:
    def __init__(
        self, folder, bootstrap, brokers=(), relay=None, prefix="rackfit", command=RACKFIT
    ):
        """The first agent reaches the brokers through the `relay`. `command` runs the services."""
        self.brokers, self.relay, self._stack = brokers, relay, ExitStack()
        self._folder, self._bootstrap = folder, bootstrap
        self._prefix, self._command = prefix, command
        self.connection = (
            "--config=/dev/null",
            f"--bootstrap={bootstrap}",
            f"--topic-prefix={prefix}",
        )

    def __enter__(self):
        with self._stack as stack:
            self.keys = Keys(stack.enter_context(Issuer()), self._folder)
            self.services = {"qos": self._start_two("qos")}
            self.services["placer"] = self._start_two("placer", *_LEASES, *_QUEUE)
            self.hosts = Hosts(stack)
            self.agents = list(map(self._start_agent, self.hosts.names))
            self.client = stack.enter_context(Client(self._bootstrap, topic_prefix=self._prefix))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_two(self, role, *flags):
        command = "env", f"XDG_CACHE_HOME={self._folder}", *self._command, "serve", role
        flags = *self.connection, f"--identity-issuer={self.keys.issuer.url}", *flags
        pair = []
        for number, phase in enumerate(("active", "standby")):
            pair.append(Child(role, [*command, *flags], self._folder / f"{role}-{number}.log"))
            self._stack.callback(pair[-1].kill)
            wait_for_line(pair[-1], phase=phase)
        return pair

    def _start_agent(self, name):
        flags = [*self.connection, f"--token-file={self.keys.agents_file}"]
        if self.relay and name == self.hosts.names[0]:
            flags.append(f"--bootstrap={self.relay.bootstrap}")
        return self.hosts.start_agent(name, RACKFIT, self._folder / f"{name}.log", *flags)

    def is_answering(self):
        return time.monotonic() - self._traffic.heard_at < 1

    def disturb(self, seed, fault_count, rate, only=None):
        """Sends `rate` requests a second until the last fault is over."""
        traffic = self._traffic = Traffic(self.client, random.Random(seed), self.keys, self.hosts)
        faults = Faults(self, seed, fault_count, only)
        traffic.send(rate, rate)
        with ThreadPoolExecutor(len(faults.lanes)) as threads:
            lanes = [threads.submit(faults.run_lane, n) for n in range(len(faults.lanes))]
            try:
                while lanes := [each for each in lanes if not each.done() or each.result()]:
                    traffic.send(rate, rate)
            finally:
                faults.stop()
        self.faults = faults.made
        traffic.end_all_tasks()
        for process in *self.services["placer"], *self.services["qos"], *self.agents:
            process.check_alive()

    def check(self):
        for agent in self.agents:
            agent.stop()
        self._traffic.wait_for_all_before()
        checker = Checker(self.client)
        checker.check_answers()
        checker.check_bookings()
        checker.seen["processes"] = self.hosts.check(checker.started)
        deadline = time.monotonic() + 60
        while differences := checker.books_that_differ():
            assert time.monotonic() < deadline, f"the books differ at {list(differences)[:5]}"
        verified = rackfit("verify", *self.connection, timeout=900)  # It decides all again.
        assert verified.returncode == 0, verified.stdout + verified.stderr
        print(verified.stdout.strip())
        for needed in "placements", "processes", "waits at a limit":
            assert checker.seen[needed], f"there were no {needed}"
        return checker

    def commits_and_those_left(self):
        """Each commit wrote a checkpoint, and only the cleaner removes one."""
        state = self.client.reader(f"{self.client.prefix}.state").take_all()
        checkpoints = [record.value() for record in state if record.key() == b"checkpoint"]
        return Checkpoint.FromString(checkpoints[-1]).sequence, len(checkpoints)
