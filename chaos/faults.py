"""What is done to the processes. Each fault undoes itself before it returns."""

import signal
import time

from chaos.brokers import wait_until_in_sync

FAILOVER_S = 2


class Faults:
    def __init__(self, rng, services, brokers):
        """`services` has two processes for each role."""
        self._rng, self._services, self._brokers = rng, services, brokers
        self.kinds = {
            "SIGKILL of a placer": lambda: self._kill("placer"),
            "SIGSTOP of a placer": lambda: self._pause("placer"),
            "SIGKILL of a QoS service": lambda: self._kill("qos"),
            "SIGSTOP of a QoS service": lambda: self._pause("qos"),
            "restart of a broker": self._restart_broker,
            "loss of a broker": self._lose_broker,
        }

    def plan(self, count):
        """Every kind comes once before any comes again."""
        names = []
        while len(names) < count:
            names += self._rng.sample(list(self.kinds), len(self.kinds))
        return names[:count]

    def _leader(self, role):
        def is_active(process):
            return process.output().rpartition('"phase": "')[2].startswith(("active", "stalled"))

        return max(self._services[role], key=is_active)

    def _kill(self, role):
        of_any = self._rng.random() < 0.25
        victim = self._rng.choice(self._services[role]) if of_any else self._leader(role)
        victim.check_alive()
        victim.kill()
        time.sleep(self._rng.uniform(0, 2 * FAILOVER_S))
        victim.start()

    def _pause(self, role):
        victim = self._leader(role)
        victim.process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(self._rng.uniform(1.5, 2.5) * FAILOVER_S)
        finally:
            victim.process.send_signal(signal.SIGCONT)

    def _restart_broker(self):
        broker = self._rng.choice(self._brokers)
        broker.stop()
        broker.start()
        wait_until_in_sync(self._brokers)

    def _lose_broker(self):
        broker = self._rng.choice(self._brokers)
        broker.kill()
        time.sleep(self._rng.uniform(6, 10))
        broker.start()
        wait_until_in_sync(self._brokers)
