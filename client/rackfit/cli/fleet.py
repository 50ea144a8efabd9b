"""`rackfit nodes apply`, `list` and `remove`: the fleet as a file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.applying import Applying, File, send_changes, with_applying
from rackfit.cli.errors import with_kafka
from rackfit.cli.options import AsJson, PoolName, Timeout, option, with_cluster
from rackfit.plumbing.phrases import some_of
from rackfit.plumbing.terminal import notice, say
from rackfit_proto import Event, Node, NodeRef
from rackfit_proto.errors import InvalidInputError

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster


@with_cluster
def list_all(
    cluster: "Cluster",
    pool: PoolName = "default",
    as_json: AsJson = False,
    as_yaml: Annotated[bool, option("--yaml", "The default: a file for `nodes apply`.")] = False,
) -> None:
    """Print the nodes as they are described, with no use."""
    from rackfit.formats.eventlog import json_line
    from rackfit.formats.fleet_file import fleet_yaml

    if as_json and as_yaml:
        raise InvalidInputError("Give --json or --yaml, not both.")
    nodes = _nodes(cluster, pool)
    if as_json:
        say(*map(json_line, nodes))
        return
    described = (node for node in nodes if not node.reportSeconds)
    print(fleet_yaml(described, _levels(cluster, pool)), end="")
    if reporting := [node.name for node in nodes if node.reportSeconds]:
        notice(f"These report for themselves, and are left out: {some_of(reporting)}.")


@with_cluster
@with_applying
def apply(cluster: "Cluster", applying: Applying, file: File) -> None:
    """Make each node in a file exactly as the file has it. A dry run replays last week."""
    from rackfit.formats.fleet_file import plan, plan_levels, read_fleet_file

    applying.refuse_bad_flags(file, last_week=True)
    wanted, levels = read_fleet_file(file)
    events, lines = plan(_nodes(cluster, applying.pool), wanted, prune=applying.prune)
    if levels is not None:
        topology = plan_levels(_levels(cluster, applying.pool), levels)
        events, lines = topology.events + events, topology.differences + lines
    say(*lines)
    applying.carry_out(cluster, events, last_week=True)


@with_cluster
def remove(
    cluster: "Cluster",
    nodes: Annotated[list[str], typer.Argument(help="Names or host ranges.")],
    pool: PoolName = "default",
    timeout: Timeout = 60,
) -> None:
    """Remove nodes. Their tasks are queued again at once, so drain them first."""
    from rackfit.formats.task_fields import names_in

    known = {node.name for node in _nodes(cluster, pool)}
    names = list(dict.fromkeys(n for w in nodes for n in ([w] if w in known else names_in(w))))
    if unknown := [name for name in names if name not in known]:
        raise InvalidInputError(f"The pool has no node {some_of(unknown)}, so none was removed.")
    send_changes([Event(removeNode=NodeRef(name=name)) for name in names], cluster, pool, timeout)
    say(f"Removed {some_of(names)}.")


def _nodes(cluster: "Cluster", pool: str) -> list[Node]:
    from rackfit.live.pool_copy import read_nodes

    return with_kafka(cluster, read_nodes(cluster, cluster.pool(pool)))


def _levels(cluster: "Cluster", pool: str) -> Sequence[str]:
    from rackfit.live.pool_copy import read_view

    return with_kafka(cluster, read_view(cluster, cluster.pool(pool))).fleet.levels
