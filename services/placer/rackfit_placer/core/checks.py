"""Checking nodes and levels before they are sent, without the placer's heavier libraries."""

from collections.abc import Sequence

from rackfit_placer.core.model.description import describe
from rackfit_placer.core.model.topology import read_levels
from rackfit_proto import scheduler_pb2 as wire


def check_node(node: wire.Node) -> None:
    """Raises `InvalidInputError` for a node that the placer would refuse."""
    describe(node)


def check_levels(levels: Sequence[str]) -> list[str]:
    """Raises `InvalidInputError` for levels that the placer would refuse."""
    return list(read_levels(levels))
