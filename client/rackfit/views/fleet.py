"""The fleet in groups, such as racks: what is free in each, and what is out of use and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from rackfit_placer.core.view import NodeRow

BY_MODEL: Final = "card model"  # No label's key has a space.
_RACK: Final = "rack"
_NAMED: Final = 5


class Cards(NamedTuple):
    """Those of one model, or the MIG slices of one profile."""

    model: str
    total: int
    free: int  # Wholly, on a node that takes tasks.
    shared: int  # Partly free there.
    out_of_use: int  # Unhealthy, or idle on a node that takes no task.


class Group(NamedTuple):
    name: str
    nodes: list[NodeRow]


class Outage(NamedTuple):
    state: str
    reason: str
    node_count: int
    nodes: list[str]  # The first few.


def count_cards(nodes: Iterable[NodeRow]) -> list[Cards]:
    counts = defaultdict[str, Counter[str]](Counter)
    for node in nodes:
        idle = "free" if node.state == "ready" else "out_of_use"
        cards = Counter(zip(node.card_models, node.card_milli_used, strict=True))
        for (known, used), number in cards.items():
            # The pool keeps no model for an unhealthy card, so it counts with its neighbours.
            model = known if used is not None else max(node.card_models)
            counts[model]["total"] += number
            if used is None:
                counts[model]["out_of_use"] += number
            elif not used:
                counts[model][idle] += number
            elif used < 1000 and idle == "free":
                counts[model]["shared"] += number
        for profile, (taken, total) in node.slices.items():
            counts[profile].update({"total": total, idle: total - taken})
    return [
        Cards(model, *(counts[model][field] for field in Cards._fields[1:]))
        for model in sorted(counts)
    ]


def groupings(nodes: Sequence[NodeRow], levels: Sequence[str]) -> list[str]:
    """The ways to group them, the usual one first. A label `rack` does where no levels are set."""
    if not levels and any(_RACK in node.labels for node in nodes):
        levels = [_RACK]
    narrowest_first = levels[::-1]
    return [*sorted(narrowest_first, key=lambda level: level != _RACK), BY_MODEL]


def groups(nodes: Iterable[NodeRow], by: str, levels: Sequence[str]) -> list[Group]:
    name_of, found = _namer(by, levels), defaultdict(list)
    for node in nodes:
        found[name_of(node)].append(node)
    return [Group(name, found[name]) for name in sorted(found, key=_in_natural_order)]


def outages(nodes: Iterable[NodeRow]) -> list[Outage]:
    """Nodes that take no task or have unhealthy cards, the commonest cause first."""
    found = defaultdict(list)
    for node in nodes:
        if node.state != "ready":
            found[node.state, node.reason].append(node.name)
        elif None in node.card_milli_used:
            found["unhealthy cards", node.reason].append(node.name)
    rows = (Outage(*cause, len(names), names[:_NAMED]) for cause, names in found.items())
    return sorted(rows, key=lambda row: (-row.node_count, row.state, row.reason))


def _namer(by: str, levels: Sequence[str]) -> Callable[[NodeRow], str]:
    if by == BY_MODEL:
        return lambda node: (
            ", ".join(sorted(set(node.card_models) - {""}))
            or ("unnamed cards" if node.card_models else "no cards")
        )
    # Two blocks may each have a rack of one name.
    path = levels[: levels.index(by) + 1] if by in levels else [by]
    return lambda node: " / ".join(
        f"{level} {node.labels[level]}" if level in node.labels else f"no {level}" for level in path
    )


def _in_natural_order(name: str) -> tuple[bool, str]:
    return name.startswith("no "), re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
