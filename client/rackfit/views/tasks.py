"""The tasks that have not ended: those that wait, in their order, and then those on nodes."""

import time
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import Final, NamedTuple

from rackfit.reply_text import where
from rackfit_placer.core.claims import Shape
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.reasons import why_waiting
from rackfit_placer.core.replies import reply_for
from rackfit_placer.core.tasks import Task
from rackfit_proto import State
from rackfit_proto.scheduler_pb2 import QUEUED
from rackfit_proto.units import MILLI, SECOND_NS, bytes_quantity, decimal_text

_SHOWN_MODELS: Final = 3


class TaskRow(NamedTuple):
    position: int | None  # In the queue, from 1.
    task: str
    user: str
    qos: str
    state: str
    seconds: int  # In this state.
    asks: str
    where: str
    reason: str
    message: str


class Selection(NamedTuple):
    """What is empty selects all."""

    search: str = ""  # Words, each a part of the name, the user or the QoS, in any letter case.
    user: str = ""
    qos: str = ""
    node: str = ""
    waiting: bool | None = None


class Page(NamedTuple):
    rows: list[TaskRow]
    matches: int


class TaskList:
    """Make a new one when the pool has changed. Only the rows that are shown are explained."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        tasks = pool.tasks.by_name.values()
        self.waiting = sorted((t for t in tasks if t.state == QUEUED), key=pool.queue.place_of)
        self.on_nodes = sorted((t for t in tasks if t.seats), key=attrgetter("arrival"))[::-1]

    def page(self, selection: Selection, start: int = 0, size: int | None = None) -> Page:
        matches = list(self._matching(selection))
        shown = islice(matches, start, start + size if size else None)
        return Page([self._row(*each) for each in shown], len(matches))

    def _matching(self, selection: Selection) -> Iterator[tuple[int | None, Task]]:
        search, user, qos, node, waiting = selection
        words, qos = search.lower().split(), qos.lower()
        candidates: list[tuple[int | None, Task]] = []
        if waiting is not False and not node:
            candidates += enumerate(self.waiting, 1)
        if not waiting:
            there = self._pool.tasks_on.get(node, ())
            candidates += ((None, task) for task in self.on_nodes if not node or task in there)
        for position, task in candidates:
            claim = task.claim
            if (user and claim.user != user) or (qos and claim.qos != qos):
                continue
            text = words and f"{task.name} {claim.user} {claim.qos}".lower()
            if not text or all(map(text.__contains__, words)):
                yield position, task

    def _row(self, position: int | None, task: Task) -> TaskRow:
        reply = reply_for(task, why_waiting(self._pool, task) if position else None)
        return TaskRow(
            position,
            task.name,
            task.claim.user,
            task.claim.qos,
            State.Name(task.state),
            max(time.time_ns() - task.changed_ns, 0) // SECOND_NS,
            _asks(task.claim.shape),
            where(reply),
            reply.reason,
            reply.error,
        )


def _asks(shape: Shape) -> str:
    parts = [f"{decimal_text(shape.cpu, MILLI)} cpu"] if shape.cpu else []
    if shape.memory:
        parts.append(bytes_quantity(shape.memory))
    if cards := shape.cards:
        model = "|".join(sorted(cards.filter.models)[:_SHOWN_MODELS]) or "gpu"
        count = decimal_text(cards.cards * cards.milli, MILLI)
        parts.append(f"{f'{bytes_quantity(cards.memory)} of' if cards.memory else count} {model}")
    text = ", ".join(parts)
    return f"{shape.members} x ({text})" if shape.members > 1 else text
