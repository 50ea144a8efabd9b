"""What a user could change in the task itself."""

from collections.abc import Callable, Iterator, Sequence, Set
from itertools import groupby, islice
from typing import Any, Final

from rackfit.plumbing import periods
from rackfit.why.knobs import MAX_CHOICES, Knob, switch
from rackfit.why.trials import Proposal
from rackfit_placer.core.view import ANY_ZONES, CardNeed, Fix, Obstacles, Shape, View
from rackfit_proto import Task, keys, mig, qos
from rackfit_proto.errors import quoted
from rackfit_proto.scheduler_pb2 import Toleration
from rackfit_proto.units import MIB, MILLI, bytes_quantity, ceil_div, decimal_text, milli_quantity

_GIB: Final = 1024 * MIB


def _less(
    field: str,
    key: str,
    amount: int,
    units: Sequence[int],
    assign: Callable[[Task, int], object],
    text: Callable[[int], str],
) -> Iterator[Knob]:
    """It moves in the largest of `units` that the amount asked for is a multiple of."""
    unit = next((each for each in units if amount > each and amount % each == 0), units[-1])
    if amount > unit:
        position = ceil_div(amount, unit)
        yield Knob("task", field, key, lambda p, v: assign(p.task, v), text, position, 1, unit)


def _ask(noun: str, unit: int = 1) -> Callable[[int], str]:
    return lambda value: f"ask for {decimal_text(value, unit)} {noun}{'s' * (value != unit)}"


def _ask_bytes(what: str, unit: int = 1) -> Callable[[int], str]:
    return lambda value: f"ask for {bytes_quantity(value * unit)} of {what}"


def task_knobs(kinds: Set[Fix], pool: View, obstacles: Obstacles, task: Task) -> Iterator[Knob]:
    if Fix.ASK_FOR_LESS not in kinds:
        return
    request, shape = obstacles.request, obstacles.request.shape

    def resource(field: str) -> Callable[[Task, int], None]:
        return lambda task, value: setattr(task.requestedResource, field, value)

    def own(field: str) -> Callable[[Task, int], None]:
        return lambda task, value: setattr(task, field, value)

    if shape.cards:
        yield from _card_knobs(pool, shape.cards, task)
    if shape.slices:
        yield from _slice_knobs(pool, shape.slices)
    cpus = _ask("CPU", MILLI)
    yield from _less("milliCPU", "", shape.cpu, (MILLI, 1), resource("milliCPU"), cpus)
    for field, amount in ("memory", shape.memory), ("storage", shape.storage):
        yield from _less(field, "", amount, (_GIB, MIB), resource(field), _ask_bytes(field))
    for key, amount in shape.counters:
        yield from _counter_knob(key, amount)
    yield from _less("members", "", shape.members, (1,), own("members"), _ask("member"))
    yield from _less(
        "timeLimitSeconds",
        "",
        request.time_limit_s or qos.NO_VAL,
        (60,) if request.time_limit_s > 60 or not request.time_limit_s else (1,),
        own("timeLimitSeconds"),
        lambda seconds: f"set a time limit of at most {periods.exact_length_text(seconds)}",
    )
    yield from _wider_level_knobs(pool, task)
    yield from _condition_knobs(shape, task)
    for taint in obstacles.barring_taints()[:MAX_CHOICES]:
        toleration = Toleration(key=taint.key, value=taint.value, effect=taint.effect)
        yield _tolerating(str(taint), toleration)


def _tolerating(taint: str, toleration: Toleration) -> Knob:
    text = f"tolerate the taint {quoted(taint)}"
    return switch(
        "task", "tolerations", taint, text, lambda p: p.task.tolerations.append(toleration)
    )


def _wider_level_knobs(pool: View, task: Task) -> Iterator[Knob]:
    """The condition's own knob drops the level altogether."""
    levels, required = pool.fleet.levels, task.topology.required
    if required in levels[1:]:
        wider = levels[levels.index(required) - 1]

        def widen(proposal: Proposal) -> None:
            proposal.task.topology.required = wider

        text = f"require one {quoted(wider)} in place of one {quoted(required)}"
        yield switch("task", "topology.required", wider, text, widen)


