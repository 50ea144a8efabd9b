"""What to launch, stop and report, from the latest reply on each task that was placed here."""

import json
import re
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import structlog
from google.protobuf import json_format

from rackfit.agent.keeper import write_whole
from rackfit.agent.member import Member
from rackfit.folder_lock import lock_folder
from rackfit_proto import Event, Finish, ServerReply, State, TaskRef
from rackfit_proto.errors import RackfitError

FORMAT: Final = 1
# The placer waits 30 seconds past any grace. This leaves 10 for SIGTERM, and 20 for the report.
_KILL_BEFORE_DEADLINE_S: Final = 20
_REPEAT_S: Final = 10

log = structlog.get_logger()


class Run:
    """One attempt of one task, as far as it is on this node."""

    def __init__(self, folder: Path, reply: ServerReply, node: str) -> None:
        self.folder, self.reply = folder, reply
        ranks = (rank for rank, seat in enumerate(reply.placements) if seat.node == node)
        self.members = {rank: Member(folder / f"member-{rank}") for rank in ranks}
        self.over = False  # The placer has given its room to others, or may.
        self.reported: tuple[Event, float] | None = None

    def alive(self) -> bool:
        return any(member.alive() for member in self.members.values())

    def send(self, number: signal.Signals) -> None:
        for member in self.members.values():
            member.send(number)


class Executor:
    def __init__(self, node: str, folder: Path, pool: str) -> None:
        self._node, self._pool, self._folder = node, pool, folder.resolve()
        self.offset: int | None = None  # Of the first reply that it has not seen.
        self._runs: dict[str, Run] = {}
        self._dying: list[Run] = []
        self._changed = False
        self._lock = lock_folder(folder, "agent", 0o700)
        if (self._folder / "runs.json").exists():
            self._load()

    @property
    def busy(self) -> bool:
        return bool(self._runs or self._dying)

    def see(self, reply: ServerReply, offset: int) -> None:
        if not reply.revision or reply.state == State.REJECTED:
            return  # About no task, or about none that was ever placed.
        run = self._runs.get(reply.task)
        if run and reply.placements and reply.attempt == run.reply.attempt:
            run.reply, self._changed = reply, True
            return
        if run:
            run.over, self._changed = True, True
            self._dying.append(self._runs.pop(reply.task))
        here = any(seat.node == self._node for seat in reply.placements)
        if here and reply.state == State.PLACED and reply.request.command:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reply.task)[:100]
            folder = self._folder / "tasks" / f"{offset}-{name}"
            self._runs[reply.task], self._changed = Run(folder, reply, self._node), True

    def disown_started(self) -> None:
        """With no records of its own, it cannot know that these were not launched before."""
        self._runs = {
            name: run for name, run in self._runs.items() if run.reply.state == State.PLACED
        }

    def step(self) -> Iterator[Event]:
        """Acts on the replies seen so far, which must be all that there are."""
        for run in self._dying:
            run.send(signal.SIGKILL)
        dying = [run for run in self._dying if run.alive()]
        self._dying, self._changed = dying, self._changed or dying != self._dying
        if self._changed:
            self.save()
        for run in self._runs.values():
            event = self._tend(run)
            if event and (
                not run.reported or run.reported[0] != event or run.reported[1] < time.monotonic()
            ):
                run.reported = event, time.monotonic() + _REPEAT_S
                yield event

    def _tend(self, run: Run) -> Event | None:
        reply, members = run.reply, run.members.values()
        if reply.state == State.PLACED:
            return Event(started=TaskRef(task=reply.task, attempt=reply.attempt))
        if reply.state == State.RUNNING and not all(member.launched for member in members):
            if not self._dying:  # They may still hold its cards.
                self._launch(run)
            return None
        ended = [member for member in members if member.launched and not member.alive()]
        results = {member.result() for member in ended}
        if not run.alive() and (ended or reply.state == State.STOPPING):
            if len(ended) < len(members):
                results.add(Finish.STOPPED)
            result = next(
                r for r in (Finish.FAILED, Finish.STOPPED, Finish.SUCCEEDED) if r in results
            )
            return Event(
                finish=Finish(
                    task=reply.task, attempt=reply.attempt, result=result, node=self._node
                )
            )
        if Finish.FAILED in results:
            run.send(signal.SIGKILL)
        elif reply.state == State.STOPPING:
            late = time.time() >= reply.deadline.seconds - _KILL_BEFORE_DEADLINE_S
            run.send(signal.SIGKILL if late else signal.SIGTERM)
        else:
            run.send(signal.SIGSTOP if reply.state == State.SUSPENDED else signal.SIGCONT)
        return None

    def _launch(self, run: Run) -> None:
        reply = run.reply
        for rank, member in run.members.items():
            if member.launched:
                continue
            env = {
                "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # The order of nvidia-smi's indexes.
                "CUDA_VISIBLE_DEVICES": ",".join(map(str, reply.placements[rank].gpus)),
                "RANK": str(rank),
                "WORLD_SIZE": str(len(reply.placements)),
                "MASTER_ADDR": reply.name,
                "RACKFIT_TASK": reply.task,
                "RACKFIT_ATTEMPT": str(reply.attempt),
            }
            member.launch(reply.request.command, env)
            log.info(
                "launched",
                task=reply.task,
                attempt=reply.attempt,
                rank=rank,
                output=str(member.folder / "output"),
            )

    def save(self) -> None:
        runs = [
            {
                "folder": run.folder.name,
                "reply": json_format.MessageToDict(run.reply),
                "over": run.over,
            }
            for run in (*self._dying, *self._runs.values())
        ]
        record = {
            "format": FORMAT,
            "of": [self._pool, self._node],
            "offset": self.offset,
            "runs": runs,
        }
        write_whole(self._folder / "runs.json", json.dumps(record))
        self._changed = False

    def _load(self) -> None:
        record = json.loads((self._folder / "runs.json").read_text())
        if record["format"] > FORMAT or record["of"] != [self._pool, self._node]:
            raise RackfitError(f"{self._folder} is another node's or pool's, or a later release's.")
        self.offset = record["offset"]
        for stored in record["runs"]:
            reply = json_format.ParseDict(stored["reply"], ServerReply())
            run = Run(self._folder / "tasks" / stored["folder"], reply, self._node)
            run.over = stored["over"]
            if run.over:
                self._dying.append(run)
            else:
                self._runs[reply.task] = run
