"""The folders of tasks' attempts: finding one again for its output, and deleting old ones."""

import json
import os
import re
import shutil
import stat
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from rackfit.executing.output_server import Owner
from rackfit.plumbing.private_files import write_whole

_LABEL: Final = "attempt.json"
_PASSABLE: Final = 0o711  # A task that runs as another user must get through to its own folders.


class Label(NamedTuple):
    task: str
    attempt: int
    owner: Owner

    @property
    def text(self) -> str:
        return json.dumps(self)


class _Ended(NamedTuple):
    time: float
    size: int


class Folders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._found: dict[Label, Path] = {}
        self._ended: dict[str, _Ended] = {}

    def path_for(self, task: str, offset: int) -> Path:
        """`offset` is that of the reply that placed it, so no two attempts share a folder."""
        return self.root / f"{offset}-{_in_a_path(task)}"

    def make(self, member: Path, label: Label, *, for_other_user: bool) -> None:
        if for_other_user:
            self._let_others_through()
        for folder in self.root, member.parent, member:
            if not folder.is_dir():
                folder.mkdir(0o700)
            if for_other_user:
                folder.chmod(_PASSABLE)
        write_whole(member.parent / _LABEL, label.text, durable=False)
        self._found.pop(label, None)

    def _let_others_through(self) -> None:
        """What an earlier release wrote was private only because nobody could get this far."""
        top = self.root.parent
        if not top.stat().st_mode & stat.S_IXOTH:
            for path in *top.iterdir(), *(self.root.iterdir() if self.root.is_dir() else ()):
                path.chmod(path.stat().st_mode & stat.S_IRWXU)
            top.chmod(_PASSABLE)

    def find(self, label: Label) -> Path | None:
        """The latest, since a name can be used again."""
        if (known := self._found.get(label)) and known.exists():
            return known
        named = self.root.glob(f"[0-9]*-{_in_a_path(label.task)}")
        for folder in sorted(named, key=lambda each: (len(each.name), each.name), reverse=True):
            with suppress(OSError):
                if (folder / _LABEL).read_text() == label.text:
                    self._found[label] = folder
                    return folder
        return None

    def sweep(self, in_use: Collection[str], since: float, keep_s: float, keep_bytes: int) -> int:
        """Deletes the oldest, and gives their number. `in_use` was true at the time `since`.

        A folder with no label is spared: the first release promised to keep what tasks left there.
        """
        ended = {}
        for folder in self.root.iterdir() if self.root.is_dir() else ():
            with suppress(OSError):
                if folder.name not in in_use and (folder / _LABEL).stat().st_mtime < since - 1:
                    ended[folder.name] = self._ended.get(folder.name) or _measure(folder)
        total, deleted = sum(each.size for each in ended.values()), 0
        for name in sorted(ended, key=lambda name: ended[name].time):
            if total <= keep_bytes and ended[name].time > time.time() - keep_s:
                break
            _delete(self.root / name)
            total, deleted = total - ended.pop(name).size, deleted + 1
        self._ended, self._found = ended, {}
        return deleted


def _in_a_path(task: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", task)[:100]


def _measure(folder: Path) -> _Ended:
    """A member's folder last changes when its keeper writes how it ended."""
    size = 0
    for parent, folders, files in os.walk(folder):
        for name in *folders, *files:
            with suppress(OSError):
                size += Path(parent, name).lstat().st_blocks * 512
    return _Ended(max(each.lstat().st_mtime for each in folder.iterdir()), size)


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.geteuid() and folder.exists():  # A task may have left folders that are read-only.
        for parent, folders, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in folders):
                with suppress(OSError):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
