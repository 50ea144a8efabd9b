"""`rackfit run` and `rackfit logs`."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.errors import Status, with_kafka
from rackfit.cli.options import PoolName, Timeout, option, with_cluster, with_options
from rackfit.cli.submit import TaskName, TaskOptions, tasks_given
from rackfit.plumbing.terminal import notice
from rackfit_proto import ServerReply, State
from rackfit_proto.errors import InvalidInputError

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster

Raw = Annotated[bool, option("--raw", "Let the output's colours and controls reach a terminal.")]
_BY_SIGNAL = 128  # As in a shell, plus the signal's number.


@with_cluster
def logs(
    cluster: "Cluster",
    task: Annotated[str, typer.Argument(help="Its name.")],
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Go on until it has ended.", show_envvar=False),
    ] = False,
    member: Annotated[int, option("--member", "Of a gang, from 0.", min=0)] = 0,
    attempt: Annotated[
        int | None, option("--attempt", "From 1; by default the last.", min=1)
    ] = None,
    tail: Annotated[
        str | None, option("--tail", "Only so much of its end: 4Ki.", metavar="SIZE")
    ] = None,
    raw: Raw = False,
    pool: PoolName = "default",
    timeout: Timeout = 60,
) -> None:
    """Print what a task has written to its standard output and error."""
    from rackfit.client import AsyncClient
    from rackfit.formats.task_fields import named_size
    from rackfit.plumbing.task_output import OutputPrinter

    size, printer = None if tail is None else named_size("--tail", tail), OutputPrinter(raw=raw)
    if size == 0:
        raise InvalidInputError("--tail must be more than 0.")

    async def read() -> None:
        async with AsyncClient._on(cluster, pool, timeout) as client:
            client._warn = notice
            pieces = client.logs(task, member=member, attempt=attempt, follow=follow, tail=size)
            async for piece in pieces:
                printer.write(piece)

    try:
        with_kafka(cluster, read())
    finally:
        printer.end_line()


@with_cluster
@with_options("fields", TaskOptions)
def run(
    context: typer.Context,
    cluster: "Cluster",
    fields: TaskOptions,
    name: TaskName = None,
    raw: Raw = False,
    pool: PoolName = "default",
    timeout: Timeout = 60,
) -> None:
    """Submit a task, print its output, and exit with its code. Ctrl-C cancels it."""
    from rackfit.cli.attending import Attendant
    from rackfit.client import AsyncClient
    from rackfit.plumbing.task_output import OutputPrinter

    nothing = InvalidInputError("Say what to run, as in `rackfit run -- python3 train.py`.")
    if not (name or fields.script or fields.image or context.meta["command"] or context.args):
        raise nothing
    (task,) = tasks_given(context, fields, name)
    if not (task.command or task.image):
        raise nothing
    if task.HasField("array"):
        raise InvalidInputError("An array has no one output or exit code. Use `rackfit submit`.")

    async def attend() -> int:
        async with AsyncClient._on(cluster, pool, timeout, nameless=fields.user == "") as client:
            attendant = Attendant(client, task, OutputPrinter(raw=raw))
            return _exit_code(await attendant.attend(), attendant.interrupted_by)

    raise typer.Exit(with_kafka(cluster, attend()))


def _exit_code(reply: ServerReply, interrupted_by: signal.Signals | None) -> int:
    told = reply.record.exit
    if reply.state == State.FINISHED:
        return 0
    if interrupted_by:
        return _BY_SIGNAL + interrupted_by
    if told.signal:
        return min(_BY_SIGNAL + told.signal, 255)
    return told.code % 256 or Status.TASK_FAILED
