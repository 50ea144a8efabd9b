"""`rackfit submit`."""

import contextlib
import dataclasses
import json
import os
import uuid
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from rackfit.cli.controls import show_replies
from rackfit.cli.errors import Status, exit_if_denied, with_kafka
from rackfit.cli.options import (
    AsJson,
    PoolName,
    Timeout,
    duration,
    option,
    with_cluster,
    with_options,
)
from rackfit.errors import ADVICE, RackfitTimeoutError
from rackfit.plumbing.terminal import notice
from rackfit.views.reply_text import one_line
from rackfit_proto import Principal, ServerReply, State, Task
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.roles import SIMULATOR
from rackfit_proto.states import ENDED, NOT_ACCEPTED

if TYPE_CHECKING:
    from rackfit.client import AsyncClient
    from rackfit_bus.kafka.clients import Cluster


def _field(flag: str, text: str, metavar: str | None = None) -> Any:
    return option(flag, text, metavar=metavar, rich_help_panel="The task")


Text = str | None
Texts = list[str] | None


@dataclasses.dataclass(frozen=True)
class TaskOptions:
    user: Annotated[
        Text, _field("--user", "By default your token's, or your login name.", "NAME")
    ] = None
    qos: Annotated[Text, _field("--qos", "The account's default, or normal.", "NAME")] = None
    account: Annotated[Text, _field("--account", "Your default one by default.", "NAME")] = None
    never_borrow: Annotated[
        bool | None, _field("--never-borrow", "Wait for the account's own guarantee.")
    ] = None
    cpus: Annotated[Text, _field("--cpus", "Such as 4 or 500m.", "AMOUNT")] = None
    memory: Annotated[Text, _field("--memory", "Such as 16Gi.", "SIZE")] = None
    storage: Annotated[Text, _field("--storage", "Such as 100Gi.", "SIZE")] = None
    gpus: Annotated[Text, _field("--gpus", "Whole cards, or a share such as 0.5.", "N")] = None
    gpu_memory: Annotated[Text, _field("--gpu-memory", "So much of one card.", "SIZE")] = None
    gpu_model: Annotated[Texts, _field("--gpu-model", "Any of these: a100,h100.", "NAMES")] = None
    gpu_profile: Annotated[
        Text, _field("--gpu-profile", "MIG slices such as 1g.10gb; --gpus counts them.", "NAME")
    ] = None
    min_card_memory: Annotated[
        Text, _field("--min-card-memory", "Only cards so large.", "SIZE")
    ] = None
    time_limit: Annotated[Text, _field("--time-limit", "90m, 2h or 1-12:00:00.", "TIME")] = None
    max_wait: Annotated[Text, _field("--max-wait", "Give up if queued so long.", "TIME")] = None
    no_queue: Annotated[bool | None, _field("--no-queue", "Reject it if it would wait.")] = None
    members: Annotated[Text, _field("--members", "A gang; amounts are for each.", "N")] = None
    distinct_nodes: Annotated[bool | None, _field("--distinct-nodes", "One member a node.")] = None
    same_label: Annotated[Text, _field("--same-label", "Members agree on it.", "KEY")] = None
    required_topology: Annotated[
        Text, _field("--required-topology", "Members stay within one rack, say.", "LEVEL")
    ] = None
    preferred_topology: Annotated[
        Text, _field("--preferred-topology", "They do if there is room.", "LEVEL")
    ] = None
    toleration: Annotated[
        Texts, _field("--toleration", "Accept nodes so tainted; * is any.", "KEY[=VALUE][:EFFECT]")
    ] = None
    node: Annotated[Text, _field("--node", "Only this node.", "NAME")] = None
    label: Annotated[Texts, _field("--label", "Only nodes that have it.", "KEY=VALUE")] = None
    resource: Annotated[Texts, _field("--resource", "An extended resource.", "KEY=N")] = None
    after: Annotated[
        Texts,
        _field("--after", "Wait for it to succeed; or NAME:failed, :ended or :started.", "NAME"),
    ] = None
    array: Annotated[
        Text, _field("--array", "Many alike, at most 10 at once: 0-199%10.", "RANGE")
    ] = None
    begin: Annotated[
        Text, _field("--begin", "Not before this time, or so long from now.", "WHEN")
    ] = None
    retries: Annotated[Text, _field("--retries", "Try again so often if it fails.", "N")] = None
    retry_delay: Annotated[Text, _field("--retry-delay", "Before each retry: 30s.", "TIME")] = None
    nice: Annotated[Text, _field("--nice", "Higher waits behind lower; 0 by default.", "N")] = None
    reservation: Annotated[Text, _field("--reservation", "Run within this one.", "NAME")] = None
    annotation: Annotated[Texts, _field("--annotation", "Volcano's, say.", "KEY=VALUE")] = None
    env: Annotated[
        Texts, _field("--env", "A variable, or NAME for your own value. Not secret.", "NAME=VALUE")
    ] = None
    chdir: Annotated[
        Text, _field("--chdir", "Run there; by default here, if the host has this.", "DIR")
    ] = None
    script: Annotated[
        Text,
        _field("--script", "Send this along and run it; the command is its arguments.", "FILE"),
    ] = None
    image: Annotated[Text, _field("--image", "Run in a container of it.", "NAME")] = None
    port: Annotated[bool | None, _field("--port", "Give it a free port, in $PORT.")] = None


