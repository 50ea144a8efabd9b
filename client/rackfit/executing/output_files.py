"""A member's output on disk: its beginning and its end, within a limit.

It is cut into four files of equal size at most. `output` is the first, and stays. The others are
named by the offset at which they begin, and the oldest of them goes when a new one is needed.
"""

from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from rackfit.plumbing.private_files import open_privately

FIRST: Final = "output"
_FILES: Final = 4


class OutputWriter:
    def __init__(self, folder: Path, limit: int) -> None:
        self.printed = 0
        self._folder, self._file_bytes = folder, max(limit // _FILES, 1)
        self._file: BinaryIO | None = None
        self._room = 0
        self._later: deque[Path] = deque()
        with suppress(OSError):
            self._next_file()

    def write(self, data: bytes) -> None:
        """What a full disk does not take is dropped, so that the task need not fail or wait."""
        end = self.printed + len(data)
        try:
            while data:
                file = self._file if self._file and self._room else self._next_file()
                size = file.write(data[: self._room])
                self.printed, self._room, data = self.printed + size, self._room - size, data[size:]
        except OSError:
            if (
                self._room == self._file_bytes and self._later
            ):  # It must not push out one with data.
                with suppress(OSError):
                    self._later.pop().unlink()
            self.printed, self._room = end, 0

    def _next_file(self) -> BinaryIO:
        if self._file:
            self._file.close()
        if len(self._later) == _FILES - 1:
            self._later.popleft().unlink(missing_ok=True)
        path = self._folder / (f"{FIRST}.{self.printed}" if self.printed else FIRST)
        self._file, self._room = open_privately(path), self._file_bytes
        self._later += [path] * bool(self.printed)
        return self._file


class Piece(NamedTuple):
    offset: int
    data: bytes
    size: int  # Where the last file ends.


def read_output(folder: Path, offset: int, most: int) -> Piece:
    """From the first byte that is kept at or after `offset`, which counts back if negative."""
    while True:
        with suppress(FileNotFoundError):  # The writer has just deleted a file.
            return _read(folder, offset, most)


def _read(folder: Path, offset: int, most: int) -> Piece:
    files = sorted(
        (int(path.suffix[1:] or 0), path.lstat().st_size, path)
        for path in folder.glob(f"{FIRST}*")
        if path.stem == FIRST and (path.suffix[1:] or "0").isdecimal() and not path.is_symlink()
    )
    size = files[-1][0] + files[-1][1] if files else 0
    offset = max(size + offset, 0) if offset < 0 else offset
    for start, length, path in files:
        if length and offset < start + length:
            offset = max(offset, start)
            with path.open("rb") as file:
                file.seek(offset - start)
                return Piece(offset, file.read(min(most, start + length - offset)), size)
    return Piece(offset, b"", size)
