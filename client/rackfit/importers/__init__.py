"""Turns the listings that operators already have into events.

There is one reader for each kind of listing. A reader takes a `Listing`, and gives `Imported`, or
None if the text is not of its kind. `import_files` tries them in turn, and then fits the files
together: pods to their nodes, and past jobs to their partitions and QoS.

A misread listing would overbook a pool, so every reader keeps one rule. It gives the right values,
or it says what it did not understand and which command gives a better listing. Where it cannot tell
whether a card is free or whole, it does not offer the card.

`listing`, `nodes`, `tables`, `documents`, `trees`, `slurm_lines` and `gres` hold what the readers
share.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from rackfit.importers import (
    akash,
    associations,
    history,
    kubernetes,
    nodes,
    nvidia_smi,
    openb,
    reservations,
    sacct,
    sacctmgr,
    scontrol,
    slurm_conf,
    topology_conf,
)
from rackfit.importers.documents import read_documents
from rackfit.importers.kubernetes import pods, queues
from rackfit.importers.listing import KUBECTL, SCONTROL, Imported, Listing, Options
from rackfit.plumbing.files import numbered_lines
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError, quoted

MAX_LISTING_CHARS: Final = 256 << 20
_NO_OPTIONS: Final = Options()
_KINDS: Final = (
    f"{KUBECTL} or -o yaml, {SCONTROL}, `scontrol show res`, slurm.conf, topology.conf, "
    "`sacctmgr dump`, `sacctmgr show qos -P`, "
    "`sacctmgr show assoc -P` and `sacct -P` with their headings, the queues of Kueue, Volcano "
    f"and KAI, {nvidia_smi.COMMAND}, an Akash provider's inventory or status, and "
    "openb's CSV files"
)
# These listings leave out too much to be imported. Each row has the start of a line that gives
# one away, its name, and the command to run instead.
_TOO_POOR: Final = (
    (r"(Roles|Namespace): {4}", "`kubectl describe`", KUBECTL),
    (r"(NAMESPACE\s+)?NAME\s+(STATUS|READY)\s", "kubectl's table", KUBECTL),
    (r"(?!.*JOBID)[A-Z_:()/|,;\s]*\b(NODELIST|HOSTNAMES)\b", "sinfo's table", SCONTROL),
    (r"(?i)(NodeName=\S+\s+)?(Name=(gpu|mps|shard)\b|AutoDetect=)", "gres.conf", SCONTROL),
    (r"(?i)\s*Account\W.*\bRawShares\b", "sshare's table", "`sacctmgr dump CLUSTER file=FILE`"),
    (r"\| NVIDIA-SMI |=+NVSMI LOG", "nvidia-smi's report", nvidia_smi.COMMAND),
)


def import_files(paths: Sequence[Path], options: Options = _NO_OPTIONS) -> Imported:
    parts = [_import_file(path, options) for path in paths]
    whole = Imported(" and ".join(part.summary for part in parts), [])
    for part in parts:
        whole.events += part.events
        whole.left_out += part.left_out
        whole.pods += part.pods
        whole.jobs += part.jobs
        whole.queues += part.queues
        whole.networks += part.networks
        whole.kubernetes_nodes |= part.kubernetes_nodes
    if whole.networks[1:]:
        raise InvalidInputError("Two of the files have a topology, and a pool has one.")
    for network in whole.networks:
        topology_conf.add_to_nodes(whole, network)
    pods.account_for(whole)
    queues.add_accounts(whole, options)
    history.add_jobs(whole)
    _rename_models(whole, options)
    nodes.check(whole.nodes)
    return whole


def _import_file(path: Path, options: Options) -> Imported:
    lines, size = [], 0
    for line in numbered_lines(path):
        size += len(line[1])
        if size > MAX_LISTING_CHARS:
            raise InvalidInputError(f"{path} is longer than {MAX_LISTING_CHARS} characters.")
        lines.append(line)
    if not lines:
        raise InvalidInputError(f"{path} is empty.")
    imported = _read(Listing(path, lines, options))
    # A node that takes its file's name is one host, whatever that name holds.
    if any(nodes.is_host_list(node.name) and node.name != path.stem for node in imported.nodes):
        imported.events = [Event(node=node) for node in nodes.expanded(imported.nodes)]
    return imported


def _read(listing: Listing) -> Imported:
    for start, kind, command in _TOO_POOR:
        for number, line in listing.top:
            if re.match(start, line):
                raise listing.fault(number, f"rackfit does not read {kind}. Run {command}.")
    if documents := read_documents(listing):
        imported = kubernetes.read(listing, documents) or akash.read(listing, documents)
    else:
        readers = (
            reservations,
            scontrol,
            slurm_conf,
            sacct,
            associations,
            sacctmgr,
            openb,
            nvidia_smi,
        )
        imported = next(filter(None, (reader.read(listing) for reader in readers)), None)
        # It may have been joined to the nodes, as by `cat slurm.conf topology.conf`.
        if network := topology_conf.read_network(listing):
            imported = imported or Imported("", [])
            imported.summary = " and ".join(filter(None, (imported.summary, network.summary)))
            imported.networks.append(network)
    if imported is None:
        number, line = listing.lines[0]
        raise listing.fault(
            number,
            f"What starts with {quoted(line.strip())} is not a listing that rackfit reads. "
            f"It reads {_KINDS}.",
        )
    return imported


def _rename_models(imported: Imported, options: Options) -> None:
    if not options.models:
        return
    for event in imported.events:
        for card in event.node.gpu.info:
            by_short_name = options.models.get(card.name, card.name)
            card.name = options.models.get(card.product.lower(), by_short_name)
        if models := event.submit.spec.task.gpu.models:
            models[:] = [options.models.get(model.lower(), model) for model in models]
