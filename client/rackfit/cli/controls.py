"""Daily controls on tasks."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.choosing import Filters, chosen_tasks
from rackfit.cli.errors import Status, exit_if_denied, with_kafka
from rackfit.cli.options import (
    AsJson,
    PoolName,
    Timeout,
    option,
    with_cluster,
    with_options,
)
from rackfit.errors import TaskError
from rackfit.plumbing.terminal import say
from rackfit.views.reply_text import one_line
from rackfit_proto import Attempt, Event, Outcome, ServerReply, State, TaskRef
from rackfit_proto.states import ENDED

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster

Names = Annotated[list[str], typer.Argument(help="Their names.")]


def _bulk_command(kind: str, text: str) -> Callable[..., None]:
    @with_cluster
    @with_options("filters", Filters)
    def command(
        cluster: "Cluster",
        filters: Filters,
        tasks: Annotated[
            list[str] | None, typer.Argument(help="Their names, or patterns such as 'sweep-*'.")
        ] = None,
        pool: PoolName = "default",
        as_json: AsJson = False,
        timeout: Timeout = 60,
    ) -> None:
        names = chosen_tasks(kind, tasks or [], filters, cluster, pool, timeout)
        _act(kind, names, cluster, pool, as_json, timeout)

    command.__doc__ = text
    return command


cancel = _bulk_command("cancel", "Cancel tasks.")
hold = _bulk_command("hold", "Keep waiting tasks from starting. They keep their place.")
release = _bulk_command("release", "Let held tasks start.")
requeue = _bulk_command("requeue", "Run tasks again. One that holds nodes is stopped first.")


@with_cluster
def finish(
    cluster: "Cluster",
    tasks: Names,
    pool: PoolName = "default",
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Report that tasks have succeeded, where no executor does. It frees their nodes."""
    _act("finish", tasks, cluster, pool, as_json, timeout)


@with_cluster
def update(
    cluster: "Cluster",
    tasks: Names,
    nice: Annotated[str | None, option("--nice", "Higher waits behind lower.", metavar="N")] = None,
    time_limit: Annotated[
        str | None, option("--time-limit", "From its placement: 90m or 2h.", metavar="TIME")
    ] = None,
    pool: PoolName = "default",
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Change the nice or the time limit of tasks that have not ended."""
    from rackfit import specs

    events = [Event(update=specs.update(name, nice, time_limit)) for name in tasks]
    _answer(events, cluster, pool, as_json, timeout)


@with_cluster
def status(
    cluster: "Cluster",
    tasks: Names,
    watch: Annotated[bool, option("--watch", "Print each change, until all have ended.")] = False,
    pool: PoolName = "default",
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Show tasks: where each is or was, and for one that waits its place and expected start."""
    from rackfit.client import AsyncClient
    from rackfit.live.attempts import attempt_in, with_forgotten
    from rackfit.views.status import print_statuses, status_json

    attempts: dict[str, Attempt] = {}

    def print_line(reply: ServerReply) -> None:
        attempt = attempts[reply.task] = attempt_in(reply, attempts.get(reply.task))
        say(status_json(reply, attempt) if as_json else one_line(reply))

    async def follow() -> None:
        async with AsyncClient._on(cluster, pool, timeout) as client:
            names = list(tasks)
            while names:
                try:
                    async for reply in client.watch(*names):
                        print_line(reply)
                    return
                except TaskError as error:  # The pool may have forgotten it.
                    print_line(await client.status(error.reply.task))
                    names = [
                        name
                        for name in names
                        if name not in attempts or attempts[name].state not in ENDED
                    ]

    if watch:
        with_kafka(cluster, follow())
        return
    events = [Event(status=TaskRef(task=name)) for name in tasks]
    replies = [outcome.reply for outcome in send_events(events, cluster, pool, timeout)]
    if any(reply.state == State.UNKNOWN for reply in replies):
        replies = with_kafka(cluster, with_forgotten(cluster, pool, replies))
    if as_json:
        for reply in replies:
            print(status_json(reply, attempt_in(reply)))
    else:
        print_statuses(replies)
    if any(reply.state == State.UNKNOWN for reply in replies):
        raise typer.Exit(Status.BAD_INPUT)


def _act(
    kind: str, tasks: list[str], cluster: "Cluster", pool: str, as_json: bool, timeout: float
) -> None:
    events = [Event() for _ in tasks]
    for event, name in zip(events, tasks, strict=True):
        getattr(event, kind).task = name
    _answer(events, cluster, pool, as_json, timeout)


def _answer(
    events: list[Event], cluster: "Cluster", pool: str, as_json: bool, timeout: float
) -> None:
    replies = [outcome.reply for outcome in send_events(events, cluster, pool, timeout)]
    show_replies(replies, as_json)
    exit_if_denied(replies)
    if any(reply.state == State.UNKNOWN or reply.refusal for reply in replies):
        raise typer.Exit(Status.BAD_INPUT)


def show_replies(replies: Sequence[ServerReply], as_json: bool) -> None:
    from rackfit.formats.eventlog import json_line
    from rackfit.views.report import print_replies

    if as_json:
        print(*map(json_line, replies), sep="\n")
    else:
        print_replies(replies)


def send_events(
    events: Sequence[Event], cluster: "Cluster", pool: str, timeout: float
) -> list[Outcome]:
    from rackfit.live.sender import Sender

    topics = cluster.pool(pool)

    async def outcomes() -> list[Outcome]:
        async with Sender(cluster, topics, timeout) as sender:
            return [each async for each in sender.send(enumerate(events, 1))]

    return with_kafka(cluster, outcomes())
