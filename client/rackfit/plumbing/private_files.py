"""Writing files that no other user may read."""

import os
from pathlib import Path
from typing import BinaryIO


def open_privately(path: Path) -> BinaryIO:
    """For writing from its start, with no buffer. What it holds stays until it is overwritten."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0)


def draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.new")


def reserve_room(path: Path) -> None:
    """So that a short text can be written there even if the disk has filled up by then."""
    with open_privately(draft_of(path)) as draft:
        draft.write(b" ")


def write_whole(path: Path, text: str, *, durable: bool = True) -> None:
    """The file is there in full or not at all; if `durable`, even after a crash of the host."""
    # A draft that exists is overwritten in place, which works on a full disk too.
    with os.fdopen(os.open(draft_of(path), os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(text)
        file.truncate()
        if durable:
            os.fsync(file.fileno())
    draft_of(path).replace(path)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
