"""A fleet in YAML, and the changes that make the live one equal to it."""

import copy
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Final, NamedTuple

import yaml
from google.protobuf import json_format

from rackfit.formats import taint_words, task_fields
from rackfit.formats.plans import Plan, differences, one_text
from rackfit.plumbing.files import read_yaml, section
from rackfit_placer.core.checks import check_levels, check_node
from rackfit_proto import Event, Node, NodeRef, Topology
from rackfit_proto.bounds import MAX_NODE_SLICES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.units import MILLI, bytes_quantity, decimal_text

MAX_NODES: Final = 100_000
_MAX_CARDS: Final = 1024
_AMOUNTS: Final = {"cpus": "milliCPU", "memory": "memory", "storage": "storage"}
_MAPS: Final = {"labels": "labels", "resources": "extendedResources", "annotations": "annotations"}
_ALIKE_CARDS: Final = {
    "gpus": "count",
    "gpu-model": "model",
    "gpu-memory": "memory",
    "gpu-slices": "slices",
}
_SETTINGS: Final = (*_AMOUNTS, *_ALIKE_CARDS, "cards", *_MAPS, "taints", "other")


class Fleet(NamedTuple):
    nodes: list[Node]
    levels: list[str] | None  # None: the file does not speak of the topology.


def fleet_yaml(nodes: Iterable[Node], levels: Sequence[str] = ()) -> str:
    """Neighbours that are alike, and numbered in a row, become one host range."""
    entries = {}
    ordered = sorted(nodes, key=lambda node: _numbered(node.name))
    for (stem, _, _, settings), run in groupby(enumerate(ordered), _run_key):
        names = [node.name for _, node in run]
        first, last = (name.removeprefix(stem) for name in (names[0], names[-1]))
        entries[f"{stem}[{first}-{last}]" if names[1:] else names[0]] = settings
    topology = {"topology": list(levels)} if levels else {}
    return yaml.safe_dump({**topology, "nodes": entries}, sort_keys=False, allow_unicode=True)


def _numbered(name: str) -> tuple[str, int, int]:
    """The stem, how many digits end the name, and their value."""
    match = re.fullmatch(r"([\w.-]*?)([0-9]{1,9})", name)
    return (match[1], len(match[2]), int(match[2])) if match else (name, 0, 0)


def _run_key(indexed: tuple[int, Node]) -> tuple[str, int, int, dict[str, Any]]:
    stem, digits, number = _numbered(indexed[1].name)
    return stem, digits, number - indexed[0], settings_of(indexed[1])


def settings_of(node: Node) -> dict[str, Any]:
    """`other` holds, as the message's JSON, whatever the file has no word for."""
    rest, amounts = copy.copy(node), node.allocatableResource
    settings: dict[str, Any] = {
        "cpus": decimal_text(amounts.milliCPU, MILLI),
        "memory": bytes_quantity(amounts.memory),
        "storage": amounts.storage and bytes_quantity(amounts.storage),
    }
    cards = [
        (card.name, card.memory_size, [each.profile for each in card.slices])
        for card in node.gpu.info
    ]
    if node.gpu == _with_cards(Node(), cards).gpu:
        rest.ClearField("gpu")
        groups = [
            {"count": len(list(run)), "model": model, "memory": memory}
            | ({"slices": slices} if slices else {})
            for (model, memory, slices), run in groupby(cards)
        ]
        if len(groups) == 1:
            settings |= {key: groups[0].get(part) for key, part in _ALIKE_CARDS.items()}
        else:
            settings["cards"] = groups
    settings |= {key: dict(sorted(getattr(node, field).items())) for key, field in _MAPS.items()}
    if all(map(taint_words.can_be_spelt, node.taints)):
        rest.ClearField("taints")
        settings["taints"] = list(map(taint_words.taint_text, node.taints))
    for field in "name", "allocatableResource", *_MAPS.values():
        rest.ClearField(field)  # type: ignore[arg-type]
    if rest.ByteSize():
        settings["other"] = json.dumps(json_format.MessageToDict(rest), sort_keys=True)
    return {key: value for key, value in settings.items() if value}


