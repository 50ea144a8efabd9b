"""Slurm's topology.conf, or `scontrol show topology`: a tree of switches, or blocks.

Each level becomes a label on the nodes, once every file has been read.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Final, NamedTuple

from rackfit.importers.listing import SCONTROL, Imported, Listing, Network, Notes
from rackfit.importers.nodes import MAX_CARDS_AND_LABELS
from rackfit.importers.slurm_lines import pairs, statements
from rackfit.plumbing.phrases import counted, some_of
from rackfit_proto import Event, Topology, host_ranges
from rackfit_proto.bounds import MAX_LEVELS
from rackfit_proto.errors import InvalidInputError, quoted

_KINDS: Final = re.compile(r"(SwitchName|BlockName|BlockSizes)\s*=", re.IGNORECASE)
_BLOCK: Final = "block"


class _Group(NamedTuple):
    nodes: list[str]
    switches: list[str]


def read_network(listing: Listing) -> Network | None:
    groups = defaultdict[str, dict[str, _Group]](dict)
    sizes, names, notes = list[int](), 0, Notes()
    for number, statement in statements(listing):
        if not (start := _KINDS.match(text := statement.strip())):
            continue
        with listing.at(number):
            kind, record = start[1].lower(), dict(pairs(text))
            if "blocksizes" in record:
                sizes = _sizes(record["blocksizes"])
            if kind == "blocksizes":
                continue
            if record[kind] in groups[kind]:
                raise InvalidInputError(f"{quoted(record[kind])} is there twice.")
            # scontrol lists the nodes beneath an upper switch too.
            switches = _hosts(record.get("switches", ""))
            nodes = [] if switches else _hosts(record.get("nodes", ""))
            if kind == "switchname" and not record.keys() & {"nodes", "switches"}:
                raise InvalidInputError("A switch needs Nodes or Switches.")
            groups[kind][record[kind]] = _Group(nodes, switches)
            if (names := names + len(nodes) + len(switches)) > MAX_CARDS_AND_LABELS:
                raise InvalidInputError(f"The lists are past {MAX_CARDS_AND_LABELS} names.")
    switches_of, blocks = groups["switchname"], groups["blockname"]
    if switches_of and blocks:
        raise InvalidInputError(f"{listing.path} has both switches and blocks; Slurm uses one.")
    if not (switches_of or blocks):
        return None
    levels, paths = _tree(switches_of, notes) if switches_of else _blocks(blocks, sizes)
    by_node: dict[str, dict[str, str]] = {}
    for name, group in (switches_of or blocks).items():
        labels = dict(zip(levels, paths[name], strict=True)) if group.nodes else {}
        for node in group.nodes:
            if by_node.setdefault(node, labels) is not labels:
                notes["These are in several switches or blocks, and the first counts"].append(node)
    summary = f"{counted(len(levels), 'level')} from topology.conf"
    return Network(summary, levels, by_node, notes.lines())


def _hosts(text: str) -> list[str]:
    return host_ranges.expand(text) if text.strip() not in ("", "(null)") else []


def _sizes(text: str) -> list[int]:
    if not re.fullmatch(rf"[1-9][0-9]{{0,8}}(,[1-9][0-9]{{0,8}}){{0,{MAX_LEVELS - 1}}}", text):
        raise InvalidInputError(f"BlockSizes is {quoted(text)}, not like 18,72.")
    sizes = sorted(set(map(int, text.split(","))))
    if any(size % sizes[0] for size in sizes):
        raise InvalidInputError(
            f"BlockSizes is {quoted(text)}: each must be a multiple of the least."
        )
    return sizes


def _blocks(
    blocks: Mapping[str, _Group], sizes: list[int]
) -> tuple[list[str], dict[str, list[str]]]:
    """A larger size joins neighbouring blocks, and the whole is named after the first of them."""
    names, larger = list(blocks), sizes[:0:-1]
    paths = {
        name: [*(names[at - at % (size // sizes[0])] for size in larger), name]
        for at, name in enumerate(names)
    }
    return [*(f"{_BLOCK}-{size}" for size in larger), _BLOCK], paths


def _tree(switches: Mapping[str, _Group], notes: Notes) -> tuple[list[str], dict[str, list[str]]]:
    """The levels, and each leaf's switch at each. Where a branch skips one, a name repeats."""
    for name, group in switches.items():
        if unknown := [each for each in group.switches if each not in switches]:
            raise InvalidInputError(
                f"The switch {quoted(name)} has {some_of(unknown)}, with no SwitchName line."
            )
    heights: dict[str, int] = {}
    try:
        for name in TopologicalSorter({n: g.switches for n, g in switches.items()}).static_order():
            heights[name] = max((heights[each] + 1 for each in switches[name].switches), default=0)
    except CycleError as error:
        raise InvalidInputError(f"These switches form a loop: {some_of(error.args[1])}.") from None
    if (count := max(heights.values()) + 1) > MAX_LEVELS:
        raise InvalidInputError(f"There are {count} levels of switches; the limit is {MAX_LEVELS}.")
    # In a fat tree several spines join the same switches, and one of them can stand for all.
    parents: dict[str, str] = {}
    first_alike: dict[frozenset[str], str] = {}
    stand_ins: dict[str, str] = {}
    for name in sorted(switches, key=heights.__getitem__):
        children = frozenset(stand_ins[each] for each in switches[name].switches)
        stand_ins[name] = first_alike.setdefault(children, name) if children else name
        for child in sorted(children):
            if parents.setdefault(child, stand_ins[name]) != stand_ins[name]:
                notes["These switches have parents that differ, and the first counts"].append(child)

    def upwards(name: str) -> Iterator[str]:
        for height in range(count):
            if name in parents and heights[parents[name]] == height:
                name = parents[name]
            yield name

    paths = {name: list(upwards(name))[::-1] for name in switches if not heights[name]}
    return [f"switch-{height}" for height in reversed(range(count))], paths


def add_to_nodes(imported: Imported, network: Network) -> None:
    nodes, notes = {node.name: node for node in imported.nodes}, Notes()
    if not nodes:
        raise InvalidInputError(
            f"A topology says too little of its nodes. Give slurm.conf or {SCONTROL} with it."
        )
    for name in sorted(network.labels.keys() - nodes.keys()):
        notes["These are in the topology, and are not among the nodes"].append(name)
    for name, node in nodes.items():
        node.labels.update(network.labels.get(name, {}))
        if name not in network.labels:
            notes["These are not in the topology, so no gang that requires it uses them"].append(
                name
            )
    imported.events.insert(0, Event(topology=Topology(levels=network.levels)))
    imported.left_out += *network.warnings, *notes.lines()
