"""`rackfit import`."""

from pathlib import Path
from typing import Annotated

import typer

from rackfit.cli.options import option


def import_listing(
    files: Annotated[list[Path], typer.Argument(help="Listings; - is standard input.")],
    node: Annotated[
        str | None, option("--node", "nvidia-smi: the host's name, or a range of alike hosts.")
    ] = None,
    cpus: Annotated[
        str | None, option("--cpus", "nvidia-smi: the host's CPUs, such as 64.")
    ] = None,
    memory: Annotated[
        str | None, option("--memory", "nvidia-smi: its memory, such as 512Gi.")
    ] = None,
    columns: Annotated[str, option("--columns", "nvidia-smi with no header: the query.")] = "",
    models: Annotated[
        list[str] | None, option("--model", "Rename a card model.", metavar="OLD=NEW")
    ] = None,
    cordon_tainted: Annotated[
        bool, option("--cordon-tainted", "Kubernetes: cordon nodes whose taints bar pods.")
    ] = False,
    departures: Annotated[
        bool, option("--departures", "openb: tasks come and go at their recorded times.")
    ] = False,
) -> None:
    """Print a listing as an event log, and say what could not be carried over.

    It reads kubectl's nodes and pods, Akash's inventory, nvidia-smi's CSV, scontrol's nodes and
    reservations, slurm.conf, topology.conf, sacctmgr's QoS and associations, sacct's jobs, the
    queues of Kueue, Volcano and KAI, and the openb traces.
    """
    from rackfit.formats.eventlog import json_line
    from rackfit.importers import import_files
    from rackfit.importers.listing import Options
    from rackfit.plumbing.terminal import notice, printable
    from rackfit_proto.errors import InvalidInputError

    renames = [text.rpartition("=") for text in models or ()]
    if not all(old and new for old, _, new in renames):
        raise InvalidInputError("--model takes OLD=NEW, such as 'NVIDIA-L4=l4'.")
    new_names = {old.lower(): new for old, _, new in renames}
    query = list(filter(None, columns.split(",")))
    imported = import_files(
        files, Options(node, cpus, memory, query, new_names, cordon_tainted, departures)
    )
    for event in imported.events:
        print(json_line(event))
    for line in f"Read {imported.summary}.", *imported.left_out:
        notice(printable(line))