TaskName = Annotated[
    str | None,
    typer.Argument(
        help="Made up if not given. Or a script, such as job.sh or job.sbatch.",
        metavar="[NAME] [-- COMMAND...]",
    ),
]


class TakesCommand(TyperCommand):
    """Keeps the words after `--` as the command that the task runs."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Left to the parser, the first word after `--` could be taken for the name."""
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])


@with_cluster
@with_options("fields", TaskOptions)
def submit(
    context: typer.Context,
    cluster: "Cluster",
    fields: TaskOptions,
    name: TaskName = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            "-f",
            help="Tasks in YAML, or a Slurm script. Flags replace its fields.",
            show_envvar=False,
        ),
    ] = None,
    dry_run: Annotated[
        bool, option("--dry-run", "Send nothing; say what would happen to each alone, and why.")
    ] = False,
    wait: Annotated[bool, option("--wait", "Return when it is placed.")] = False,
    wait_end: Annotated[bool, option("--wait-end", "Return when it has ended.")] = False,
    wait_timeout: Annotated[
        float | None, duration("--wait-timeout", "Stop waiting after so long: seconds, or 2h.")
    ] = None,
    pool: PoolName = "default",
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Submit a task, or a file of them. Submitting the same one again books nothing twice."""
    from rackfit.client import AsyncClient

    if wait_timeout is not None and not (wait or wait_end):
        raise InvalidInputError("--wait-timeout needs --wait or --wait-end.")
    tasks = tasks_given(context, fields, name, file)
    if dry_run:
        _try(tasks, cluster, pool, as_json, timeout)
        return
    goal = ENDED if wait_end else (State.PLACED, State.RUNNING, *ENDED)

    async def run() -> list[ServerReply]:
        async with AsyncClient._on(cluster, pool, timeout, nameless=fields.user == "") as client:
            replies = await client.submit_many(tasks)
            try:
                if wait or wait_end:
                    await _await(client, replies, (*goal, *NOT_ACCEPTED), wait_timeout)
            finally:
                show_replies(replies, as_json)
            return replies

    exit_if_denied(replies := with_kafka(cluster, run()))
    states = {reply.state for reply in replies}
    if State.CONFLICT in states:
        notice(ADVICE[State.CONFLICT])
    if states & {*NOT_ACCEPTED, *ENDED} - {State.FINISHED}:
        raise typer.Exit(Status.TASK_FAILED)


def tasks_given(
    context: typer.Context, fields: TaskOptions, name: str | None, file: Path | None = None
) -> list[Task]:
    if context.args:
        raise InvalidInputError(f"Put -- before a command, such as {quoted(context.args[0])}.")
    flags = {**dataclasses.asdict(fields), "command": context.meta["command"] or None}
    tasks = _tasks(name, file, flags)
    for task in tasks:
        if (task.command or task.image) and not task.workDir:
            # The directory may have been deleted, or have a name that is not UTF-8.
            with contextlib.suppress(OSError, ValueError):
                task.submitDir = str(Path.cwd())
    return tasks


def _tasks(name: str | None, file: Path | None, flags: dict[str, Any]) -> list[Task]:
    from rackfit.formats.sbatch import read_script
    from rackfit.formats.task_fields import task_from
    from rackfit.formats.task_file import read_task_file
    from rackfit.formats.workflow_fields import in_dependency_order

    if name and name.lower().endswith((".yaml", ".yml")):
        raise InvalidInputError(f"{quoted(name)} looks like a file: put -f before it.")
    if name and not file and _is_script(Path(name), by_its_text=False):
        file = Path(name)
        name = None
    elif name and not (file or flags["script"] or flags["command"]) and _is_program(Path(name)):
        flags, name = {**flags, "script": name}, f"{Path(name).stem}-{uuid.uuid4().hex[:8]}"
    flags = {**flags, "name": name}
    if file and _is_script(file, by_its_text=True):
        fields, left_out = read_script(file)
        notice(*left_out)
        # A Slurm job's name need not be unique, and the same script is sent again and again.
        fields["name"] = f"{fields.get('name') or file.stem}-{uuid.uuid4().hex[:8]}"
        try:
            return [task_from(fields, flags)]
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}: {error}") from None
    if not file:
        if not any(flags.values()):
            raise InvalidInputError("Say what to submit, as in `rackfit submit train --gpus 2`.")
        return [task_from({"name": f"task-{uuid.uuid4().hex[:8]}"}, flags)]
    tasks: dict[str, Task] = {}
    for number, entry in enumerate(read_task_file(file), 1):
        try:
            task = task_from(entry, flags)
            if not task.name:
                raise InvalidInputError("It needs a name, so that the file can be sent again.")
            if tasks.setdefault(task.name, task) is not task:
                raise InvalidInputError(f"An earlier one is named {quoted(task.name)} too.")
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}, task {number}: {error}") from None
    return in_dependency_order(tasks.values())


def _is_program(path: Path) -> bool:
    """A task may be named after a program, so this too goes by what only a script is called."""
    return path.suffix.lower() in (".sh", ".py") and os.path.isfile(path)  # noqa: PTH113


def _is_script(path: Path, *, by_its_text: bool) -> bool:
    """A task may be named like a file, so a name is taken for a script only if that is Slurm's."""
    from rackfit.plumbing.files import numbered_lines

    if path.suffix.lower() in (".sbatch", ".slurm"):
        return True
    if not (by_its_text or path.suffix.lower() == ".sh") or not path.is_file():
        return False
    return any(line.startswith("#SBATCH") for _, line in islice(numbered_lines(path), 200))


