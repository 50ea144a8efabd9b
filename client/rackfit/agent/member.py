"""One member's process. All that is known of it is in its folder, so a new agent finds it again."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from rackfit.agent import keeper
from rackfit_proto import Finish

_ASKED_BY = {relayed: sent for sent, relayed in keeper.RELAYED.items()}


class Member:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._keeper: subprocess.Popen[bytes] | None = None
        self._last_sent: signal.Signals | None = None

    @property
    def launched(self) -> bool:
        return (self.folder / "order.json").exists()

    def launch(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """The order is on disk first: a crash can lose a launch, and never doubles one."""
        (self.folder / "work").mkdir(parents=True, exist_ok=True)
        keeper.write_whole(
            self.folder / "order.json", json.dumps({"command": list(command), "env": env})
        )
        with (
            (self.folder / "lock").open("a") as lock,
            (self.folder / "output").open("ab") as output,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", keeper.__file__],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def alive(self) -> bool:
        """By its keeper's lock, since a process id may have been reused."""
        if self._keeper:
            return self._keeper.poll() is None
        try:
            with (self.folder / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def send(self, number: signal.Signals) -> None:
        """Once. Until the keeper is listening it does nothing, so ask again."""
        if number != self._last_sent and self.alive() and (pids := self._read("pids")):
            with suppress(ProcessLookupError):
                os.kill(pids["keeper"], _ASKED_BY[number])
                if number == signal.SIGTERM:  # A suspended process acts on it only when it goes on.
                    os.kill(pids["keeper"], signal.SIGCONT)
            self._last_sent = number

    def result(self) -> Finish.Result.ValueType:
        """Once it is not alive."""
        ending = self._read("exit")
        if not ending:
            self._kill_orphan()
            return Finish.FAILED
        if ending["told_to_stop"]:
            return Finish.STOPPED
        return Finish.FAILED if ending["status"] else Finish.SUCCEEDED

    def _kill_orphan(self) -> None:
        """Its keeper was killed. The command is known by its session, which was the keeper's."""
        pids = self._read("pids")
        if pids and (self.folder / "pids").stat().st_mtime > psutil.boot_time():
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(pids["group"]) == pids["keeper"]:
                    os.killpg(pids["group"], signal.SIGKILL)

    def _read(self, name: str) -> dict[str, int]:
        try:
            return dict(json.loads((self.folder / name).read_text()))
        except FileNotFoundError:
            return {}
