"""Checking nodes and levels before they are sent, without the placer's heavier libraries."""

from rackfit_placer.core.model.description import describe
from rackfit_placer.core.model.topology import read_levels
from rackfit_proto import Topology
from rackfit_proto import scheduler_pb2 as wire


def check_node(node: wire.Node) -> None:
    """Raises `InvalidInputError` for a node that the placer would refuse."""
    describe(node)


def check_topology(topology: Topology) -> None:
    """Raises `InvalidInputError` for levels that the placer would refuse."""
    read_levels(topology.levels)
