"""`rackfit history`."""

import json
from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.errors import with_kafka
from rackfit.cli.looking import Limit, rows_to_show
from rackfit.cli.options import AsJson, PoolName, Since, Until, option, with_cluster
from rackfit_proto import Attempt
from rackfit_proto.errors import InvalidInputError

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster


@with_cluster
def history(
    cluster: "Cluster",
    tasks: Annotated[
        list[str] | None, typer.Argument(help="Names of tasks or arrays, or patterns: 'sweep-*'.")
    ] = None,
    user: Annotated[str | None, option("--user", "Only this user's.")] = None,
    account: Annotated[str | None, option("--account", "Only those in or beneath it.")] = None,
    qos: Annotated[str | None, option("--qos", "Only those of this QoS.")] = None,
    state: Annotated[list[str] | None, option("--state", "Such as failed,timeout.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    pool: PoolName = "default",
    as_json: AsJson = False,
    as_csv: Annotated[bool, option("--csv", "Print CSV instead of a table.")] = False,
) -> None:
    """List the attempts that have ended: where and how long each ran, its exit and its use."""
    from rackfit.live.history import HistoryFilters, search_history
    from rackfit.views.attempts import CsvWriter, print_attempts
    from rackfit.views.task_json import task_json

    if as_json and as_csv:
        raise InvalidInputError("Give --json or --csv, not both.")
    filters = HistoryFilters(
        tasks=tasks or [],
        user=user,
        account=account,
        qos=qos,
        states=state,
        since=since,
        until=until,
    )
    size, writer = rows_to_show(limit, as_json or as_csv), CsvWriter()
    kept = deque[Attempt](maxlen=size)

    def print_line(attempt: Attempt) -> None:
        if as_csv:
            writer.write(attempt)
        else:
            print(json.dumps(task_json(attempt, 0)))

    async def search() -> int:
        count, take = 0, print_line if (as_json or as_csv) and not size else kept.append
        async for attempt in search_history(cluster, cluster.pool(pool).pool, filters):
            count += 1
            take(attempt)
        return count

    count = with_kafka(cluster, search())
    if as_json or as_csv:
        for attempt in kept:
            print_line(attempt)
        if as_csv:
            writer.begin()
    elif kept:
        print_attempts(kept)
        if count > len(kept):
            print(f"... and {count - len(kept)} earlier; --limit 0 shows all.")
    else:
        print(f"No attempt that has ended in the pool {pool} matches.")
