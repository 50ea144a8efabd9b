"""The agent's real executor, over processes and a disk that are only pretended."""

import signal
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from harness.auditor import slices_asked
from rackfit.agent import executor, run
from rackfit.agent.order import Ending
from rackfit_proto import Event, Finish, ServerReply
from rackfit_proto.units import SECOND_NS, to_ns
from tests.property.simulation.topics import POOL

_BY = {"user": "agent", "roles": ["executor"]}


class Running:
    """A member's processes. They outlive the agent, and even SIGKILL takes a while."""

    def __init__(self, world, reply, rank):
        rng, self._world, self.reply, self.seat = world.rng, world, reply, reply.placements[rank]
        self.ends_ns = world.now_ns + rng.choice([0, 2, 20, 200, 2000, 2000]) * SECOND_NS
        self.status, self.told_to_stop = rng.choice([0, 0, 0, 3]), False
        # One that is stuck in a card's driver can outlast SIGKILL by minutes.
        self._takes_s = {
            signal.SIGTERM: rng.choice([0, 60, 600]),
            signal.SIGKILL: rng.choice([0, 1, 600]),
        }

    def is_alive(self):
        return self._world.now_ns < self.ends_ns

    def take(self, number):
        if number in self._takes_s and self.is_alive():
            self.told_to_stop = True
            self.ends_ns = min(self.ends_ns, self._world.now_ns + self._takes_s[number] * SECOND_NS)

    def holdings(self):
        """Thousandths, by card or slice. It counts a share of a card's memory as the least."""
        if slices_asked(self.reply.request)[0]:
            return dict.fromkeys(self.seat.gpuSlices, 1000)
        gpu = self.reply.request.gpu
        return dict.fromkeys(self.seat.gpus, 1000 if gpu.count else gpu.milli or 1)


class Member:
    def __init__(self, hosts, folder):
        self._hosts, self.folder = hosts, folder

    @property
    def launched(self):
        return self.folder in self._hosts.running

    def launch(self, order, _spawner):
        self._hosts.launch(self.folder, *order)

    def alive(self):
        return self.launched and self._hosts.running[self.folder].is_alive()

    def send(self, number):
        if self.launched:
            self._hosts.running[self.folder].take(number)

    @property
    def ending(self):
        return Ending(self._hosts.running[self.folder].status)

    @property
    def result(self):
        if self._hosts.running[self.folder].told_to_stop:
            return Finish.STOPPED
        return Finish.FAILED if self.ending.status else Finish.SUCCEEDED


class Hosts:
    """Use it in `with`."""

    def __init__(self, world, names, folder):
        self._world, self.names, self._folder = world, names, Path(folder)
        self.running, self._launched = {}, set()  # By folder; by task, attempt and rank.
        self._agents, self._frozen_until_ns, self._is_disk_full = {}, defaultdict(int), False

    def __enter__(self):
        def seconds():
            return self._world.now_ns / SECOND_NS

        idle = SimpleNamespace(start=lambda: None, info=lambda *_, **__: None)
        idle.error = idle.warning = idle.info
        pretended = patch.multiple(
            executor,
            time=SimpleNamespace(time=seconds, monotonic=seconds),
            Spawner=lambda _: idle,
            log=idle,
            lock_folder=lambda folder, *_: folder.mkdir(exist_ok=True),
            write_whole=self._write,
            free_ports=lambda ports, _: iter(ports),
            order_for=lambda each, rank, *_: (each.reply, rank),
        )
        self._patches = ExitStack()
        self._patches.enter_context(pretended)
        self._patches.enter_context(patch.object(executor.Folders, "make", idle.info))
        self._patches.enter_context(patch.object(run, "Member", lambda at: Member(self, at)))
        return self

    def __exit__(self, *_):
        self._patches.close()

    def _write(self, path, text):
        if self._is_disk_full:
            self._world.seen["agent's write that failed"] += 1
            raise OSError("No space left on device")
        path.write_text(text)

    def step(self):
        world, rng = self._world, self._world.rng
        name, self._is_disk_full = rng.choice(self.names), rng.random() < 0.03
        if world.now_ns < self._frozen_until_ns[name]:
            return
        if rng.random() < 0.01:
            self._frozen_until_ns[name] = world.now_ns + rng.choice([5, 100]) * SECOND_NS
        if name not in self._agents:
            self._agents[name] = executor.Executor(name, self._folder / name, "default")
        agent, topic = self._agents[name], POOL.replies.name
        offsets = {topic: agent.offset or 0}
        for record in world.topics.read(topic, offsets):
            agent.see(record.parse(ServerReply), record.offset)
        agent.offset = offsets[topic]
        reports = list(agent.step({}))
        if rng.random() < world.weather.crashes:
            world.seen["crash of an agent"] += 1
            world.seen["crash of an agent beside live processes"] += bool(self._alive_on(name))
            del self._agents[name]
            reports = reports[: rng.randrange(len(reports) + 1)]
        for each in reports:
            each.MergeFrom(Event(by=_BY))
            world.send(each)

    def _alive_on(self, name):
        return [
            each for each in self.running.values() if each.seat.node == name and each.is_alive()
        ]

    def launch(self, folder, reply, rank):
        # A forgotten task's name can come back, with its attempts counted from 1 again.
        placed, _ = self._world.checks.books.held[reply.task]
        member = reply.task, reply.attempt, rank, to_ns(placed.time)
        new = Running(self._world, reply, rank)
        assert member not in self._launched, f"{member} ran twice"
        self._launched.add(member)
        others = [each.holdings() for each in self._alive_on(new.seat.node)]
        for card, milli in new.holdings().items():
            held = milli + sum(each.get(card, 0) for each in others)
            assert held <= 1000, f"{member} found the card {card} held by a live process"
        self.running[folder] = new
        self._world.seen["process"] += 1
