"""The rows as tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from rackfit.plumbing.periods import length_text
from rackfit.plumbing.phrases import some_of
from rackfit.plumbing.terminal import table
from rackfit.views.nodes import Totals, totals
from rackfit.views.quota import LimitRow
from rackfit.views.reply_text import state_text
from rackfit.views.tasks import TaskRow
from rackfit_placer.core.view import NodeRow
from rackfit_proto import State
from rackfit_proto.units import MILLI, decimal_text

_GIB = 1 << 30
_BAR_CELLS = 20


def task_table(rows: Sequence[TaskRow], *, starts: bool = False) -> Table:
    accounts = any(row.account for row in rows)
    return table(
        (
            "Place",
            "Task",
            "User",
            *["Account"] * accounts,
            "QoS",
            "State",
            "For",
            "Asks",
            "Where or why",
            *["Estimated start"] * starts,
        ),
        (
            (
                str(row.position or ""),
                row.task,
                row.user,
                *[row.account] * accounts,
                row.qos,
                state_text(State.Value(row.state)),
                length_text(row.seconds),
                row.asks,
                row.where or row.reason,
                *[row.start or ("unknown" if row.position else "")] * starts,
            )
            for row in rows
        ),
    )


def node_table(rows: Sequence[NodeRow]) -> Table:
    reasons, taints = any(row.reason for row in rows), any(row.taints for row in rows)
    return table(
        (
            "Node",
            "State",
            "Tasks",
            "CPUs",
            "Memory GiB",
            "Cards",
            "Labels",
            *["Taints"] * taints,
            *["Reason"] * reasons,
        ),
        (
            (
                row.name,
                row.state,
                str(row.tasks),
                _of(row.milli_cpu_used, row.milli_cpu, MILLI),
                _of(row.memory_used, row.memory, _GIB),
                _cards(row),
                _labels(row),
                *[some_of(row.taints)] * taints,
                *[row.reason] * reasons,
            )
            for row in rows
        ),
    )


def totals_table(fleet: Totals) -> Table:
    amounts = [
        ("CPUs", fleet.milli_cpu_used, fleet.milli_cpu, MILLI),
        ("Memory GiB", fleet.memory_used, fleet.memory, _GIB),
        *(
            (model or "Unnamed cards", fleet.card_milli_used[model], count * MILLI, MILLI)
            for model, count in fleet.cards.items()
        ),
    ]
    return table(
        ("Fleet", "Used", ""),
        (
            (name, _of(used, total, unit), _bar(used / (total or 1)))
            for name, used, total, unit in amounts
        ),
    )


def quota_table(rows: Iterable[LimitRow]) -> Table:
    return table(
        ("QoS", "Limit", "Use", ""),
        ((row.qos, f"{row.limit} {row.value}", row.use, _bar(row.fraction or 0)) for row in rows),
    )


def _of(used: int, total: int, unit: int) -> str:
    return f"{decimal_text(used, unit, 1)}/{decimal_text(total, unit, 1)}"


def _cards(row: NodeRow) -> str:
    own = totals([row])
    parts = [
        f"{decimal_text(own.card_milli_used[model], MILLI)}/{count} {model}".strip()
        for model, count in own.cards.items()
    ]
    parts += (f"{used}/{count} {profile}" for profile, (used, count) in row.slices.items())
    unhealthy = row.card_milli_used.count(None)
    return ", ".join([*parts, f"{unhealthy} unhealthy"] if unhealthy else parts)


def _labels(row: NodeRow) -> str:
    """Kubernetes adds dozens of its own with a prefix, so those with none come first."""
    keys = sorted(row.labels, key=lambda key: ("/" in key, key))
    return some_of([f"{key}={row.labels[key]}" for key in keys])


def _bar(fraction: float) -> Text:
    full = round(min(fraction, 1) * _BAR_CELLS)
    filled = "#" * full, "red" if fraction >= 1 else "cyan"
    return Text.assemble(filled, ("." * (_BAR_CELLS - full), "dim"), f" {min(fraction, 9.99):4.0%}")
