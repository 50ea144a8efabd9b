"""One member's processes. All that is known of them is in its folder, where a new agent looks."""

import fcntl
import json
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

import psutil

from rackfit.agent.cgroups import Cgroup
from rackfit.agent.keeper import RELAYED
from rackfit.agent.order import FOLDER_VARIABLE, Ending, Order
from rackfit.agent.processes import descendants, signal_all, signal_each
from rackfit.agent.spawner import Spawner
from rackfit.agent.starting import tell_engine
from rackfit.executing.output_files import read_output
from rackfit.plumbing.private_files import open_privately, reserve_room
from rackfit_bus.sealing import MAX_PART_BYTES
from rackfit_proto import Finish
from rackfit_proto.output_pb2 import OutputPart

_ASKED_BY: Final = {relayed: sent for sent, relayed in RELAYED.items()}


class Member:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = str(folder / "lock")  # It is tried at every step, where a `Path` is too slow.
        self._launched = self._over = False  # Once true, either stays so.
        self._last_sent: signal.Signals | None = None

    @property
    def launched(self) -> bool:
        self._launched = self._launched or (self.folder / "order.json").exists()
        return self._launched

    def launch(self, order: Order, spawner: Spawner) -> None:
        """The order is on disk first: a crash can lose a launch, and never doubles one."""
        (self.folder / "work").mkdir(0o700, exist_ok=True)
        for name in "pids", "exit":
            reserve_room(self.folder / name)
        with open_privately(self.folder / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            order.save(self.folder / "order.json")
            self._last_sent = signal.SIGCONT
            spawner.spawn(self.folder, lock.fileno())

    def alive(self) -> bool:
        """It goes by the keeper's lock, since a process id may have been reused."""
        if self._over or not self.launched:
            return False
        try:
            lock = os.open(self._lock, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            finally:
                os.close(lock)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        self._over = True
        return False

    def send(self, number: signal.Signals) -> None:
        """Signals all its processes, once. Call it again and again: the keeper may not be ready."""
        if number == self._last_sent == signal.SIGCONT:
            return  # It runs, as it should. Its end is noticed where it is reported.
        if not self.alive():
            if self.launched:
                _ = self.ending  # This kills what a killed keeper left behind.
            return
        if number == self._last_sent or not (pids := self._pids()):
            return
        self._last_sent = number
        # They are listed first, since one that loses its parent may be hard to find.
        processes = descendants(pids["keeper"])
        with suppress(ProcessLookupError):
            os.kill(pids["keeper"], _ASKED_BY[number])
        if self._cgroup and number == signal.SIGKILL:
            self._cgroup.kill()
        elif self._cgroup:
            self._cgroup.freeze(number == signal.SIGSTOP)
        # The keeper signals the command's group. This reaches those that have left the group.
        signal_each((p for p in processes if not _is_in(p, pids["group"])), number)
        if number == signal.SIGTERM:  # A suspended process acts on it only when it goes on.
            signal_each(processes, signal.SIGCONT)
        elif not (self._order.image and self._order.engine == "docker"):  # Spare `docker pause`.
            signal_all(lambda: descendants(pids["keeper"]), number)

    @cached_property
    def ending(self) -> Ending:
        """Read it only once the member has been launched and is no longer alive."""
        with suppress(FileNotFoundError):
            return Ending.load(self.folder / "exit")
        if self._cgroup:
            self._cgroup.kill()
        signal_all(lambda: list(self._orphans()), signal.SIGKILL)
        if self._cgroup:
            self._cgroup.remove(wait_s=1)
        tell_engine(self._order, signal.SIGKILL)
        if not self._since_boot("lock"):
            return Ending(None, cause="its host was restarted")
        if self._pids():
            return Ending(None, cause="the process that watched over it was killed")
        return Ending(None, cause="the agent was interrupted while it launched it")

    @property
    def result(self) -> Finish.Result.ValueType:
        if self.ending.told_to_stop:
            return Finish.STOPPED
        return Finish.SUCCEEDED if self.ending.status == 0 else Finish.FAILED

    def output(self, offset: int) -> OutputPart:
        ended = self.launched and not self.alive()  # First, or the last words could be missed.
        offset, data, size = read_output(self.folder, offset, MAX_PART_BYTES)
        if ended:
            with suppress(FileNotFoundError):  # A full disk may have taken the end.
                size = max(size, Ending.load(self.folder / "exit").printed)
            offset = offset if data else max(offset, size)
        return OutputPart(
            offset=offset, data=data, size=size, ended=ended and offset + len(data) >= size
        )

    @cached_property
    def _order(self) -> Order:
        with suppress(FileNotFoundError):  # Somebody has deleted the folder.
            return Order.load(self.folder / "order.json")
        return Order([], {})

    @property
    def _cgroup(self) -> Cgroup | None:
        return Cgroup(Path(self._order.cgroup)) if self._order.cgroup else None

    def _orphans(self) -> Iterator[psutil.Process]:
        """With the keeper gone, its processes are known by their environment or its session."""
        pids = self._pids() if self._since_boot("pids") else {}
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (
                    pids
                    and _is_in(process, pids["group"])
                    and os.getsid(process.pid) == pids["keeper"]
                ) or process.environ().get(FOLDER_VARIABLE) == str(self.folder):
                    yield from (process, *descendants(process.pid))

    def _pids(self) -> dict[str, int]:
        with suppress(FileNotFoundError, ValueError):  # A crash of the host can leave it empty.
            return dict(json.loads((self.folder / "pids").read_text()))
        return {}

    def _since_boot(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return (self.folder / name).stat().st_mtime > psutil.boot_time()
        return True


def _is_in(process: psutil.Process, group: int) -> bool:
    with suppress(OSError):
        return os.getpgid(process.pid) == group
    return False
