"""An executor with real processes, given the replies that a placer would send."""

import os
import time

import psutil

from harness.processes import until
from rackfit.agent.executor import Executor
from rackfit.executing.output_server import Owner
from rackfit_proto import ServerReply, State
from rackfit_proto.output_pb2 import OutputRequest


class Task:
    def __init__(
        self,
        folder,
        *command,
        env=(),
        cuda_names=(),
        means=None,
        identity=False,
        gpus=(0, 2),
        **task,
    ):
        env = {"PATH": os.environ["PATH"], **dict(env)}
        self._new_executor = lambda: Executor("n", folder, "pool", env, means)
        self.executor = self._new_executor()
        self.folder, self.events = folder / "tasks" / "0-t" / "member-0", []
        self._request, self._cuda_names = {"command": command, **task}, dict(cuda_names)
        self._identity, self._gpus = identity, gpus
        self.become(State.PLACED)

    def tell(self, state, deadline_s=1000):
        reply = ServerReply(
            task="t",
            state=state,
            attempt=1,
            revision=1,
            request=self._request,
            placements=[] if state == State.QUEUED else [{"node": "n", "gpus": self._gpus}],
            deadline={"seconds": int(time.time()) + deadline_s},
        )
        self.executor.see(reply, 0, identity=self._identity)

    def become(self, state, deadline_s=1000):
        self.tell(state, deadline_s)
        self.until(lambda: True)

    def restart_agent(self):
        self.executor._lock.close()
        self.executor.spawner.news.close()
        self.executor = self._new_executor()

    def until(self, condition):
        until(lambda: self.events.extend(self.executor.step(self._cuda_names)) or condition())

    def report(self):
        self.until(lambda: self.events[-1].HasField("finish"))
        return self.events[-1].finish

    def result(self):
        return self.report().result

    def run(self):
        self.become(State.RUNNING)
        return self.report()

    def part(self, offset=0, owner=None):
        owner = owner or Owner(self._request.get("user", ""), "")
        return self.executor.output(OutputRequest(task="t", attempt=1, offset=offset), owner)

    def printed(self):
        return self.part().data.decode()

    def processes(self):
        self.become(State.RUNNING)
        until((self.folder / "pids").exists)
        until((started := self.folder / "work" / "started").exists)
        return [psutil.Process(int(pid)) for pid in started.read_text().split()]


def states(processes):
    def state(process):
        try:
            return process.status().replace(psutil.STATUS_ZOMBIE, "gone")
        except psutil.NoSuchProcess:
            return "gone"

    return set(map(state, processes))