def _slice_knobs(pool: View, need: CardNeed) -> Iterator[Knob]:
    def assign(task: Task, count: int = 0, profile: str = "") -> None:
        # It may have been spelt as an extended resource, and two ways are an error.
        for key in list(filter(mig.profile_of, task.extendedResources)):
            del task.extendedResources[key]
        task.gpu.count = count or task.gpu.count or need.cards
        task.gpu.profile = profile or task.gpu.profile or need.filter.profile

    def other(profile: str) -> Knob:
        text = f"ask for the MIG profile {profile}"
        return switch("task", "gpu.profile", profile, text, lambda p: assign(p.task, 0, profile))

    yield from _less("gpu.count", "", need.cards, (1,), assign, _ask("slice"))
    yield from map(other, sorted(pool.fleet.profiles() - {need.filter.profile})[:MAX_CHOICES])


def _counter_knob(key: str, amount: int) -> Iterator[Knob]:
    return _less(
        "extendedResources",
        key,
        amount,
        (MILLI, 1),
        lambda task, value: task.extendedResources.update({key: milli_quantity(value)}),
        lambda value: f"ask for {decimal_text(value, MILLI)} of {quoted(key)}",
    )


def _card_knobs(pool: View, need: CardNeed, task: Task) -> Iterator[Knob]:
    def amount(field: str) -> Callable[[Task, int], None]:
        def assign(task: Task, value: int) -> None:
            # It may have been spelt in another way, and two ways are an error.
            for key in keys.GPU_RESOURCES:
                task.extendedResources.pop(key, None)
            task.gpu.count = task.gpu.milli = task.gpu.memoryMiB = 0
            setattr(task.gpu, field, value)

        return assign

    def share(milli: int) -> str:
        return f"ask for {decimal_text(milli, MILLI)} of a card"

    if need.memory:
        text = _ask_bytes("a card's memory", MIB)
        yield from _less("gpu.memoryMiB", "", need.memory // MIB, (1,), amount("memoryMiB"), text)
    elif need.cards > 1:
        yield from _less("gpu.count", "", need.cards, (1,), amount("count"), _ask("card"))
    else:
        yield from _less("gpu.milli", "", need.milli, (1,), amount("milli"), share)
    yield from _less(
        "gpu.minCardMemoryMiB",
        "",
        task.gpu.minCardMemoryMiB,
        (1,),
        lambda task, value: setattr(task.gpu, "minCardMemoryMiB", value),
        lambda value: f"accept a card with {bytes_quantity(value * MIB)} of memory",
    )
    if need.filter.models:
        models = set(pool.fleet.card_models()) - {""}
        yield from map(_model_knob, sorted(models - need.filter.models))
    for field in "vendor", "interface":
        if getattr(task.gpu, field):
            yield _clearing(f"gpu.{field}", f"accept a card of any {field}")


def _model_knob(model: str) -> Knob:
    text = f"accept the card model {quoted(model)}"
    return switch("task", "gpu.models", model, text, lambda p: p.task.gpu.models.append(model))


def _clearing(field: str, text: str) -> Knob:
    def clear(proposal: Proposal) -> None:
        owner: Any = proposal.task.gpu if field.startswith("gpu.") else proposal.task
        owner.ClearField(field.removeprefix("gpu."))

    return switch("task", field, "", text, clear)


def _dropping(field: str, key: str, text: str) -> Knob:
    return switch("task", field, key, text, lambda p: getattr(p.task, field).pop(key))


def _condition_knobs(shape: Shape, task: Task) -> Iterator[Knob]:
    if task.nodeName:
        yield _clearing("nodeName", f"accept other nodes than {quoted(task.nodeName)}")
    for _, conditions in groupby(shape.filter.conditions, type):
        for each in islice(conditions, MAX_CHOICES):
            text = each.fix()
            is_map = hasattr(getattr(task, each.field), "keys")
            yield _dropping(each.field, each.key, text) if is_map else _clearing(each.field, text)
    if task.reservation:
        yield _clearing("reservation", f"run outside the reservation {quoted(task.reservation)}")
    if task.distinctNodes:
        yield _clearing("distinctNodes", "let members share a node")
    if shape.numa_policy != ANY_ZONES:
        yield _dropping("annotations", keys.TOPOLOGY_POLICY, "drop the NUMA policy")
