"""All that could be changed for a task: in the task itself, in its QoS, and in the pool."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from rackfit import periods
from rackfit.sacctmgr import fields
from rackfit.why.explanation import Step
from rackfit.why.quota import limit_name
from rackfit.why.trials import Proposal
from rackfit_placer.core import keys, numa
from rackfit_placer.core.accounts import FOREVER_NS
from rackfit_placer.core.cards import CardNeed
from rackfit_placer.core.claims import Claim, Shape
from rackfit_placer.core.limits import Breach
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Cap
from rackfit_proto import Event, NodeControl, Slurmdb_qos_rec, Task, TaskRef, qos
from rackfit_proto.errors import quoted
from rackfit_proto.units import MIB, MILLI, bytes_quantity, ceil_div, decimal_text, milli_quantity

_GIB: Final = 1024 * MIB
_MAX_CHOICES: Final = 8


@dataclass(frozen=True, eq=False)
class Knob:
    """Its positions are whole units, from `present` to `easiest`. A switch has only those two."""

    target: str
    field: str
    key: str
    set: Callable[[Proposal, int], object]
    text: Callable[[int], str]
    present: int = 0
    easiest: int = 1
    unit: int = 0  # One position, in the field's stored unit. 0: a switch.
    likely: int | None = None  # Where arithmetic expects the answer.

    def back_from(self, position: int) -> int:
        return position + (1 if self.present > self.easiest else -1)

    def turn(self, proposal: Proposal, position: int) -> None:
        if position != self.present:
            self.set(proposal, position * self.unit)

    def step(self, position: int) -> Step:
        if not self.unit:
            return Step(self.target, self.field, self.key, None, None, self.text(0))
        value, less = position * self.unit, self.back_from(position) * self.unit
        return Step(self.target, self.field, self.key, value, less, self.text(value))


def _switch(target: str, field: str, key: str, text: str, turn: Callable[[Proposal], Any]) -> Knob:
    return Knob(target, field, key, lambda proposal, _: turn(proposal), lambda _: text)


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


def task_knobs(pool: Pool, claim: Claim, task: Task) -> Iterator[Knob]:
    shape = claim.shape

    def resource(field: str) -> Callable[[Task, int], None]:
        return lambda task, value: setattr(task.requestedResource, field, value)

    def own(field: str) -> Callable[[Task, int], None]:
        return lambda task, value: setattr(task, field, value)

    if shape.cards:
        yield from _card_knobs(pool, shape.cards, task)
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
        claim.time_limit_s or qos.NO_VAL,
        (60,) if claim.time_limit_s > 60 or not claim.time_limit_s else (1,),
        own("timeLimitSeconds"),
        lambda seconds: f"set a time limit of at most {periods.exact_length_text(seconds)}",
    )
    yield from _condition_knobs(shape, task)


def _counter_knob(key: str, amount: int) -> Iterator[Knob]:
    return _less(
        "extendedResources",
        key,
        amount,
        (MILLI, 1),
        lambda task, value: task.extendedResources.update({key: milli_quantity(value)}),
        lambda value: f"ask for {decimal_text(value, MILLI)} of {quoted(key)}",
    )


def _card_knobs(pool: Pool, need: CardNeed, task: Task) -> Iterator[Knob]:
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
        models = {kind.model for kind in pool.fleet.card_kinds if kind and kind.model}
        yield from map(_model_knob, sorted(models - need.filter.models))
    for field in "vendor", "interface":
        if getattr(task.gpu, field):
            yield _clearing(f"gpu.{field}", f"accept a card of any {field}")


def _model_knob(model: str) -> Knob:
    text = f"accept the card model {quoted(model)}"
    return _switch("task", "gpu.models", model, text, lambda p: p.task.gpu.models.append(model))


def _clearing(field: str, text: str) -> Knob:
    def clear(proposal: Proposal) -> None:
        owner: Any = proposal.task.gpu if field.startswith("gpu.") else proposal.task
        owner.ClearField(field.removeprefix("gpu."))

    return _switch("task", field, "", text, clear)


def _dropping(field: str, key: str, text: str) -> Knob:
    return _switch("task", field, key, text, lambda p: getattr(p.task, field).pop(key))


def _condition_knobs(shape: Shape, task: Task) -> Iterator[Knob]:
    for field, text in (
        ("nodeName", f"accept other nodes than {quoted(task.nodeName)}"),
        ("nodeSelectors", "drop the node selectors"),
        ("sameLabel", f"let the members differ in {quoted(task.sameLabel)}"),
        ("distinctNodes", "let members share a node"),
    ):
        if getattr(task, field):
            yield _clearing(field, text)
    for key, value in shape.filter.labels[:_MAX_CHOICES]:
        yield _dropping("matchLabels", key, f"drop the label {quoted(f'{key}={value}')}")
    if shape.topology != numa.NONE:
        yield _dropping("annotations", keys.TOPOLOGY_POLICY, "drop the NUMA policy")


def limit_knob(qos_name: str, cap: Cap, breach: Breach | None) -> Knob:
    def assign(proposal: Proposal, value: int) -> None:
        assert proposal.record
        # Of a field and a map's key, in any letter case, the lower would win.
        if cap.limit.name in qos.MAP_FIELDS:
            limits = getattr(proposal.record, qos.MAP_FIELDS[cap.limit.name])
            for key in [key for key in limits if key.lower() == cap.resource]:
                del limits[key]
        fields.set_limit(proposal.record, cap.limit, cap.resource, value)

    def text(value: int) -> str:
        shown = fields.limit_text(cap.limit, cap.resource, value).rpartition("=")[2]
        return f"raise {limit_name(cap)} of QoS {quoted(qos_name)} to {shown}"

    most = (qos.infinite(cap.limit.field) if cap.limit.field else qos.INFINITE64) - 2
    needed = breach.used + max(breach.asked, 1) if breach else 0
    likely = max(ceil_div(needed if needed < FOREVER_NS // 2 else 0, cap.unit), cap.value + 1)
    likely = min(likely, most)
    return Knob("qos", cap.limit.name, cap.resource, assign, text, cap.value, most, 1, likely)


def rule_knobs(pool: Pool, claim: Claim, task: Task, reason: str) -> Iterator[Knob]:
    """What else an operator could do."""
    rules = pool.rules.get(claim.qos)
    if rules is None:
        yield _switch(
            "qos",
            "Name",
            task.qos,
            f"add the QoS {quoted(task.qos)}",
            lambda proposal: setattr(proposal, "record", Slurmdb_qos_rec(Name=task.qos)),
        )
        return
    name = quoted(rules.name)
    if reason == "QOSUsageThreshold":
        yield Knob(
            "qos",
            "UsageThreshold",
            "thousandths",
            lambda proposal, value: setattr(proposal.record, "usage_thres", value / MILLI),
            lambda value: f"lower UsageThreshold of QoS {name} to {decimal_text(value, MILLI)}",
            math.ceil(rules.threshold * MILLI),
            0,
            1,
        )
    if reason == "Priority":
        yield Knob(
            "qos",
            "Priority",
            "",
            lambda proposal, value: setattr(proposal.record, "priority", value),
            lambda value: f"raise Priority of QoS {name} to {value}",
            rules.priority,
            min(max(each.priority for each in pool.rules.values()) + 1, qos.NO_VAL - 1),
            1,
        )
    cordoned = (
        node
        for node in sorted(pool.node_records)
        if pool.node_statuses[node].mode and pool.fleet.by_name[node].seat(claim.shape)
    )
    for node in islice(cordoned, _MAX_CHOICES):
        opening = Event(nodeControl=NodeControl(name=node))
        yield _sending("nodeControl", node, f"uncordon the node {quoted(node)}", opening)


def release_knob(name: str) -> Knob:
    return _sending("release", name, "release the task", Event(release=TaskRef(task=name)))


def _sending(field: str, key: str, text: str, event: Event) -> Knob:
    return _switch("pool", field, key, text, lambda proposal: proposal.events.append(event))
