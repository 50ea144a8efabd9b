"""The flags that several commands share."""

import contextlib
import dataclasses
import functools
import inspect
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rackfit.plumbing import periods
from rackfit.plumbing.terminal import notice
from rackfit_proto import Settings
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.slurm_values import duration_s

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster


def option(flag: str, text: str, **details: Any) -> Any:
    """A flag. Its RACKFIT_* variable is added by `rackfit.cli.variables`."""
    return typer.Option(flag, help=text, show_envvar=False, **details)


def duration(flag: str, text: str, least: float = 0, **details: Any) -> Any:
    """A flag that takes a duration such as 90s or 2h, and gives seconds."""

    def parse(given: object) -> float:
        seconds = _seconds(str(given))
        if not seconds >= least:
            raise typer.BadParameter(f"it must be at least {least:g} seconds.")
        return seconds

    return option(flag, text, parser=parse, metavar="TIME", **details)


def _seconds(text: str) -> float:

    with contextlib.suppress(ValueError):
        return float(text)  # In these flags a bare number is seconds.
    try:
        return float(duration_s(text))
    except InvalidInputError as error:
        raise typer.BadParameter(str(error)) from None


NODE_WORDS = "Names, host ranges, states, card models or KEY=VALUE labels."
Log = Annotated[Path, typer.Argument(help="An event log; - is standard input.", metavar="LOG")]
PoolName = Annotated[str, option("--pool", "The pool.", metavar="NAME")]
AsJson = Annotated[bool, option("--json", "Print JSON, one object a line.")]
Timeout = Annotated[float, duration("--timeout", "How long to wait for an answer: seconds, or 2m.")]
Since = Annotated[
    str | None,
    option("--since", "A time, such as 2026-03-02T09:00Z, or so long ago: 24h.", metavar="WHEN"),
]
Until = Annotated[str | None, option("--until", "Where the period ends.", metavar="WHEN")]


def moment(flag: str, text: str | None) -> int | None:

    return None if text is None else periods.moment_ns(flag, text, time.time_ns())


def period(since: str | None, until: str | None) -> tuple[int | None, int | None]:

    since_ns, until_ns = moment("--since", since), moment("--until", until)
    if since_ns is not None and until_ns is not None and until_ns < since_ns:
        raise InvalidInputError("--until is earlier than --since.")
    return since_ns, until_ns


def _setting(flag: str, text: str, **details: Any) -> Any:
    return option(flag, text, rich_help_panel="Pool settings", **details)


def _uint32(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 10 and int(text) < 2**32):
        raise typer.BadParameter(f"it must be a whole number from 0 to {2**32 - 1}.")
    return int(text)


def _count(flag: str, text: str) -> Any:
    # Typer's own range check prints its bounds in the help, which crowds out the flags' names.
    return _setting(flag, text, parser=_uint32, metavar="N")


def _whole_seconds(text: str) -> int:
    if not 0 <= (seconds := _seconds(text)) <= 2**32 - 1:
        raise typer.BadParameter(f"it must be from 0 to {2**32 - 1} seconds.")
    return math.ceil(seconds)


def _time(flag: str, text: str) -> Any:
    return _setting(flag, text, parser=_whole_seconds, metavar="TIME")


