"""Choosing many tasks at once, by patterns and filters, and asking before acting on them."""

import dataclasses
import fnmatch
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from rackfit.cli.errors import Status, with_kafka
from rackfit.cli.options import option
from rackfit.plumbing.phrases import counted, some_of
from rackfit.plumbing.terminal import notice
from rackfit_proto import Event, ServerReply, State, TaskRef
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.slurm_values import items
from rackfit_proto.states import ENDED, ON_NODES

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster
    from rackfit_placer.core.view import KnownTask, View

# The states in which each command does anything.
_ACTS_ON: Final = {
    "cancel": {State.QUEUED, *ON_NODES},
    "hold": {State.QUEUED},
    "release": {State.QUEUED},
    "requeue": {*ON_NODES, *ENDED},
}


def _filter(flag: str, text: str, metavar: str | None = "NAME") -> Any:
    return option(flag, text, metavar=metavar, rich_help_panel="Many at once")


@dataclasses.dataclass(frozen=True)
class Filters:
    user: Annotated[str | None, _filter("--user", "Only this user's.")] = None
    account: Annotated[str | None, _filter("--account", "Only those in or beneath it.")] = None
    qos: Annotated[str | None, _filter("--qos", "Only those of this QoS.")] = None
    state: Annotated[list[str] | None, _filter("--state", "Only those in it: failed,timeout.")] = (
        None
    )
    yes: Annotated[bool, _filter("--yes", "Do not ask first on a terminal.", None)] = False

    @property
    def narrows(self) -> bool:
        return any(each is not None for each in (self.user, self.account, self.qos, self.state))


def chosen_tasks(
    kind: str, words: list[str], filters: Filters, cluster: "Cluster", pool: str, timeout: float
) -> list[str]:
    """Plain names are taken as they are, and need no right to read the pool's state."""
    from rackfit.live.pool_copy import read_view

    if not words and not filters.narrows:
        raise InvalidInputError("Give names or patterns, or --user, --account, --qos or --state.")
    patterns = [word for word in words if re.search(r"[*?\[]", word)]
    # A task's own name may look like a pattern.
    if not filters.narrows and (
        not patterns or with_kafka(cluster, _are_names(cluster, pool, patterns, timeout))
    ):
        return words
    states = _states(filters.state)
    view = with_kafka(cluster, read_view(cluster, cluster.pool(pool)))
    names, count = _matching(kind, words, filters, states, view)
    if not names:
        notice(f"No task that {kind} would act on matches.")
        # A name that no task has is an error, and this may have been meant as one.
        raise typer.Exit(0 if filters.narrows else Status.BAD_INPUT)
    notice(f"This matches {counted(count, 'task')}: {some_of(names)}.")
    if sys.stdin.isatty() and not filters.yes and not typer.confirm(f"{kind.title()}?", err=True):
        raise typer.Exit(Status.FAILURE)
    return names


async def _are_names(cluster: "Cluster", pool: str, words: list[str], timeout: float) -> bool:
    from rackfit.live.sender import Sender

    async with Sender(cluster, cluster.pool(pool), timeout) as sender:
        answers = await sender.ask([Event(status=TaskRef(task=word)) for word in words])
    return all(each.parse(ServerReply).state != State.UNKNOWN for each in answers)


def _states(texts: Iterable[str] | None) -> set[int] | None:
    if texts is None:
        return None
    known = {State.Name(state): state for state in sorted({State.QUEUED, *ON_NODES, *ENDED})}
    words = items(",".join(texts).upper())
    for word in words or [""]:
        if word not in known:
            raise InvalidInputError(
                f"There is no state {quoted(word)}; there are {', '.join(known)}."
            )
    return {known[word] for word in words}


def _matching(
    kind: str, words: list[str], filters: Filters, states: set[int] | None, view: "View"
) -> tuple[list[str], int]:
    """The names to send, and how many tasks they stand for. An array is sent whole if it can be."""
    literal = set(words)
    pattern = re.compile("|".join(map(fnmatch.translate, words or ["*"])))
    accounts = view.accounts.subtree(filters.account.lower()) if filters.account else {""}
    wanted = _ACTS_ON[kind] if states is None else _ACTS_ON[kind] & states

    def named(name: str) -> bool:
        return bool(name) and (name in literal or pattern.match(name) is not None)

    def matches(task: "KnownTask") -> bool:
        return (
            task.state in wanted
            and not task.is_array
            and (named(task.name) or named(task.array_name))
            and filters.user in (None, task.user)
            and (filters.account is None or task.account in accounts)
            and (filters.qos is None or task.qos == filters.qos.lower())
        )

    tasks = list(filter(matches, view.known_tasks()))
    names = (t.array_name if states is None and named(t.array_name) else t.name for t in tasks)
    chosen = list(dict.fromkeys(names))
    # Or a cancel would free room for a task that is cancelled next.
    return chosen[::-1] if kind == "cancel" else chosen, len(tasks)
