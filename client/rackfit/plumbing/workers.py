"""Handing slow work to another core."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Final, TypeVar

A = TypeVar("A")
B = TypeVar("B")

_AHEAD: Final = 4


def mapped_ahead(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """As `map`, with the next few worked on in a second process. `work` must be importable."""
    pending: deque[Future[B]] = deque()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _live_only_with_the_parent) as worker:
        try:
            for item in items:
                pending.append(worker.submit(work, item))
                if len(pending) > _AHEAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            worker.shutdown(cancel_futures=True)


def _live_only_with_the_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for both.
    threading.Thread(target=watch, daemon=True).start()
