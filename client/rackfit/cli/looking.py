"""The commands that only look. They read stored state, so they work while a service is down."""

import enum
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rackfit.cli.errors import Status, with_kafka
from rackfit.cli.options import NODE_WORDS, AsJson, PoolName, duration, option, with_cluster
from rackfit.plumbing.terminal import notice, print_table, show
from rackfit_proto.errors import InvalidInputError, RackfitError

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster
    from rackfit_placer.core.view import View

_TABLE_ROWS = 100
Limit = Annotated[
    int | None, option("--limit", "Rows to show; 0 is all. 100 in a table, all in JSON.", min=0)
]


class Only(enum.StrEnum):
    waiting = "waiting"
    placed = "placed"


@with_cluster
def queue(
    cluster: "Cluster",
    words: Annotated[
        list[str] | None, typer.Argument(help="Parts of a task's name, user, QoS or account.")
    ] = None,
    user: Annotated[str, option("--user", "Only this user's.")] = "",
    qos: Annotated[str, option("--qos", "Only those of this QoS.")] = "",
    account: Annotated[str, option("--account", "Only those in or beneath this account.")] = "",
    node: Annotated[str, option("--node", "Only those on this node or host range.")] = "",
    only: Annotated[Only | None, option("--only", "Only those that wait, or hold nodes.")] = None,
    start: Annotated[
        bool, option("--start", "Estimate when each waiting task will start.")
    ] = False,
    elements: Annotated[bool, option("--elements", "A row for each element, as in JSON.")] = False,
    limit: Limit = None,
    pool: PoolName = "default",
    as_json: AsJson = False,
) -> None:
    """List the tasks that wait, in their order and with their reasons, and then those on nodes."""
    from rackfit.views.tables import task_table
    from rackfit.views.tasks import Selection, TaskList

    waiting = None if only is None else only is Only.waiting
    selection = Selection(" ".join(words or ()), user, qos, node, waiting, account)
    tasks = TaskList(view_of(cluster, pool))
    rows, matches = tasks.page(
        selection, 0, rows_to_show(limit, as_json), folded=not (elements or as_json)
    )
    if start:
        rows, complete = tasks.with_starts(rows)
        notice(
            *["The queue is too long to run to its end, so the last have no estimate."]
            * (not complete)
        )
    if as_json:
        for row in rows:
            print(json.dumps(tasks.as_json(row)))
    elif rows:
        show(task_table(rows, starts=start))
        _note_rest(matches - len(rows))
    else:
        print("No task matches." if selection != Selection() else "No task waits or runs.")


@with_cluster
def nodes(
    cluster: "Cluster",
    words: Annotated[list[str] | None, typer.Argument(help=NODE_WORDS)] = None,
    limit: Limit = None,
    pool: PoolName = "default",
    as_json: AsJson = False,
) -> None:
    """List the nodes, with what is used of each."""
    from rackfit.views.node_search import find_nodes, traits_of
    from rackfit.views.nodes import totals
    from rackfit.views.tables import node_table, totals_table

    fleet = view_of(cluster, pool).fleet.rows()
    names = find_nodes(traits_of(fleet), words or ()).names
    matches = [row for row in fleet if row.name in names]
    rows = matches[: rows_to_show(limit, as_json)]
    if as_json:
        _print_json(rows)
    elif rows:
        show(node_table(rows))
        _note_rest(len(matches) - len(rows))
        print()
        show(totals_table(totals(matches)))
    else:
        print("No node matches." if words else "No nodes: see `rackfit import` or `rackfit agent`.")


@with_cluster
def top(
    cluster: "Cluster",
    once: Annotated[bool, option("--once", "Print it once and stop.")] = False,
    interval: Annotated[float, duration("--interval", "Seconds between updates.", 0.1)] = 2,
    pool: PoolName = "default",
    as_json: AsJson = False,
) -> None:
    """Watch the fleet, the fullest quotas and the head of the queue, until interrupted."""
    from rackfit.views.follower import Follower
    from rackfit.views.top import run_top
    from rackfit_bus.logs import configure_logs

    configure_logs("critical")
    follower = Follower(cluster, cluster.pool(pool))
    with_kafka(cluster, run_top(follower, interval, once=once, as_json=as_json))


