"""What to launch, stop and report, from the latest reply on each task that was placed here."""

import json
import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import structlog
from google.protobuf import json_format

from rackfit.agent.folders import Folders, Label
from rackfit.agent.launching import Means, order_for, runs_as_its_user
from rackfit.agent.member import Member
from rackfit.agent.network import free_ports
from rackfit.agent.run import Run
from rackfit.agent.spawner import Spawner
from rackfit.executing.output_server import Owner
from rackfit.plumbing.folder_lock import lock_folder
from rackfit.plumbing.private_files import write_whole
from rackfit_proto import Event, Finish, ServerReply, State, TaskRef
from rackfit_proto.errors import RackfitError
from rackfit_proto.output_pb2 import OutputPart, OutputRequest
from rackfit_proto.scheduler_pb2 import Endpoint

FORMAT: Final = 2
# The placer waits 30 seconds past any grace. This leaves 10 for SIGTERM, and 20 for the report.
_KILL_BEFORE_DEADLINE_S: Final = 20
_REPEAT_S: Final = 10

log = structlog.get_logger()


class Executor:
    def __init__(
        self,
        node: str,
        folder: Path,
        pool: str,
        env: Mapping[str, str] = {},
        means: Means | None = None,
    ) -> None:
        """`env` may hold secrets, so unlike a task's own variables it is not written down."""
        self.node, self._pool, self._folder = node, pool, folder.resolve()
        self._means = means or Means()
        self.folders, self.spawner = Folders(self._folder / "tasks"), Spawner(env)
        self._warned: set[str] = set()
        self.offset: int | None = None  # Of the first reply that it has not seen.
        self.fault: str | None = None  # Why it cannot launch, such as a full disk.
        self._runs: dict[str, Run] = {}
        self._dying: list[Run] = []  # The placer has given their room to others, or may.
        self._changed = False
        self._lock = lock_folder(folder, "agent", 0o700)
        if (path := self._folder / "runs.json").exists():
            try:
                self._load(path)
            except (OSError, ValueError, LookupError, TypeError, json_format.Error) as error:
                raise RackfitError(f"{path} cannot be read: {error!r}.") from None

    @property
    def busy(self) -> bool:
        return bool(self._runs or self._dying)

    def runs(self, task: str) -> bool:
        return task in self._runs

    def see(self, reply: ServerReply, offset: int, *, identity: bool = False) -> None:
        if not reply.revision or reply.state == State.REJECTED:
            return  # It is about no task, or about one that was never placed.
        run = self._runs.get(reply.task)
        if run and reply.placements and reply.attempt == run.reply.attempt:
            run.take(reply, identity=identity)
            self._changed = True
            return
        if run:
            self._changed = True
            self._dying.append(self._runs.pop(reply.task))
        here = any(seat.node == self.node for seat in reply.placements)
        if here and reply.state == State.PLACED and (reply.request.command or reply.request.image):
            folder = self.folders.path_for(reply.task, offset)
            self._runs[reply.task] = Run(folder, reply, self.node, identity=identity)
            self._changed = True

    def disown_started(self) -> None:
        """With no records of its own, it cannot know that these were not launched before."""
        self._runs = {
            name: run for name, run in self._runs.items() if run.reply.state == State.PLACED
        }
        self._changed = True

    def tend(self) -> None:
        """Sends the signals that are due. It writes nothing, and is safe on replies that lag."""
        if self.busy:
            with suppress(OSError):  # If it was killed, a launch may be waiting for it.
                self.spawner.start()
        for run in self._dying:
            run.send(signal.SIGKILL)
        for run in self._runs.values():
            state, deadline = run.reply.state, run.reply.deadline.seconds
            others = run.ended().values() if len(run.members) > 1 else ()
            if any(member.result == Finish.FAILED for member in others):
                run.send(signal.SIGKILL)
            elif state == State.STOPPING:
                late = time.time() >= deadline - _KILL_BEFORE_DEADLINE_S
                run.send(signal.SIGKILL if late else signal.SIGTERM)
            elif state != State.PLACED:
                run.send(signal.SIGSTOP if state == State.SUSPENDED else signal.SIGCONT)

    def step(self, cuda_names: Mapping[int, str]) -> Iterator[Event]:
        """Launches, and gives the reports that are due. It must have seen every reply so far."""
        dying = [run for run in self._dying if run.alive()]
        self.tend()  # After that look, so that it also sweeps up after the runs that are dropped.
        self._dying, self._changed = dying, self._changed or dying != self._dying
        self.save_and_launch(cuda_names)
        for run in self._runs.values():
            event, now = self._report_on(run), time.monotonic()
            if event and (not run.reported or run.reported[0] != event or run.reported[1] < now):
                run.reported = event, now + _REPEAT_S
                yield event

    def report_again(self) -> None:
        """The next step gives every report that is still unanswered."""
        for run in self._runs.values():
            run.reported = None

    def save_and_launch(self, cuda_names: Mapping[int, str]) -> None:
        before, self.fault = self.fault, None
        try:
            if self._changed:
                self.save()
            for run in self._runs.values():
                # A run that is still dying may hold the cards.
                if run.reply.state == State.RUNNING and not self._dying:
                    self._launch(run, cuda_names)
        except OSError as error:
            self.fault = error.strerror or str(error)
        if self.fault and self.fault != before:
            message = "cannot launch tasks; it takes no new ones, and tends those that run"
            log.error(message, error=self.fault, folder=str(self._folder))
        elif before and not self.fault:
            log.info("can launch tasks again")

    def output(self, request: OutputRequest, owner: Owner) -> OutputPart:
        label, run = Label(request.task, request.attempt, owner), self._runs.get(request.task)
        if run and run.label == label and (member := run.members.get(request.member)):
            return member.output(request.offset)
        folder = self.folders.find(label)
        if folder and (member := Member(folder / f"member-{request.member}")).launched:
            return member.output(request.offset)
        return OutputPart(error="it was never started there, or its folder has been deleted")

    def folders_in_use(self) -> set[str]:
        return {run.folder.name for run in (*self._dying, *self._runs.values())}

    def _report_on(self, run: Run) -> Event | None:
        if run.reply.state == State.PLACED:
            # A task that it cannot launch stays PLACED, so that the placer may try another node.
            able = not self.fault or run.alive()
            # The first member's node speaks for all, so that they all learn its address in time.
            return self._started(run) if able and 0 in run.members else None
        if run.alive():
            return None
        ended, state = run.ended(), run.reply.state
        if len(ended) < len(run.members) and (
            state == State.RUNNING or not (ended or state == State.STOPPING)
        ):
            return None  # Members are yet to be launched.
        return Event(finish=run.finish())

    def _started(self, run: Run) -> Event | None:
        if not run.offered:
            promised = {port for other in self._runs.values() for port in other.ports}
            free = free_ports(self._means.ports, promised)
            wants_own = run.reply.request.port
            master, own = next(free, 0), next(free, 0) if wants_own else 0
            if not master or (wants_own and not own):
                self._warn_once("no port is free, so tasks wait to start; see --ports")
                return None
            run.offered = Endpoint(host=self._means.address, masterPort=master, port=own)
        report = TaskRef(task=run.reply.task, attempt=run.reply.attempt, endpoint=run.offered)
        return Event(started=report)

    def _launch(self, run: Run, cuda_names: Mapping[int, str]) -> None:
        for rank, member in run.members.items():
            if member.launched or self._must_wait_for_cards(run):
                continue
            if os.geteuid() == 0 and not run.identity:
                self._warn_once(
                    "the pool has identity off, so tasks run as this agent's user: root"
                )
            self.folders.make(member.folder, run.label, for_other_user=runs_as_its_user(run))
            member.launch(order_for(run, rank, self._means, cuda_names), self.spawner)
            task, attempt, _ = run.label
            log.info(
                "launched",
                task=task,
                attempt=attempt,
                rank=rank,
                output=str(member.folder / "output"),
            )

    def _must_wait_for_cards(self, run: Run) -> bool:
        """A node that was lost comes back empty, though a gang may still be stopping on it."""
        leaving = (each for each in self._runs.values() if each.is_stopping_gang)
        return any(each.cards() & run.cards() and each.alive() for each in leaving)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def save(self) -> None:
        runs = [run.stored | {"over": True} for run in self._dying]
        runs += (run.stored | {"over": False} for run in self._runs.values())
        record = {
            "format": FORMAT,
            "of": [self._pool, self.node],
            "offset": self.offset,
            "runs": runs,
        }
        write_whole(self._folder / "runs.json", json.dumps(record))
        self._changed = False

    def _load(self, path: Path) -> None:
        record = json.loads(path.read_text())
        if record["format"] > FORMAT or record["of"] != [self._pool, self.node]:
            raise RackfitError(f"{self._folder} is another node's or pool's, or a later release's.")
        self.offset = record["offset"]
        for stored in record["runs"]:
            reply = json_format.ParseDict(stored["reply"], ServerReply())
            run = Run(
                self.folders.root / stored["folder"],
                reply,
                self.node,
                identity=stored.get("identity", False),
            )
            if stored["over"]:
                self._dying.append(run)
            else:
                self._runs[reply.task] = run
