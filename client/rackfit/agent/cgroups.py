"""Linux's cgroup v2: one for each member, beneath one that is the agent's to use."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

_CONTROLLERS: Final = ("cpu", "memory")
_OWN_LEAF: Final = "agent"  # A cgroup that has children with limits can hold no process itself.
_PERIOD_US: Final = 100_000
_LEAST_QUOTA_US: Final = 1000


class NotDelegatedError(Exception):
    pass


def take_delegated(given: Path | None, proc: Path = Path("/proc/self")) -> Path:
    """Prepares the given cgroup, or else the agent's own if no other program shares that."""
    try:
        base = given or _own(proc)
        available = (base / "cgroup.controllers").read_text().split()
        if missing := [name for name in _CONTROLLERS if name not in available]:
            raise NotDelegatedError(f"{base} has no {' or '.join(missing)} controller")
        inside = (base / "cgroup.procs").read_text().split()
        if not (base / "cgroup.type").exists() or set(inside) - {str(os.getpid())}:
            raise NotDelegatedError(f"other programs run in {base}")
        if inside:
            (base / _OWN_LEAF).mkdir(exist_ok=True)
            Cgroup(base / _OWN_LEAF).join()
        (base / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in _CONTROLLERS))
    except OSError as error:
        raise NotDelegatedError(f"{error.filename or 'its cgroup'}: {error.strerror}") from None
    return base


def _own(proc: Path) -> Path:
    paths = [line[3:] for line in (proc / "cgroup").read_text().splitlines() if line[:3] == "0::"]
    for line in (proc / "mountinfo").read_text().splitlines():
        _, _, _, root, mount, *_ = line.split()
        if " - cgroup2 " in line and paths and Path(paths[0]).is_relative_to(root):
            own = mount / Path(paths[0]).relative_to(root)
            return own.parent if own.name == _OWN_LEAF else own
    raise NotDelegatedError("cgroup v2 is not mounted")


class Cgroup:
    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self, milli_cpu: int, memory: int) -> None:
        """What a task did not ask for is not limited."""
        self._path.mkdir(exist_ok=True)
        if milli_cpu:
            quota_us = max(milli_cpu * _PERIOD_US // 1000, _LEAST_QUOTA_US)
            self._write("cpu.max", f"{quota_us} {_PERIOD_US}")
        if memory:
            self._write("memory.max", memory)
            with suppress(OSError):  # Not every kernel counts swap.
                self._write("memory.swap.max", 0)
        # A launcher that has lost one worker could otherwise hold its cards until its time limit.
        self._write("memory.oom.group", 1)

    def join(self) -> None:
        self._write("cgroup.procs", os.getpid())

    def freeze(self, frozen: bool) -> None:
        with suppress(OSError):
            self._write("cgroup.freeze", int(frozen))

    def kill(self) -> None:
        with suppress(OSError):  # Before Linux 5.14, the signals that are also sent must do.
            self._write("cgroup.kill", 1)

    def remove(self, wait_s: float = 0) -> None:
        """With any that the task made beneath it. Killed processes take a moment to leave."""
        give_up_at = time.monotonic() + wait_s
        while self._number("cgroup.events", "populated") and time.monotonic() < give_up_at:
            time.sleep(0.01)
        for folder, _, _ in os.walk(self._path, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()

    @property
    def ran_out_of_memory(self) -> bool:
        return bool(self._number("memory.events", "oom_kill"))

    @property
    def peak_memory(self) -> int | None:
        return self._number("memory.peak")

    @property
    def cpu_ms(self) -> int | None:
        used_us = self._number("cpu.stat", "usage_usec")
        return None if used_us is None else used_us // 1000

    def _number(self, file: str, key: str = "") -> int | None:
        with suppress(OSError, ValueError):
            words = (self._path / file).read_text().split()
            return int(words[words.index(key) + 1 if key else 0])
        return None

    def _write(self, file: str, value: object) -> None:
        (self._path / file).write_text(str(value))
