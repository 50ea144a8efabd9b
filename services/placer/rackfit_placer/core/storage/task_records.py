"""A task as a record of the state topic, and back."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Final

from rackfit_placer.core.model.placement import Placement, ZoneShare
from rackfit_placer.core.model.request import Request
from rackfit_placer.core.model.slices import Slice
from rackfit_placer.core.pool import dependencies, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.tasks.clock import Due
from rackfit_placer.core.tasks.task import Array, Awaited, Reservation, Task
from rackfit_placer.core.tasks.transitions import NEW
from rackfit_proto import scheduler_pb2, state_pb2
from rackfit_proto.arrays import index_in
from rackfit_proto.state_pb2 import TaskState

# Each field of the record that is not repeated is the task's attribute of the same name, but one.
_FIELDS: Final = tuple(field.name for field in TaskState.DESCRIPTOR.fields if not field.is_repeated)
# Most tasks have set only these, so the rest are looked at all at once.
_USUAL: Final = (
    *("request", "state", "attempt", "revision", "arrival", "changed_ns", "queued_ns"),
    *("deadline_ns", "placed_ns", "since_ns", "time_limit_s", "started"),
    *("ending", "user", "account", "record"),
)
_UNUSUAL: Final = tuple(name for name in _FIELDS if name not in _USUAL)
_unusual_values_of: Final = attrgetter(*_UNUSUAL)
_NO_UNUSUAL_VALUES: Final = _unusual_values_of(TaskState())
_ATTRIBUTES: Final = {
    TaskState.DESCRIPTOR.fields_by_name[name]: "message" if name == "request" else name
    for name in _FIELDS
    if name != "array_name"
}


def encode(pool: Pool, name: str) -> bytes | None:
    task = pool.tasks.by_name.get(name)
    if task is None:
        return None
    state = TaskState()
    state.request, state.state, state.arrival = task.message, task.state, task.arrival
    state.attempt, state.revision = task.attempt, task.revision
    state.changed_ns, state.queued_ns = task.changed_ns, task.queued_ns
    if task.deadline_ns or task.since_ns or task.placed_ns or task.time_limit_s or task.started:
        state.deadline_ns, state.time_limit_s = task.deadline_ns, task.time_limit_s
        state.placed_ns, state.since_ns, state.started = task.placed_ns, task.since_ns, task.started
    if task.ending or task.user or task.account or task.record:
        state.ending, state.record = task.ending, task.record
        state.user, state.account = task.user, task.account
    values = _unusual_values_of(task)
    if values != _NO_UNUSUAL_VALUES:
        for field, value in zip(_UNUSUAL, values, strict=True):
            if value:
                setattr(state, field, value)
    for placement in task.placements:
        _encode_placement(placement, state.seats.add())
    if task.unstarted_on:
        state.unstarted_on.extend(task.unstarted_on)
    if task.also_passed:
        state.also_passed.extend(task.also_passed)
    for each, lost in task.awaited.items() if task.awaited else ():
        state.awaited.add(**each._asdict(), lost=lost)
    if array := task.array:
        state.counts.update({NEW: array.not_begun, **+array.counts})
    if task.reservation:
        for placement in task.reservation.placements:
            _encode_placement(placement, state.kept_seats.add())
        state.victims.extend(victim.arrival for victim in task.reservation.victims)
    return state.SerializeToString(deterministic=True)


def _encode_placement(placement: Placement, stored: state_pb2.Seat) -> None:
    """Setting a field costs more than testing it, and most placements use few."""
    stored.node = placement.node
    if placement.cards or placement.slices:
        stored.cards.extend(placement.cards)
        stored.model, stored.card_milli = placement.model, placement.card_milli
        stored.product = placement.product
        for each in placement.slices:
            stored.profile = each.profile
            stored.slices.add(card=each.card, uuid=each.uuid)
    if any(placement.lent) or placement.lost or placement.done or placement.zones is not None:
        stored.lent_cpu, stored.lent_memory = placement.lent
        stored.on_zones, stored.lost, stored.done = (
            placement.zones is not None,
            placement.lost,
            placement.done,
        )
        for share in placement.zones or ():
            stored.zones.add(**share._asdict())


def _placement(stored: state_pb2.Seat) -> Placement:
    zones, slices, profile = None, list[Slice](), stored.profile
    if stored.on_zones:
        zones = tuple(ZoneShare(z.zone, z.cpu, z.memory, z.cards) for z in stored.zones)
    if profile:
        slices = [Slice(each.card, profile, each.uuid) for each in stored.slices]
    return Placement(
        stored.node,
        tuple(stored.cards[:]),
        stored.model,
        stored.card_milli,
        (stored.lent_cpu, stored.lent_memory),
        zones,
        stored.lost,
        stored.done,
        stored.product,
        tuple(slices),
    )


def _decode(name: str, state: TaskState) -> Task:
    """Without its placements, its reservation and its array's task."""
    task = Task(name, b"", 0)
    for field, value in state.ListFields():
        if attribute := _ATTRIBUTES.get(field):
            setattr(task, attribute, value)
        elif (repeated := field.name) in ("unstarted_on", "also_passed"):
            setattr(task, repeated, tuple(value))
        elif repeated == "awaited":
            task.awaited = {Awaited(a.task, a.first_arrival, a.on): a.lost for a in state.awaited}
        elif repeated == "counts":
            throttle = scheduler_pb2.Task.FromString(task.message).array.maxRunning
            task.array = Array(throttle, dict(state.counts))
    return task


def load_all(pool: Pool, records: Iterable[tuple[str, bytes]]) -> None:
    ended, preemptors, placed, tasks = [], [], {}, pool.tasks.by_name
    elements = list[tuple[str, bytes]]()
    of_elements: dict[tuple[str, bytes], Request] = {}

    def arrays_first() -> Iterator[tuple[str, TaskState]]:
        for name, value in records:
            if (state := TaskState.FromString(value)).array_name:
                elements.append((name, value))
            else:
                yield name, state
        elements.sort(key=lambda record: index_in(record[0]))
        yield from ((name, TaskState.FromString(value)) for name, value in elements)

    for name, state in arrays_first():
        task = tasks[name] = _decode(name, state)
        if state.array_name and (array := tasks[state.array_name].array):
            task.parent = tasks[state.array_name]
            array.elements.append(task)
        if task.ending:
            ended.append(task)
            continue
        alike = state.array_name, task.updates
        request = of_elements.get(alike) or task.reread()
        if task.parent:
            of_elements[alike] = request
        occupancy.accept(pool, task, request)
        if task.begin_ns:
            pool.clock.set(Due.BEGIN, task.arrival, task.begin_ns, task)
        if state.seats:
            task.placements, placed[task.arrival] = list(map(_placement, state.seats)), task
            occupancy.occupy(pool, task)
        elif not task.array:
            occupancy.set_deadline(pool, task, task.deadline_ns)
            if state.kept_seats:
                preemptors.append((task, state))
            else:
                occupancy.join_queue(pool, task)
    for task in tasks.values():
        if task.awaited and not task.ending:
            dependencies.listen(pool, task)
    for task, state in preemptors:
        victims = [placed[arrival] for arrival in state.victims]
        pool.reservations.reserve(
            Reservation(task, list(map(_placement, state.kept_seats)), victims)
        )
        occupancy.join_queue(pool, task)
    for task in sorted(ended, key=lambda task: task.ending):
        pool.tasks.remember(task)