@dataclasses.dataclass(frozen=True)
class PoolOptions:
    policy: Annotated[
        str | None,
        _setting(
            "--policy",
            "least-fragmented, least-allocated, most-allocated or pipego. By default the first "
            "for the pool's nodes, and the second for inline nodes.",
            metavar="NAME",
        ),
    ] = None
    pipego_config: Annotated[
        Path | None,
        _setting(
            "--pipego-config", "pipego's config file; implies --policy pipego.", metavar="FILE"
        ),
    ] = None
    safe: Annotated[
        bool | None, _setting("--safe/--no-safe", "Hold a task that could overrun a budget.")
    ] = None
    fair_share: Annotated[
        bool | None, _setting("--fair-share/--no-fair-share", "Order the queue by recent usage.")
    ] = None
    half_life: Annotated[
        int | None, _time("--half-life", "Usage halves in this time; 7d by default.")
    ] = None
    card_weight: Annotated[
        int | None, _count("--card-weight", "CPUs that a card counts as in usage; 10 by default.")
    ] = None
    require_account: Annotated[
        bool | None,
        _setting("--require-account/--no-require-account", "Reject a task that has no account."),
    ] = None
    budget_period: Annotated[
        str | None,
        _setting(
            "--budget-period",
            "Budgets start afresh daily, weekly, monthly, quarterly or yearly; or none.",
            metavar="NAME",
        ),
    ] = None
    reserve_depth: Annotated[
        int | None, _count("--reserve-depth", "Waiting tasks that have room kept; 16 by default.")
    ] = None
    cancel_never_satisfied: Annotated[
        bool | None,
        _setting(
            "--cancel-never-satisfied/--no-cancel-never-satisfied",
            "Cancel a task whose dependency can never hold.",
        ),
    ] = None
    remember_seconds: Annotated[
        int | None,
        _time("--remember-seconds", "How long an ended task is known; 1h by default."),
    ] = None
    remember_tasks: Annotated[
        int | None, _count("--remember-tasks", "How many ended tasks are known; 200000 by default.")
    ] = None
    max_tasks: Annotated[
        int | None, _count("--max-tasks", "How many tasks may wait or run; 2000000 by default.")
    ] = None
    max_user_tasks: Annotated[
        int | None,
        _count("--max-user-tasks", "The same for each user; 500000 by default, 0 for none."),
    ] = None
    node_silent_seconds: Annotated[
        int | None, _time("--node-silent-seconds", "Close a node with no report for so long.")
    ] = None
    node_lost_seconds: Annotated[
        int | None, _time("--node-lost-seconds", "After so much longer, queue its tasks again.")
    ] = None
    start_seconds: Annotated[
        int | None, _time("--start-seconds", "Take back a placement not started in this time.")
    ] = None
    default_leases: Annotated[
        bool | None,
        _setting(
            "--default-leases/--no-default-leases",
            "Give leases to a node that promises to report; on by default.",
        ),
    ] = None
    snapshot_seconds: Annotated[
        int | None,
        _time("--snapshot-seconds", "Between the journal's snapshots; 1h by default."),
    ] = None

    def settings(self) -> Settings:
        """A setting whose flag was not given is left unset, so the pool keeps its own."""
        from rackfit_placer.core.placer import settings_with

        policy = self.policy or ("pipego" if self.pipego_config else None)
        chosen = Settings(
            policy=policy,
            inlinePolicy=policy,
            safe=self.safe,
            fairShare=self.fair_share,
            halfLifeSeconds=self.half_life,
            cardWeight=self.card_weight,
            requireAccount=self.require_account,
            budgetPeriod=self.budget_period and self.budget_period.lower().replace("none", ""),
            reserveDepth=self.reserve_depth,
            cancelNeverSatisfied=self.cancel_never_satisfied,
            rememberSeconds=self.remember_seconds,
            rememberTasks=self.remember_tasks,
            maxTasks=self.max_tasks,
            maxUserTasks=self.max_user_tasks,
            nodeSilentSeconds=self.node_silent_seconds,
            nodeLostSeconds=self.node_lost_seconds,
            startSeconds=self.start_seconds,
            defaultLeases=self.default_leases,
            snapshotSeconds=self.snapshot_seconds,
        )
        if self.pipego_config:
            from rackfit.formats.pipego_config import read_pipego_config

            chosen.pipego.CopyFrom(read_pipego_config(self.pipego_config))
            for fetcher in chosen.pipego.fetchers:
                notice(f"rackfit cannot honour the fetcher {fetcher!r}: nodes are taken as given.")
        settings_with(chosen)
        return chosen


def flags_of(group: Any) -> list[str]:
    """A dataclass of options as flags again, for a child process."""
    flags = []
    for name, value in dataclasses.asdict(group).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            flags += (
                f"--{flag}={each}" for each in (value if isinstance(value, list) else [value])
            )
    return flags


def _connection(flag: str, text: str, metavar: str | None = None) -> Any:
    return option(flag, text, metavar=metavar, rich_help_panel="Connection")


@dataclasses.dataclass(frozen=True)
class ConnectionOptions:
    """Passwords have no flag, since other users can read a command line."""

    config: Annotated[Path | None, _connection("--config", "These settings, as YAML.", "FILE")] = (
        None
    )
    bootstrap: Annotated[
        str | None, _connection("--bootstrap", "Kafka; 127.0.0.1:9092 by default.", "HOST:PORT")
    ] = None
    topic_prefix: Annotated[
        str | None, _connection("--topic-prefix", "rackfit by default.", "TEXT")
    ] = None
    tls: Annotated[bool | None, _connection("--tls/--no-tls", "With the system's CAs.")] = None
    tls_ca: Annotated[Path | None, _connection("--tls-ca", "TLS with these CAs.", "PEM")] = None
    tls_cert: Annotated[
        Path | None, _connection("--tls-cert", "The client's certificate.", "PEM")
    ] = None
    tls_key: Annotated[Path | None, _connection("--tls-key", "Its key.", "PEM")] = None
    sasl_mechanism: Annotated[
        str | None,
        _connection("--sasl-mechanism", "SCRAM-SHA-512 (default), SCRAM-SHA-256 or PLAIN.", "NAME"),
    ] = None
    sasl_user: Annotated[
        str | None, _connection("--sasl-user", "Its password is RACKFIT_SASL_PASSWORD.", "NAME")
    ] = None
    oauth_provider: Annotated[
        str | None, _connection("--oauth-provider", "Gives OAUTHBEARER tokens.", "MODULE:FUNCTION")
    ] = None
    oauth_extensions: Annotated[
        str | None, _connection("--oauth-extensions", "Sent with each token.", "KEY=VALUE,...")
    ] = None
    token_file: Annotated[
        Path | None, _connection("--token-file", "Holds your token; or set RACKFIT_TOKEN.", "FILE")
    ] = None

    def cluster(self) -> "Cluster":
        from rackfit.live.connection import find_cluster

        return find_cluster(**dataclasses.asdict(self))


Command = Callable[..., None]


def with_options(
    parameter: str, group: type, convert: Callable[[Any], object] = lambda given: given
) -> Callable[[Command], Command]:
    """Turns the fields of the dataclass `group` into flags of a command.

    The command gets them in its one `parameter`, as an instance that has been through `convert`.
    """
    shared = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]

        @functools.wraps(command)
        def expanded(**given: Any) -> None:
            value = convert(group(**{name: given.pop(name) for name in shared}))
            command(**{parameter: value}, **given)

        parameters = [*own, *shared.values()]
        expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        return expanded

    return decorate


with_pool_options = with_options("options", PoolOptions)
with_cluster = with_options("cluster", ConnectionOptions, ConnectionOptions.cluster)
