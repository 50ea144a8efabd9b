"""Blockers that come from the nodes."""

from collections.abc import Hashable, Iterable, Sequence, Set
from functools import partial
from typing import Final, NamedTuple

from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.plan import suits
from rackfit_placer.core.fleet.search import can_place, is_exact
from rackfit_placer.core.model.changes import (
    ANYTHING,
    BORROWING_GREW,
    NODE_DESCRIBED,
    ORDER_CHANGED,
    RESERVATIONS_CHANGED,
    TASK_ADOPTED,
)
from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.model.why import (
    NO_NODE_FITS,
    NODES_RESERVED,
    PRIORITY,
    RESOURCES,
    Fix,
    Why,
)
from rackfit_placer.core.queue.blocker import Blocker, NodeFor, Wake
from rackfit_placer.core.queue.quota_waiters import QuotaLeft
from rackfit_placer.core.queue.room_waiters import RoomFor, Size
from rackfit_placer.core.quota.limits import Breach
from rackfit_placer.core.quota.rules import Level, Measure
from rackfit_placer.core.reservations.guard import ReservedRoom
from rackfit_placer.core.scheduling.quota_blockers import AfterAttempt
from rackfit_placer.core.scheduling.sentences import needs
from rackfit_proto.errors import quoted
from rackfit_proto.qos import NODE

_ROOM_RESERVED: Final = Why(PRIORITY, "There is room, but it is kept for a task ahead of it.")


class NoNodeFits(AfterAttempt):
    def why(self) -> Why:
        shape, bookings = self.task.request.shape, self.pool.bookings
        if bookings.fleet.taint_effects.total() and bookings.fits_when_idle(shape.tolerating_all()):
            sentence = f"To get {needs(shape)}, it needs a node whose taints it does not tolerate."
            return Why(NO_NODE_FITS, sentence)
        if not bookings.fleet.domains.nodes_in_clusters:
            return Why(NO_NODE_FITS, f"Even when idle, the pool could not give {needs(shape)}.")
        if shape.filter.lacks_image and bookings.fits_when_idle(shape.with_image()):
            return Why(NO_NODE_FITS, f"To get {needs(shape)}, it needs an image.")
        return Why(NO_NODE_FITS, f"Even when idle, no one cluster could give {needs(shape)}.")

    def wakes_on(self) -> Iterable[Wake]:
        return [NodeFor(partial(suits, self.shape, ()))]

    def key(self) -> Hashable:
        return NoNodeFits, self.shape


class NodesSetAside(NoNodeFits):
    """It would fit the idle pool, but not the nodes that reservations leave to it."""

    def why(self) -> Why:
        request, pool = self.task.request, self.pool
        own = pool.windows.by_name.get(request.reservation)
        if own and not pool.bookings.fits_when_idle(request.shape.with_conditions(own.among)):
            sentence = f"The reservation {quoted(own.name)} could not give {needs(request.shape)}."
            return Why(NODES_RESERVED, sentence)
        idle = pool.bookings.idle
        usable = idle.passing(request.shape)
        windows = pool.windows.in_the_way(request, self.time_limit_s, pool.now_ns)
        window = next((w for w in windows if (usable & idle.only(w.nodes)).any()), windows[0])
        sentence = f"Nodes that it needs are set aside for {window.words}."
        if window.start_ns > pool.now_ns:
            lasting = "would not have ended by then" if self.time_limit_s else "has no time limit"
            sentence += f" The task {lasting}."
        return Why(NODES_RESERVED, sentence)

    def fixes(self) -> Set[Fix]:
        return super().fixes() | {Fix.REMOVE_RESERVATION}


class Shortage(NamedTuple):
    """A proof that a task cannot start: this shape has no room within these limits on nodes."""

    shape: Shape
    node_limits: Sequence[tuple[Breach, Allowance]] = ()
    quota: Sequence[QuotaLeft] = ()  # Any of these would undo the proof.

    @property
    def allowances(self) -> list[Allowance]:
        return [allowance for _, allowance in self.node_limits]


