"""The room of the first task that waits for it: where, and from when."""

from collections import Counter
from contextlib import ExitStack

from rackfit_placer.core import admission
from rackfit_placer.core.admission import Signal, Verdict
from rackfit_placer.core.deadlines import Due
from rackfit_placer.core.fleet import Policy
from rackfit_placer.core.nodes import Node, Seat
from rackfit_placer.core.pool import Head, Pool
from rackfit_placer.core.room import Lift, booked, lifted
from rackfit_placer.core.seating import Trial, find_seats, scarcity, seats_on
from rackfit_placer.core.tasks import EndKey, Keep, Task
from rackfit_proto.units import MILLI

_NOW: EndKey = (0, 0, 0)


def standing_verdict(pool: Pool, task: Task) -> Verdict:
    """Tasks that were let past it with its quota do not cost it its reservation."""
    verdict, passers = admission.judge(pool, task.claim), pool.passers.get(task.arrival, ())
    if passers or verdict.allowances:
        return admission.judge_without(pool, task.claim, passers)
    return verdict


def choose_head(pool: Pool) -> None:
    while first := pool.queue.first_contender():
        task, about_to_be_judged = first
        if about_to_be_judged:
            return
        verdict, head = standing_verdict(pool, task), pool.head
        if not verdict.hold:
            pool.deadlines.set(Due.LOOK, "head", verdict.closes_ns)
            same = head and head.task is task and head.allowances == verdict.allowances
            if head and same and head.checked:
                return
            if admission.fits_empty_fleet(pool, task.claim.shape, verdict.allowances):
                if head and same:
                    head.checked = True
                    return
                _set_head(pool, Head(task, verdict.allowances))
                continue
        pool.queue.judge_line_again(task)
    drop_head(pool)


def drop_head(pool: Pool) -> None:
    if pool.head:
        _set_head(pool, None)
        pool.deadlines.set(Due.LOOK, "head", None)


def _set_head(pool: Pool, head: Head | None) -> None:
    pool.head = head
    pool.queue.signal(Signal.KEPT_ROOM)


def ahead_of(pool: Pool, task: Task) -> Keep | None:
    """The reservation, if it is for a task ahead of this one."""
    first, head, place_of = pool.queue.first_contender(), pool.head, pool.queue.place_of
    if first and head and first[0] is head.task and place_of(head.task) < place_of(task):
        return of_head(pool, head)
    return None


def of_head(pool: Pool, head: Head) -> Keep | None:
    if not head.planned:
        head.planned, head.reservation = True, _Walk(pool, head).reservation()
    return head.reservation


def plan_again(pool: Pool) -> None:
    if pool.head:
        pool.head.planned = False
    pool.queue.signal(Signal.KEPT_ROOM)


def note_change(pool: Pool, node: Node, *, for_the_better: bool) -> None:
    """A change elsewhere matters only if the head could now start there as soon."""
    head = pool.head
    if any(node.name in keep.seats_on for keep in pool.preemptors.values()):
        plan_again(pool)
    elif head and head.planned:
        keep = head.reservation
        if keep and node.name not in keep.seats_on:
            if not for_the_better:
                return
            with lifted(pool, node, map(Lift, filter(keep.outlasts, pool.tasks_on[node.name]))):
                if not admission.suits(head.task.claim.shape, head.allowances, node):
                    return
        plan_again(pool)


class _Walk:
    """Lets the tasks go in the order of their ends, until the head fits."""

    def __init__(self, pool: Pool, head: Head) -> None:
        self._pool, self._head, self._shape = pool, head, head.task.claim.shape
        self._gone: dict[Node, list[Lift]] = {}
        self._room: dict[Node, int] = {}
        self._room_by_group: Counter[str | None] = Counter()
        self._scarce = scarcity(pool.fleet, self._shape, head.allowances)
        self._room_elsewhere = 0

    def reservation(self) -> Keep | None:
        pool, shape = self._pool, self._shape
        passing = Trial(shape, self._head.allowances).narrow(pool.fleet, pool.fleet.passing(shape))
        with_room = list(pool.fleet.ranked(shape, Policy(), passing))
        if seats := self._seats_after(with_room):
            return Keep(self._head.task, seats, [], _NOW)
        card_milli = shape.cards.cards * shape.cards.milli if shape.cards else 0
        lacking: dict[Node, list[int]] = {}
        for key, task in pool.ends:
            left = task.claim.shape
            hopeful: dict[Node, None] = {}
            for seat in task.seats:
                node = None if seat.lost else pool.fleet.by_name[seat.node]
                if node is None or not passing[node.row]:
                    continue
                # Three sums rule out nearly every step at a fraction of the cost of a trial.
                if node not in lacking:
                    lent = node.description.lends
                    lacking[node] = [
                        shape.cpu and shape.cpu - node.free[0] - lent[0],
                        shape.memory and shape.memory - node.free[1] - lent[1],
                        card_milli - sum(node.cards.free_milli),
                    ]
                    self._gone[node] = []
                lacks = lacking[node]
                lacks[0] -= left.cpu
                lacks[1] -= left.memory
                lacks[2] -= MILLI if left.cards and left.cards.memory else seat.card_milli
                self._gone[node].append(Lift(task))
                if max(lacks) <= 0 or shape.filter.offline:
                    hopeful[node] = None
            if hopeful and (seats := self._seats_after(list(hopeful))):
                return Keep(self._head.task, seats, [], key)
        return None

    def _seats_after(self, changed: list[Node]) -> list[Seat] | None:
        pool, shape, enough = self._pool, self._shape, False
        for node in changed:
            with (
                lifted(pool, node, self._gone.get(node, ())),
                booked(node, pool.preemptors.values()),
            ):
                room = len(seats_on(node, shape, self._head.allowances))
            group = node.description.labels.get(shape.filter.same_label)
            self._room_by_group[group] += room - self._room.get(node, 0)
            if self._scarce and self._scarce.elsewhere[node.row]:
                self._room_elsewhere += room - self._room.get(node, 0)
            self._room[node] = room
            enough |= room > 0 and self._room_by_group[group] >= shape.members
        if not enough or (self._scarce and self._room_elsewhere < self._scarce.members_elsewhere):
            return None
        nodes = [node for node, room in self._room.items() if room]
        with ExitStack() as stack:
            for node in (each for each in nodes if each in self._gone or pool.preemptors):
                stack.callback(pool.fleet.sync, node)
                stack.enter_context(lifted(pool, node, self._gone.get(node, ())))
                stack.enter_context(booked(node, pool.preemptors.values()))
                pool.fleet.sync(node)
            within = pool.fleet.only(node.name for node in nodes)
            return find_seats(pool.fleet, shape, Policy(), self._head.allowances, within=within)