@with_cluster
def doctor(
    cluster: "Cluster",
    pool: PoolName = "default",
    as_json: AsJson = False,
    timeout: Annotated[float, duration("--timeout", "Seconds to wait for a service.")] = 10,
) -> None:
    """Check the broker, the topics, your permissions, both services and their lag."""
    from rich.text import Text

    from rackfit.operations.doctor import Verdict, examine

    findings = with_kafka(cluster, examine(cluster, cluster.pool(pool), timeout))
    if as_json:
        _print_json(findings)
    else:
        colours = {Verdict.OK: "green", Verdict.WARNING: "yellow", Verdict.FAILED: "red"}
        print_table(
            ("Check", "Result", "Detail"),
            ((check, Text(verdict, colours[verdict]), text) for check, verdict, text in findings),
        )
    if any(finding.result is Verdict.FAILED for finding in findings):
        raise typer.Exit(Status.FAILURE)


@with_cluster
def usage(
    cluster: "Cluster",
    since: Annotated[
        str | None,
        option("--since", "The first UTC day: 2026-03-01, or so long ago: 7d.", metavar="WHEN"),
    ] = None,
    until: Annotated[
        str | None, option("--until", "The last day, included.", metavar="WHEN")
    ] = None,
    by: Annotated[
        str, option("--by", "Any of pool, qos, account, user, model and day.")
    ] = "pool,qos,user,model",
    pool: Annotated[str | None, option("--pool", "Only this pool.")] = None,
    qos: Annotated[str | None, option("--qos", "Only this QoS.")] = None,
    user: Annotated[str | None, option("--user", "Only this user.")] = None,
    account: Annotated[str, option("--account", "Only this account and those beneath it.")] = "",
    roll_up: Annotated[
        bool, option("--roll-up/--no-roll-up", "An account's row includes those beneath it.")
    ] = True,
    as_json: AsJson = False,
    as_csv: Annotated[bool, option("--csv", "Print CSV instead of a table.")] = False,
    log: Annotated[Path | None, option("--log", "Replay this event log, with no broker.")] = None,
) -> None:
    """CPU, memory and card hours for a period, running tasks included."""
    from rackfit.views import usage_report
    from rackfit_qos.core import ledger

    dimensions = usage_report.dimensions_in("--by", by)
    if as_json and as_csv:
        raise InvalidInputError("Give --json or --csv, not both.")
    days = usage_report.days_between(since, until)

    if log:
        from rackfit.formats.eventlog import read_log
        from rackfit.replay.engine import Engine

        engine = Engine()
        for _, event in read_log(log):
            engine.apply(event)
        entries, now_ns = engine.ledger(), engine.placer.now_ns
        accounts = engine.view.accounts.records()
        for each in accounts:
            each.ClearField("pool")
    else:
        from rackfit_qos.readers import read_accounts, read_ledger

        entries, now_ns = with_kafka(cluster, read_ledger(cluster)), time.time_ns()
        needs_tree = (account or "account" in dimensions) and any(e.account for e in entries)
        accounts = with_kafka(cluster, read_accounts(cluster)) if needs_tree else []

    tree = ledger.AccountTree(accounts)
    question = usage_report.Question(dimensions, days, pool, qos, user, account)
    totals = question.totals(entries, tree, now_ns, roll_up=roll_up)
    if as_json:
        usage_report.print_usage_json(dimensions, totals)
    elif as_csv:
        usage_report.print_usage_csv(dimensions, totals)
    else:
        own = question.totals(entries, tree, now_ns, roll_up=False)
        usage_report.print_usage_table(dimensions, totals, own)


def view_of(cluster: "Cluster", name: str) -> "View":
    from rackfit.live.pool_copy import read_pool

    pool = with_kafka(cluster, read_pool(cluster, cluster.pool(name)))
    if pool is None:
        raise RackfitError(
            f"There is no pool {name} at {cluster.bootstrap}, or you may not read its state. "
            "Name one with --pool; `rackfit doctor` says more."
        )
    return pool


def rows_to_show(limit: int | None, as_json: bool) -> int | None:
    return (_TABLE_ROWS if limit is None and not as_json else limit) or None


def _note_rest(count: int) -> None:
    if count:
        print(f"... and {count} more; --limit 0 shows all.")


def _print_json(rows: Iterable[Any]) -> None:
    for row in rows:
        print(json.dumps(row._asdict()))