def _try(tasks: list[Task], cluster: "Cluster", pool: str, as_json: bool, timeout: float) -> None:
    from rackfit.client import AsyncClient
    from rackfit.formats.task_fields import login_name
    from rackfit.live.pool_copy import read_view
    from rackfit.why import explain_unsent, explanation_text
    from rackfit.why.trials import submit_event
    from rackfit_placer.core.view import View

    async def whoami() -> Principal | None:
        async with AsyncClient._on(cluster, pool, timeout) as client:
            return await client.whoami()

    view, states = with_kafka(cluster, read_view(cluster, cluster.pool(pool))), set()
    by = with_kafka(cluster, whoami()) if view.settings.identity else None
    # Those of a pipeline are tried one after another, or the later ones would be rejected.
    together = len(tasks) > 1 and any(task.after for task in tasks)
    fork = view.fork(ended_tasks=True) if together else None
    view = View(fork) if fork else view
    for number, task in enumerate(tasks):
        task.user = task.user or (by.user if by else login_name())
        told = explain_unsent(view, task, by=by or SIMULATOR)
        states.add(told.state)
        if fork:
            fork.apply(submit_event(task, by or SIMULATOR))
        text = (
            json.dumps(told.as_dict()) if as_json else "\n" * bool(number) + explanation_text(told)
        )
        print(text, flush=True)
    if "DENIED" in states:
        raise typer.Exit(Status.DENIED)
    if states & {"REJECTED", "CONFLICT"}:
        raise typer.Exit(Status.TASK_FAILED)


async def _await(
    client: "AsyncClient",
    replies: list[ServerReply],
    goal: tuple[int, ...],
    limit_s: float | None,
) -> None:
    """Brings `replies` up to date, until each is in a state of `goal`."""
    import asyncio

    pending = {reply.task: n for n, reply in enumerate(replies) if reply.state not in goal}
    if not pending:
        return
    try:
        async with asyncio.timeout(limit_s) as limit:
            async for reply in client.watch(*pending):
                if reply.task in pending:
                    replies[pending[reply.task]] = reply
                    if reply.state in goal:
                        del pending[reply.task]
                    else:
                        notice(one_line(reply))
                if not pending:
                    return
    except TimeoutError:
        if not limit.expired():
            raise
        raise RackfitTimeoutError(
            f"Stopped waiting after {limit_s:g} seconds. {quoted(next(iter(pending)))} is still "
            "submitted: `rackfit status --watch` follows it, and `rackfit cancel` ends it."
        ) from None
