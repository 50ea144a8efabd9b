"""Finding and signalling all the processes of a task."""

import ctypes
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final

import psutil

_MAX_ROUNDS: Final = 20
_LIBC: Final = ctypes.CDLL(None)


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def signal_each(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def signal_all(find: Callable[[], Iterable[psutil.Process]], number: signal.Signals) -> None:
    """It looks again until it finds nothing new, since a process may fork before its signal."""
    signalled: set[psutil.Process] = set()
    for _ in range(_MAX_ROUNDS):
        if not (fresh := set(find()) - signalled):
            return
        signal_each(fresh, number)
        signalled |= fresh
