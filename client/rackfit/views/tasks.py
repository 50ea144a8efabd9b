"""The tasks that have not ended: those that wait, in their order, and then those on nodes."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final, NamedTuple

from rackfit.live.attempts import attempt_in
from rackfit.plumbing import periods
from rackfit.views.reply_text import where
from rackfit.views.task_json import task_json
from rackfit_placer.core.view import Shape, View
from rackfit_proto import State
from rackfit_proto.host_ranges import expand
from rackfit_proto.units import MILLI, SECOND_NS, bytes_quantity, decimal_text, to_ns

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
    account: str = ""
    array: str = ""  # Of an element.
    start: str | None = None  # An estimate, where one was asked for and time limits allow it.


class Selection(NamedTuple):
    """What is empty selects all."""

    # Words, each a part of the name, user, QoS or account, in any case. One that is a whole user,
    # QoS or account matches only whole words, so `al` finds nothing of alice's.
    search: str = ""
    user: str = ""
    qos: str = ""
    node: str = ""  # A name or a host range.
    waiting: bool | None = None
    account: str = ""  # With those beneath it.


class Page(NamedTuple):
    rows: list[TaskRow]
    matches: int


class TaskList:
    """Make a new one when the pool has changed. Only the rows that are shown are explained."""

    def __init__(self, pool: View) -> None:
        self._pool = pool
        waiting, on_nodes = pool.waiting_tasks(), pool.tasks_on_nodes()
        self.waiting, self.on_nodes = len(waiting), len(on_nodes)
        self._names = waiting + on_nodes

    def page(
        self, selection: Selection, start: int = 0, size: int | None = None, *, folded: bool = False
    ) -> Page:
        """If `folded`, the elements of an array that match are one row."""
        matches, arrays = self._matching(selection), defaultdict[str, list[int]](list)
        if folded and self._pool.has_live_arrays:
            for index in matches:
                arrays[self._pool.array_of(self._names[index])].append(index)
            matches = sorted([*arrays.pop("", ()), *(each[0] for each in arrays.values())])
        rows = [self._row(index) for index in matches[start : start + size if size else None]]
        return Page(
            [self._folded(r, arrays[r.array]) if r.array in arrays else r for r in rows],
            len(matches),
        )

    def with_starts(self, rows: list[TaskRow]) -> tuple[list[TaskRow], bool]:
        """Also whether the estimates are all that time limits allow."""
        names = [self._names[row.position - 1] if row.position else None for row in rows]
        starts_ns, complete = self._pool.estimates(list(filter(None, names)))
        moments = {name: periods.as_datetime(at_ns) for name, at_ns in starts_ns.items()}
        texts = {name: f"{moment:%Y-%m-%dT%H:%M:%SZ}" for name, moment in moments.items()}
        return [
            r._replace(start=texts.get(n or "")) for r, n in zip(rows, names, strict=True)
        ], complete

    def as_json(self, row: TaskRow) -> dict[str, Any]:
        """The row's own fields stand beside the shape that all commands share."""
        reply = self._pool.reply(row.task)
        reply.record.CopyFrom(self._pool.attempt_so_far(row.task))
        return task_json(attempt_in(reply), time.time_ns(), reply.endpoint) | row._asdict()

    def _folded(self, first: TaskRow, indexes: list[int]) -> TaskRow:
        waiting = sum(index < self.waiting for index in indexes)
        parts = (
            f"{len(indexes) - waiting} on nodes" * (len(indexes) > waiting),
            f"{waiting} waiting for {first.reason}" * bool(waiting),
        )
        state = "RUNNING" if len(indexes) > waiting else first.state
        return first._replace(
            task=f"{first.array}_*", state=state, where=", ".join(filter(None, parts))
        )

    @cached_property
    def _texts(self) -> list[str]:
        pairs = zip(self._names, map(self._pool.request_of, self._names), strict=True)
        return [
            f"{name} {request.user} {request.qos} {request.account}".lower()
            for name, request in pairs
        ]

    def _matching(self, selection: Selection) -> Sequence[int]:
        """As indexes: an object for each of 100,000 tasks would set the collector off."""
        search, user, qos, node, waiting, account = selection
        tasks, request_of = self._names, self._pool.request_of
        first = self.waiting if waiting is False else 0
        matches: Sequence[int] = range(first, self.waiting if waiting else len(tasks))
        if node:
            names = [node] if node in self._pool.fleet else expand(node)
            there = {task for name in names for task in self._pool.fleet.tasks_on(name)}
            matches = [index for index in matches if tasks[index] in there]
        if user:
            matches = [index for index in matches if request_of(tasks[index]).user == user]
        if qos := qos.lower():
            matches = [index for index in matches if request_of(tasks[index]).qos == qos]
        if account:
            within = self._pool.accounts.subtree(account.lower())
            matches = [index for index in matches if request_of(tasks[index]).account in within]
        for word in search.lower().split():
            matches = [index for index in matches if word in self._texts[index]]
            if word in self._owners:
                matches = [index for index in matches if self._has_whole(tasks[index], word)]
        return matches

    @cached_property
    def _owners(self) -> set[str]:
        requests = map(self._pool.request_of, self._names)
        owners = {(request.user, request.qos, request.account) for request in requests}
        return {name.lower() for names in owners for name in names}

    def _has_whole(self, name: str, word: str) -> bool:
        request = self._pool.request_of(name)
        return word in (request.user.lower(), request.qos, request.account) or word in re.split(
            r"[\W_]+", name.lower()
        )

    def _row(self, index: int) -> TaskRow:
        name = self._names[index]
        request, reply = self._pool.request_of(name), self._pool.status(name, outlook=False)
        return TaskRow(
            index + 1 if index < self.waiting else None,
            name,
            request.user,
            request.qos,
            State.Name(reply.state),
            max(time.time_ns() - to_ns(reply.time), 0) // SECOND_NS,
            asks_text(request.shape),
            where(reply),
            reply.reason,
            reply.error,
            request.account,
            reply.element.array,
        )


def asks_text(shape: Shape) -> str:
    parts = [f"{decimal_text(shape.cpu, MILLI)} cpu"] if shape.cpu else []
    if shape.memory:
        parts.append(bytes_quantity(shape.memory))
    if cards := shape.cards:
        model = "|".join(sorted(cards.filter.models)[:_SHOWN_MODELS]) or "gpu"
        count = decimal_text(cards.cards * cards.milli, MILLI)
        parts.append(f"{f'{bytes_quantity(cards.memory)} of' if cards.memory else count} {model}")
    if slices := shape.slices:
        parts.append(f"{slices.cards} {slices.filter.profile}")
    text = ", ".join(parts)
    text = f"{shape.members} x ({text})" if shape.members > 1 else text
    required = shape.closeness and shape.closeness.required
    return f"{text} in one {required}" if required else text
