"""Trying nodes without some of their tasks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rackfit_placer.core.nodes import Node
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.tasks import Keep, Task


class Lift(NamedTuple):
    task: Task
    only_cpu: bool = False


def lift(pool: Pool, node: Node, what: Lift, sign: int = 1) -> bool:
    """A sign of -1 puts it back. False if it is off the node already."""
    task, only_cpu = what
    if sign > 0 and (task, node.name) in pool.lifted:
        return False
    (pool.lifted.add if sign > 0 else pool.lifted.remove)((task, node.name))
    for seat in task.seats:
        if seat.node == node.name and not seat.lost:
            (node.book_cpu if only_cpu else node.book)(task.claim.shape, seat, -sign)
    return True


@contextmanager
def lifted(pool: Pool, node: Node, lifts: Iterable[Lift]) -> Iterator[None]:
    """On the node alone: the fleet's columns do not see it."""
    done = [each for each in lifts if lift(pool, node, each)]
    try:
        yield
    finally:
        for each in done:
            lift(pool, node, each, -1)


@contextmanager
def booked(node: Node, keeps: Iterable[Keep]) -> Iterator[None]:
    seats = [(keep.task.claim.shape, s) for keep in keeps for s in keep.seats_on.get(node.name, ())]
    for shape, seat in seats:
        node.book(shape, seat, 1)
    try:
        yield
    finally:
        for shape, seat in seats:
            node.book(shape, seat, -1)


def nodes_of(pool: Pool, task: Task) -> list[Node]:
    names = () if task.inline else {seat.node: None for seat in task.seats if not seat.lost}
    return [pool.fleet.by_name[name] for name in names]