def read_fleet_file(path: Path) -> Fleet:
    document, levels = read_yaml(path), None
    if isinstance(document, dict) and (
        key := next((k for k in document if k.lower() == "topology"), None)
    ):
        try:
            levels = check_levels(task_fields.texts(document.pop(key) or ()))
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}, topology: {error}") from None
    entries = section(document, "nodes")
    if not isinstance(entries, dict):
        raise InvalidInputError(
            f"{path} must have the key `nodes`, and under it each name or host range with its "
            "settings. Beside it there can be only `topology`. A key that only holds anchors "
            "must start with `x-`."
        )
    nodes: dict[str, Node] = {}
    for names, settings in entries.items():
        try:
            alike = _node(settings)
            for name in task_fields.names_in(names):
                if name in nodes:
                    raise InvalidInputError(f"The node {quoted(name)} is in an earlier entry too.")
                if len(nodes) >= MAX_NODES:
                    raise InvalidInputError(f"The file has more than {MAX_NODES} nodes, the limit.")
                nodes[name] = copy.copy(alike)
                nodes[name].name = name
                check_node(nodes[name])
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}, {quoted(names)}: {error}") from None
    return Fleet(list(nodes.values()), levels)


def _node(given: object) -> Node:
    settings, node = _known(given, _SETTINGS), Node()
    if missing := [key for key in ("cpus", "memory") if key not in settings]:
        raise InvalidInputError(f"It needs {' and '.join(missing)}.")
    try:
        json_format.Parse(one_text("other", settings.get("other", "{}")), node)
    except (json_format.ParseError, ValueError) as error:
        raise InvalidInputError(f"other is not a Node's JSON: {quoted(str(error))}.") from None
    asked = task_fields.task_from({key: settings.get(key) for key in _AMOUNTS}).requestedResource
    node.allocatableResource.MergeFromString(asked.SerializeToString())  # The same fields.
    for key, field in _MAPS.items():
        try:
            getattr(node, field).update(task_fields.pairs(settings.get(key) or {}))
        except InvalidInputError as error:
            raise InvalidInputError(f"{key}: {error}") from None
    try:
        node.taints.extend(taint_words.taints(task_fields.texts(settings.get("taints") or ())))
    except InvalidInputError as error:
        raise InvalidInputError(f"taints: {error}") from None
    alike = {part: settings[key] for key, part in _ALIKE_CARDS.items() if key in settings}
    groups = settings.get("cards") or []
    if not isinstance(groups, list) or (alike and groups):
        raise InvalidInputError(
            "cards is a list of count, model, memory and slices, in place of gpus."
        )
    if alike and "count" not in alike:
        raise InvalidInputError(
            "gpu-model, gpu-memory and gpu-slices need gpus, the number of cards."
        )
    for group in groups or [alike] * bool(alike):
        parts = _known(group, list(_ALIKE_CARDS.values()))
        count, model, memory = (
            one_text(key, parts.get(key, default))
            for key, default in (("count", "1"), ("model", ""), ("memory", ""))
        )
        if not re.fullmatch(r"[0-9]{1,4}", count) or len(node.gpu.info) + int(count) > _MAX_CARDS:
            raise InvalidInputError(f"{quoted(count)} is no number of cards up to {_MAX_CARDS}.")
        task_fields.size(memory or "0")
        slices = [each.lower() for each in task_fields.texts(parts.get("slices") or ())]
        if len(slices) * int(count) > MAX_NODE_SLICES:
            raise InvalidInputError(f"A node has at most {MAX_NODE_SLICES} slices.")
        _with_cards(node, [(model, memory, slices)] * int(count))
    return node


def _with_cards(node: Node, cards: Iterable[tuple[str, str, list[str]]]) -> Node:
    for model, memory, slices in cards:
        node.gpu.info.add(name=model, memory_size=memory, slices=[{"profile": p} for p in slices])
    return node


def _known(given: object, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"Its settings must be a mapping of {', '.join(names)}.")
    spellings, found = {task_fields.plain(name): name for name in names}, {}
    for key, value in given.items():
        name = spellings.get(task_fields.plain(key))
        if name is None or name in found:
            raise InvalidInputError(
                f"{quoted(key)} is given twice, or is none of {', '.join(names)}."
            )
        found[name] = value
    return found


def plan(live: Sequence[Node], wanted: Sequence[Node], *, prune: bool) -> Plan:
    """A node that reports for itself is never pruned: it would only lose its tasks, and return."""
    before, made = {node.name: node for node in live}, Plan([], [])
    for node in wanted:
        old = before.pop(node.name, None)
        if lines := differences(node.name, old and _flat(old), _flat(node)):
            made.events.append(Event(node=node))
            made.differences.extend(lines if old else lines[:1])
    for name in sorted(before) if prune else ():
        if not before[name].reportSeconds:
            made.events.append(Event(removeNode=NodeRef(name=name)))
            made.differences.append(f"- {name}")
    return made


def plan_levels(live: Sequence[str], wanted: Sequence[str]) -> Plan:
    before, after = ({"levels": ", ".join(each) or "none"} for each in (live, wanted))
    lines = differences("topology", before, after)
    return Plan([Event(topology=Topology(levels=wanted))] * bool(lines), lines)


def _flat(node: Node) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in settings_of(node).items()
    }
