"""What is done to the processes. Each fault undoes itself before it returns.

Faults come in lanes that run side by side: one for each service, one for each agent, one for the
brokers and one for the issuer. So each service and two brokers are left, and little else is sure.
"""

import random
import resource
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

from chaos import brokers as cluster
from harness.processes import until

_PATIENCE_S = 150


@contextmanager
def _between(process, first, last):
    process.process.send_signal(first)
    try:
        yield
    finally:
        process.process.send_signal(last)


@contextmanager
def _full_disk(process):
    """With a limit of no bytes on its files, every write fails as on a full disk."""
    before = resource.prlimit(process.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        if process.process.poll() is None:
            resource.prlimit(process.process.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def _killed(process):
    process.kill()
    try:
        yield
    finally:
        process.start()


_frozen = partial(_between, first=signal.SIGSTOP, last=signal.SIGCONT)
_OF_A_PROCESS = {
    "SIGKILL of": _killed,
    "SIGSTOP of": _frozen,
    "full disk of": _full_disk,
    "clock ahead in": partial(_between, first=signal.SIGUSR1, last=signal.SIGUSR2),
    "clock behind in": partial(_between, first=signal.SIGUSR2, last=signal.SIGUSR1),
}


def _is_active(process):
    return process.output().rpartition('"phase": "')[2].startswith(("active", "stalled"))


def _has_begun(process):
    """Before that, a signal that it has no handler for yet would end it."""
    process.check_alive()
    return '"event": ' in process.output()


class Faults:
    def __init__(self, site, seed, count, only=None):
        """`only` names the one kind of fault to make."""
        self.made, self._count, self._turn = Counter(), count, threading.Lock()
        self._site, self._seed, self._over = site, seed, threading.Event()
        lanes = [
            self._of_a_service("a placer", site.services["placer"]),
            self._of_a_service("a QoS service", site.services["qos"]),
            *map(self._of_an_agent, site.agents),
            {"rotation of the key": self._rotate, "outage of the issuer": self._hide_issuer},
        ]
        if site.brokers:
            lanes.append(self._of_a_broker())
        if site.relay:
            lanes[2]["cut network of an agent"] = partial(self._for_a_while, 12, site.relay.cut)
        self.lanes = [{only: lane[only]} for lane in lanes if only in lane] if only else lanes

    def run_lane(self, number):
        """Every kind comes once before any comes again."""
        rng, lane = random.Random(f"{self._seed} {number}"), self.lanes[number]
        while True:
            for name in rng.sample(list(lane), len(lane)):
                with self._turn:
                    if self._over.is_set():
                        return
                    self.made[name] += 1
                    if self.made.total() == self._count:
                        self.stop()
                    print(f"{time.strftime('%T')} {self.made.total():4}. {name}", flush=True)
                lane[name](rng)
                self._over.wait(rng.uniform(0.5, 3))

    def stop(self):
        self._over.set()

    def _for_a_while(self, longest_s, fault, rng):
        with fault():
            time.sleep(rng.uniform(longest_s / 6, longest_s))

    def _of_a_service(self, name, pair):
        def disturb(fault, rng):
            until(lambda: all(map(_has_begun, pair)) and self._site.is_answering(), _PATIENCE_S)
            of_either = fault is not _frozen and rng.random() < 0.25
            victim = rng.choice(pair) if of_either else max(pair, key=_is_active)
            with fault(victim):
                time.sleep(rng.uniform(2.5 if fault is _frozen else 0, 5))

        return {f"{kind} {name}": partial(disturb, each) for kind, each in _OF_A_PROCESS.items()}

    def _of_an_agent(self, agent):
        """Some last until its node is lost, and its tasks are queued again while they still run."""

        def disturb(fault, rng):
            until(lambda: _has_begun(agent), _PATIENCE_S)
            self._for_a_while(rng.choice([3, 3, 12]), partial(fault, agent), rng)
            self._over.wait(rng.uniform(0, 4))

        return {f"{kind} an agent": partial(disturb, each) for kind, each in _OF_A_PROCESS.items()}

    def _rotate(self, rng):
        self._site.keys.rotate()
        self._over.wait(rng.uniform(10, 20))

    def _hide_issuer(self, rng):
        self._site.keys.issuer.away = True
        time.sleep(rng.uniform(2, 10))
        self._site.keys.issuer.away = False

    def _of_a_broker(self):
        def restart(broker, _rng):
            broker.stop()

        def lose(broker, rng):
            broker.kill()
            time.sleep(rng.uniform(6, 10))

        def empty(broker, rng):
            lose(broker, rng)
            cluster.empty(broker)

        def fill_disk(broker, rng):
            with _full_disk(broker):
                time.sleep(rng.uniform(3, 8))
            broker.kill()  # Kafka halts at a failed write, if it has not already.

        def disturb(fault, rng):
            fault(broker := rng.choice(self._site.brokers), rng)
            broker.start()
            cluster.wait_until_in_sync(self._site.brokers)
            self._over.wait(rng.uniform(10, 20))

        kinds = {"restart": restart, "loss": lose, "emptying": empty, "full disk": fill_disk}
        return {f"{kind} of a broker": partial(disturb, each) for kind, each in kinds.items()}
