"""The sentences that several blockers and refusals share."""

from functools import lru_cache
from typing import Final

from rackfit_placer.core.model.request import Shape
from rackfit_placer.core.model.why import INVALID_QOS, INVALID_REQUEST, NO_NODE_FITS, Why
from rackfit_placer.core.policies import pipego
from rackfit_placer.core.quota.limits import Breach
from rackfit_placer.core.quota.meter import FOREVER_NS
from rackfit_placer.core.quota.rules import Level, Measure, owner_of
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.qos import JOB
from rackfit_proto.units import MIB, MILLI, decimal_text

_CACHED_SHAPES: Final = 4096


def no_such_qos(name: str) -> Why:
    return Why(INVALID_QOS, f"There is no QoS {quoted(name)}.")


def why_invalid(error: InvalidInputError) -> Why:
    no_node = isinstance(error, pipego.PipegoError) and str(error) == pipego.FAILED_TO_SELECT
    return Why(NO_NODE_FITS if no_node else INVALID_REQUEST, str(error))


def no_inline_node(shape: Shape) -> Why:
    return Why(NO_NODE_FITS, f"None of the request's nodes can give {needs(shape)}.")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def why_breached(qos_name: str, user: str, breach: Breach) -> Why:
    cap, _, used, asked = breach
    if cap.level is Level.GUARANTEE and cap.resource == JOB:
        return Why(
            cap.limit.reason, "The task may not borrow, and no guarantee names what it needs."
        )
    parts = [f"{capitalised(owner_of(cap, qos_name, user))} has {cap.setting}"]
    if cap.level is not Level.TASK:
        amount = (
            "a task with no time limit" if used > FOREVER_NS // 2 else decimal_text(used, cap.unit)
        )
        parts.append(f"with {amount} counted against it")
    if cap.measure is Measure.SPENT and used >= cap.value * cap.unit:
        parts.append("so nothing is left")
    elif asked >= FOREVER_NS:
        parts.append("and the task has no time limit")
    elif asked:
        parts.append(f"and the task asks for {decimal_text(asked, cap.unit)}")
    else:
        parts.append("and no placement stays within it")
    return Why(cap.limit.reason, f"{', '.join(parts)}.")


@lru_cache(maxsize=_CACHED_SHAPES)
def needs(shape: Shape) -> str:
    amounts = (
        (shape.cpu, MILLI, "CPU"),
        (shape.memory, MIB, "MiB of memory"),
        (shape.storage, MIB, "MiB of storage"),
        *((amount, MILLI, quoted(key)) for key, amount in shape.counters[:3]),
    )
    parts = [f"{decimal_text(amount, unit)} {name}" for amount, unit, name in amounts if amount]
    if cards := shape.cards:
        models = " or ".join(map(quoted, sorted(cards.filter.models)[:8]))
        count = decimal_text(cards.cards * cards.milli, MILLI)
        amount_text = f"{cards.memory // MIB} MiB of one" if cards.memory else count
        parts.append(f"{amount_text} GPU" + (f" ({models})" if models else ""))
    if slices := shape.slices:
        models = " or ".join(map(quoted, sorted(slices.filter.models)[:8]))
        count = f"{slices.cards} MIG slice{'s' * (slices.cards > 1)} of {slices.filter.profile}"
        parts.append(count + (f" ({models})" if models else ""))
    text = ", ".join(parts) or "a place"
    if shape.has_strict_zones:
        text += f" as {shape.numa_policy}"
    if shape.members > 1:
        text = f"{shape.members} members of {text} each"
    if shape.node_name:
        return f"{text} on the node {quoted(shape.node_name)}"
    if required := shape.closeness and shape.closeness.required:
        text += f" within one {quoted(required)}"
    if len(shape.filter.conditions) > bool(required):
        return f"{text} on nodes with the task's labels"
    return text
