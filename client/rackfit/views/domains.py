"""The domains of a pool's topology, with what is free in each."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rackfit.views.nodes import totals
from rackfit_placer.core.view import NodeRow


class DomainRow(NamedTuple):
    level: str
    path: list[str]  # Its name at each level down to its own. Empty where nodes lack the label.
    nodes: int
    idle_nodes: int  # Ready, with no task.
    cards: int
    card_milli_used: int


def domain_rows(
    nodes: Sequence[NodeRow], levels: Sequence[str], above: Sequence[str] = ()
) -> Iterator[DomainRow]:
    """Each is followed by those within it."""
    if len(above) == len(levels):
        return
    level = levels[len(above)]

    def domain_of(row: NodeRow) -> str:
        return row.labels.get(level, "")

    for name, group in groupby(sorted(nodes, key=domain_of), domain_of):
        inside, path = list(group), [*above, name]
        idle, whole = sum(r.state == "ready" and not r.tasks for r in inside), totals(inside)
        cards, used = sum(whole.cards.values()), sum(whole.card_milli_used.values())
        yield DomainRow(level, path, len(inside), idle, cards, used)
        yield from domain_rows(inside, levels, path)