class NoRoom(AfterAttempt):
    """No node has room for it now, or none that its limits allow.

    With a `Shortage` it sleeps until that ends, on one wait list with all that have the same one,
    whatever their users and QoS. Without one, any change wakes it.
    """

    _proven: tuple[Shortage | None, bool] | None = None

    def why(self) -> Why:
        if self.attempt.reserved:
            return _ROOM_RESERVED
        return Why(RESOURCES, f"There is no room now for {needs(self.task.request.shape)}.")

    def fixes(self) -> Set[Fix]:
        more = (
            {Fix.RAISE_ANY_LIMIT, Fix.RAISE_PRIORITY, Fix.LOWER_NICE}
            if self.attempt.reserved
            else set()
        )
        return super().fixes() | more | {Fix.RAISE_GUARANTEE, Fix.REMOVE_RESERVATION}

    def contends(self) -> bool:
        return self.rules.reserves and self._proof[1]

    def key(self) -> Hashable:
        shortage, fits_idle = self._proof
        if not shortage:
            return super().key()
        limits = [(breach.scope, each.amount) for breach, each in shortage.node_limits]
        searched = is_exact(self.shape, self.verdict.allowances)
        return NoRoom, shortage.shape, searched, fits_idle, self.rules.reserves, *limits

    def wakes_on(self) -> Iterable[Wake]:
        shortage, fits_idle = self._proof
        if not shortage:
            return self._behind_passers() or [ANYTHING]
        shape, limits = shortage.shape, shortage.node_limits
        spreads = [breach.scope.spread for breach, _ in limits]
        if not fits_idle:
            return NodeFor(partial(suits, shape, ())), *shortage.quota, *spreads
        reached = [breach.scope for breach, each in limits if not each.amount]
        # A node that joins the scope is offered to these in turn, which spares waking them all.
        within = reached[0] if reached and shape.members == 1 else None
        room = RoomFor(Size.of(shape, within), partial(suits, shape, shortage.allowances))
        return room, *shortage.quota, *([] if within else spreads)

    def _behind_passers(self) -> list[Wake]:
        """Its limits count otherwise than anyone else's, so it has a wait list to itself."""
        shape, allowances, reservations = (
            self.shape,
            self.verdict.allowances,
            self.pool.reservations,
        )
        if self.task.arrival not in reservations.passers or not is_exact(shape, allowances):
            return []
        changes = self.changes_that_ease(reservations.standing_verdict(self.task))
        return changes and [RoomFor(Size.of(shape), partial(suits, shape, allowances)), *changes]

    @property
    def _proof(self) -> tuple[Shortage | None, bool]:
        """The shortage if one is known, and whether the task would fit the idle fleet."""
        if self._proven is None:
            self._proven = self._prove()
        return self._proven

    def _prove(self) -> tuple[Shortage | None, bool]:
        bookings, shape, allowances = self.pool.bookings, self.shape, self.verdict.allowances
        searched, plain = is_exact(shape, allowances), Shortage(shape)
        if searched and not allowances:
            return plain, bookings.fits_when_idle(shape)
        if self.task.arrival in self.pool.reservations.passers:
            standing = self.pool.reservations.standing_verdict(self.task)
            return None, bookings.fits_when_idle(shape, standing.allowances)
        limited = self._within_limits()
        if searched and limited:
            return limited, bookings.fits_when_idle(limited.shape, limited.allowances)
        fits_idle = bookings.fits_when_idle(shape, allowances)
        # One that does not fit the idle fleet must wake as soon as it does, to become the head.
        fleet = bookings.fleet if fits_idle else bookings.idle
        for each in filter(None, (plain, limited)):
            if not counting.has_room(fleet, each.shape, each.allowances):
                return each, fits_idle
        return None, fits_idle

    def _within_limits(self) -> Shortage | None:
        """None where a limit on time narrows it, since what that leaves is not a plain count."""
        narrowing, allowances = self.verdict.narrowing, self.verdict.allowances
        if any(breach.cap.measure is not Measure.HELD for breach in narrowing):
            return None
        shape, wanted = counting.unlimited(self.pool.bookings.fleet, self.shape, allowances)
        node_limits, quota = [], []
        for index, (breach, allowance) in enumerate(zip(narrowing, allowances, strict=True)):
            cap, amount = breach.cap, wanted.get(index)
            if cap.resource == NODE:
                node_limits.append((breach, allowance))
                amount = allowance.amount + 1
            if amount and cap.level is not Level.TASK:
                quota.append(QuotaLeft(breach.scope, cap.resource, cap.value * cap.unit - amount))
        return Shortage(shape, node_limits, quota)


class RoomReserved(NoRoom):
    """It would have room, but for the reservation of a preemptor or of a head."""

    follows_order = True

    def wakes_on(self) -> Iterable[Wake]:
        """A node whose plans change is offered as if it had gained room."""
        yield from (*super().wakes_on(), ORDER_CHANGED)
        if self.shape.members > 1 or not self._proof[0]:
            yield from (RESERVATIONS_CHANGED, ANYTHING)


class NoVictims(NoRoom):
    """Its QoS may preempt, and no set of victims would make room for it."""

    follows_order = True

    def key(self) -> Hashable:
        if self.verdict.allowances:
            return Blocker.key(self)
        return NoVictims, self.shape, self.task.request.qos

    def wakes_on(self) -> Iterable[Wake]:
        shape, wanted = self.shape, self.shape.filter
        if self.verdict.allowances or self.attempt.reserved or shape.members > 1:
            return RESERVATIONS_CHANGED, ANYTHING
        anywhere = RoomFor(Size(wanted), lambda node: wanted.passes(node.description))
        return RESERVATIONS_CHANGED, BORROWING_GREW, anywhere


class AwaitingVictims(AfterAttempt):
    """It has evicted, and its room and quota are reserved. It takes any room that comes sooner."""

    def why(self) -> Why:
        return Why(RESOURCES, "Room is kept for it, and the tasks that hold it are stopping.")

    def wakes_on(self) -> Iterable[Wake]:
        """A thousand can wait at once, so the plain case must not wake at each other's changes."""
        shape, task, reserved = self.shape, self.task, self.attempt.reserved
        fleet = self.pool.bookings.fleet
        guard = ReservedRoom(fleet, task)
        if (
            self.rules.drifts
            or not self.verdict.may_start
            or self.verdict.allowances
            or not is_exact(shape, ())
            or (reserved and shape.members > 1)
            # Only the head's reservation, which any change can move, keeps it from some room.
            or (
                reserved
                and self.pool.reservations.heads
                and can_place(fleet, shape, self.pool.policy, (), guard)
            )
        ):
            return RESERVATIONS_CHANGED, ANYTHING
        assert task.reservation
        room = RoomFor(Size.of(shape), lambda node: suits(shape, (), node) and bool(guard(node)))
        return room, task.reservation.victim_left, NODE_DESCRIBED, TASK_ADOPTED
