"""`rackfit topology`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.applying import send_changes
from rackfit.cli.looking import view_of
from rackfit.cli.options import AsJson, PoolName, Timeout, with_cluster
from rackfit.plumbing.terminal import notice, print_table, say
from rackfit_proto import Event, Topology
from rackfit_proto.errors import quoted
from rackfit_proto.slurm_values import items
from rackfit_proto.units import MILLI, decimal_text

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster


@with_cluster
def show(cluster: "Cluster", pool: PoolName = "default", as_json: AsJson = False) -> None:
    """List the domains of the pool's topology, such as blocks and racks, with their use."""
    from rackfit.views.domains import domain_rows

    fleet = view_of(cluster, pool).fleet
    rows = list(domain_rows(fleet.rows(), fleet.levels))
    if as_json:
        say(*(json.dumps(row._asdict()) for row in rows))
    elif not fleet.levels:
        print("The pool has no levels: see `rackfit topology set`.")
    else:
        cells = (
            (
                f"{'  ' * (len(row.path) - 1)}{row.level}={row.path[-1] or '(none)'}",
                str(row.nodes),
                str(row.idle_nodes),
                f"{decimal_text(row.card_milli_used, MILLI)}/{row.cards}",
            )
            for row in rows
        )
        print_table(("Domain", "Nodes", "Idle", "Cards"), cells)


@with_cluster
def set_levels(
    cluster: "Cluster",
    levels: Annotated[list[str], typer.Argument(help="Labels' keys, widest first; '' for none.")],
    pool: PoolName = "default",
    timeout: Timeout = 60,
) -> None:
    """Say which labels describe the network. Tasks that hold nodes stay where they are."""
    from rackfit.cli.errors import with_kafka
    from rackfit.live.pool_copy import read_nodes

    levels = items(",".join(levels))
    send_changes([Event(topology=Topology(levels=levels))], cluster, pool, timeout)
    say(f"The levels are {', '.join(levels)}." if levels else "The pool has no levels.")
    nodes = with_kafka(cluster, read_nodes(cluster, cluster.pool(pool)))
    for level in levels:
        if not any(level in node.labels for node in nodes):
            notice(f"Warning: no node has the label {quoted(level)} yet.")
