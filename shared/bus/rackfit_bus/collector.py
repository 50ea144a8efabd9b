"""Keeping Python's garbage collector from stopping a process that holds a large pool."""

import gc
import time
from typing import Final

_LONGEST_SCAN_S: Final = 0.05
_began_s = 0.0


def pace_the_collector() -> None:
    """Deciding makes many objects and few cycles, so the collector's default pace is waste.

    What outlives a slow collection is frozen, which keeps it out of every later one. It is still
    freed when nothing refers to it, unless it is part of a cycle.
    """
    gc.set_threshold(50_000, 1, 1)
    if _freeze_if_slow not in gc.callbacks:
        gc.callbacks.append(_freeze_if_slow)


def collect_everything() -> None:
    """For when a core has been dropped, which is full of cycles."""
    gc.unfreeze()
    gc.collect()


def _freeze_if_slow(phase: str, about: dict[str, int]) -> None:
    global _began_s
    if phase == "start":
        _began_s = time.thread_time()
    elif about["generation"] == 2 and time.thread_time() - _began_s > _LONGEST_SCAN_S:
        gc.freeze()
