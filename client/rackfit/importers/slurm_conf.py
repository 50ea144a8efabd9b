"""The nodes of a slurm.conf, with their partitions. `slurmd -C` prints the same form."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Final

from rackfit.importers.listing import SCONTROL, Imported, Listing, Notes
from rackfit.importers.nodes import MAX_CARDS_AND_LABELS, expanded
from rackfit.importers.scontrol import Record, nodes_of, whole_number
from rackfit.importers.slurm_lines import pairs, statements
from rackfit.plumbing.phrases import counted
from rackfit_proto import Event, Node, host_ranges
from rackfit_proto.errors import InvalidInputError, quoted

_KINDS: Final = re.compile(r"(NodeName|NodeSet|PartitionName|DownNodes)\s*=", re.IGNORECASE)
_SYNONYMS: Final = {"procs": "cpus", "feature": "features"}
_UNDERSTOOD: Final = {
    *("nodename", "nodeaddr", "nodehostname", "port", "state", "reason", "features", "gres"),
    *("cpus", "boards", "sockets", "socketsperboard", "corespersocket", "threadspercore"),
    *("corespeccount", "cpuspeclist", "realmemory", "memspeclimit", "tmpdisk"),
}

Records = Mapping[str, list[tuple[int, Record]]]  # By the first key of their lines.


def read(listing: Listing) -> Imported | None:
    notes, shown = Notes(), []
    records = _records(listing, notes)
    if not records["nodename"]:
        if records["partitionname"]:
            advice = f"Give the files that slurm.conf includes too, or run {SCONTROL}."
            number = records["partitionname"][0][0]
            raise listing.fault(number, f"There are partitions, but no NodeName lines. {advice}")
        return None
    for number, record in records["nodename"]:
        with listing.at(number, f"The node {quoted(record['nodename'])}: "):
            shown.append((number, _as_shown(record, notes)))
    nodes = expanded(nodes_of(listing, shown, notes))
    _apply_node_lists(listing, records, {node.name: node for node in nodes}, notes)
    return Imported(
        f"{counted(len(nodes), 'node')} from slurm.conf",
        [Event(node=node) for node in nodes],
        [*notes.lines(), f"slurm.conf does not say what is in use or drained; {SCONTROL} does."],
    )


def _records(listing: Listing, notes: Notes) -> Records:
    """A record named DEFAULT adds to the defaults of the records of its kind below it."""
    records = defaultdict[str, list[tuple[int, Record]]](list)
    defaults = defaultdict[str, dict[str, str]](dict)
    for number, statement in statements(listing):
        text = statement.strip()
        if include := re.fullmatch(r"include\s+(\S+)", text, re.IGNORECASE):
            note = "Included files are not opened; join them with `cat slurm.conf FILE`"
            notes[note].append(include[1])
        if not (start := _KINDS.match(text)):
            continue
        with listing.at(number):
            kind, record = start[1].lower(), {_SYNONYMS.get(k, k): v for k, v in pairs(text)}
        if record[kind].upper() == "DEFAULT":
            defaults[kind] |= record
        else:
            records[kind].append((number, defaults[kind] | record))
    return records


def _as_shown(record: Record, notes: Notes) -> Record:
    """Fills in Slurm's defaults, to give the record that scontrol would show for an idle node."""
    name = record["nodename"]
    if "file" in record or "name" in record:
        raise InvalidInputError(f"rackfit does not read gres.conf. Run {SCONTROL}.")
    for key in sorted(record.keys() - _UNDERSTOOD):
        notes[f"The setting {key} is not carried over"].append(name)
    if "realmemory" not in record:
        notes["With no RealMemory, a node has 1 MiB; `slurmd -C` gives its size"].append(name)
    sockets = whole_number(record, "Boards", 1) * whole_number(record, "SocketsPerBoard", 1)
    if "socketsperboard" not in record:
        sockets = whole_number(record, "Sockets", sockets)
    per_socket = (whole_number(record, key, 1) for key in ("CoresPerSocket", "ThreadsPerCore"))
    state = record.get("state") or "UNKNOWN"
    shown = {
        "cputot": str(whole_number(record, "CPUs", sockets * math.prod(per_socket))),
        "sockets": str(sockets),
        "nodeaddr": record.get("nodeaddr", record.get("nodehostname", "")),
        "state": "IDLE" if state.upper() == "UNKNOWN" else state,
    }
    return {"realmemory": "1", **record, **shown}


def _apply_node_lists(
    listing: Listing, records: Records, nodes: Mapping[str, Node], notes: Notes
) -> None:
    """Labels the nodes of each partition, and closes those that DownNodes names."""
    sets, work = {"ALL": list(nodes)}, 0
    for kind in "nodeset", "partitionname", "downnodes":
        for number, record in records[kind]:
            text = record.get("downnodes", record.get("nodes", ""))
            if "features" in record:
                text += f",feature{{{record['features']}}}"
            names = []
            with listing.at(number):
                for entry in host_ranges.expand(text) if text.strip() else ():
                    if feature := re.fullmatch(r"feature\{(.*)\}", entry):
                        label, work = f"feature/{feature[1]}", work + len(nodes)
                        names += [name for name, node in nodes.items() if label in node.labels]
                    else:
                        names += sets.get("ALL" if entry.upper() == "ALL" else entry, [entry])
                    if work + len(names) > MAX_CARDS_AND_LABELS:
                        raise InvalidInputError(
                            f"The node lists are past the limit of {MAX_CARDS_AND_LABELS} names."
                        )
            work += len(names)
            if kind == "nodeset":
                sets[record[kind]] = names
                continue
            for name in names:
                if name not in nodes:
                    notes["These are named, but have no NodeName line"].append(name)
                elif kind == "partitionname":
                    nodes[name].labels[f"partition/{record[kind]}"] = "true"
                else:
                    nodes[name].unschedulable = True
                    notes["Marked unschedulable, since DownNodes names them"].append(name)
