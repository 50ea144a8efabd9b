"""What the table and the page both say."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from google.protobuf.json_format import MessageToDict

from rackfit.formats.accounts_file import settings_of
from rackfit.formats.plans import one_text
from rackfit.plumbing import periods
from rackfit.plumbing.phrases import counted, some_of
from rackfit.sacctmgr import fields
from rackfit.whatif.comparison import GAINS, LOSES, MIXED, Comparison, Row
from rackfit_proto import Event, NodeControl, Slurmdb_qos_rec
from rackfit_qos.core import merging

_NAMED: Final = 8


class Column(NamedTuple):
    heading: str
    field: str
    text: Callable[[float], str]

    def texts(self, row: Row) -> tuple[str, str]:
        return self.text(getattr(row.before, self.field)), self.text(getattr(row.after, self.field))


def _hours(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_WAITS: Final = (
    Column("Tasks", "tasks", str),
    Column("Median wait", "median_wait_s", periods.length_text),
    Column("95% wait", "p95_wait_s", periods.length_text),
    Column("Longest wait", "longest_wait_s", periods.length_text),
    Column("Rejected", "rejected", str),
    Column("Preempted", "preempted", str),
)
_IF_ANY: Final = (
    Column("Timed out", "timed_out", str),
    Column("Still waiting", "still_waiting", str),
)
_CARDS: Final = (
    Column("Card-hours", "card_hours", _hours),
    Column("Card util.", "card_utilisation", "{:.1%}".format),
)
_CPUS: Final = (
    Column("CPU-hours", "cpu_hours", _hours),
    Column("CPU util.", "cpu_utilisation", "{:.1%}".format),
)


def uses_cards(found: Comparison) -> bool:
    return bool(found.total.before.card_hours or found.total.after.card_hours)


def columns(found: Comparison) -> list[Column]:
    rare = [column for column in _IF_ANY if column.texts(found.total) != ("0", "0")]
    return [*_WAITS, *rare, *(_CARDS if uses_cards(found) else _CPUS)]


def name_of(row: Row, noun: str = "user") -> str:
    return row.name or f"(no {noun})"


def period_text(found: Comparison) -> str:
    start, end = periods.moment_text(found.start_ns), periods.moment_text(found.end_ns)
    return f"{counted(found.total.before.tasks, 'task')} from {start} to {end}."


def summary(found: Comparison) -> str:
    if not found.different:
        return "No difference."
    text = f"{counted(found.tasks_changed, 'task')} would wait, run or end otherwise."
    return text + (f" {found.tasks_moved} would only run on other nodes." * bool(found.tasks_moved))


def verdicts(found: Comparison) -> list[tuple[str, str]]:
    """For each verdict that anyone has: who, the most affected first."""
    lines = []
    for verdict in GAINS, LOSES, MIXED:
        for one, many, rows in (
            ("account", "accounts", found.accounts),
            ("QoS", "QoS", found.qos),
            ("user", "users", found.users),
        ):
            ranked = sorted(rows, key=lambda row: -abs(row.added_wait_s))
            if named := [_effect(row, one) for row in ranked if row.verdict == verdict]:
                noun = one if len(named) == 1 else many
                more = f" and {len(named) - _NAMED} more" * (len(named) > _NAMED)
                lines.append((verdict, f"{noun} {', '.join(named[:_NAMED])}{more}"))
    return lines


def _effect(row: Row, noun: str) -> str:
    """A figure that moves against the verdict is left out, since it did not count."""

    def counts(added: float) -> bool:
        return bool(added) and (row.verdict == MIXED or (added > 0) == (row.verdict == LOSES))

    parts = []
    if counts(row.added_wait_s):
        each_s = periods.length_text(abs(row.added_wait_s) / row.before.tasks)
        parts.append(f"{each_s} {'more' if row.added_wait_s > 0 else 'less'} wait a task")
    for field in "rejected", "preempted", "timed_out", "still_waiting":
        if counts(added := getattr(row.after, field) - getattr(row.before, field)):
            parts.append(
                f"{abs(added)} {'more' if added > 0 else 'fewer'} {field.replace('_', ' ')}"
            )
    otherwise = {GAINS: "more gets to run", LOSES: "less gets to run"}.get(
        row.verdict, "others run"
    )
    return f"{name_of(row, noun)} ({', '.join(parts) or otherwise})"


def caveat(found: Comparison) -> str:
    if not found.unknown_durations:
        return "Every task keeps its recorded duration."
    return (
        f"The duration of {counted(found.unknown_durations, 'task')} is not known, since the log "
        "shows no end of their own. Once placed, they run to their time limits, or for good."
    )


def describe_change(change: Sequence[Event]) -> list[str]:
    lines: list[str] = []
    nodes = defaultdict(list)
    for event in change:
        match kind := event.WhichOneof("kind"):
            case "node":
                nodes["Add"].append(event.node.name)
            case "removeNode":
                nodes["Remove"].append(event.removeNode.name)
            case "nodeControl":
                mode = NodeControl.Mode.Name(event.nodeControl.mode)
                nodes[mode.capitalize()].append(event.nodeControl.name)
            case "reservation":
                wanted = event.reservation
                lines.append(f"Reserve {counted(len(wanted.nodes), 'node')} as {wanted.name}")
            case "removeReservation":
                lines.append(f"Remove the reservation {event.removeReservation.name}")
            case "settings":
                given = MessageToDict(event.settings).items()
                lines += (f"Set {name} to {value}" for name, value in given)
            case "addQos" | "modifyQos":
                lines.append(_qos_text(getattr(event, kind).slurmdb_qos_rec))
            case "qosPublished":
                lines.append(_qos_text(event.qosPublished))
            case "account" | "accountPublished":
                account = getattr(event, kind)
                own = settings_of(account) | {"members": len(account.members)}
                words = (f"{key}={one_text(key, value)}" for key, value in own.items() if value)
                lines.append(f"Account {account.name}: {' '.join(words) or 'no settings'}")
            case "removeAccount" | "accountWithdrawn":
                lines.append(
                    f"Remove the account {event.removeAccount.name or event.accountWithdrawn}"
                )
            case "deleteQos" | "qosWithdrawn":
                lines.append(f"Delete the QoS {event.deleteQos.names or event.qosWithdrawn}")
    lines += (f"{verb} {counted(len(n), 'node')}: {some_of(n)}" for verb, n in nodes.items())
    added = sum(event.HasField("submit") for event in change)
    return lines + [f"Submit {counted(added, 'more task')}"] * bool(added)


def _qos_text(change: Slurmdb_qos_rec) -> str:
    record = merging.merged(merging.blank(change.Name, 0), change)
    record.preempt_list[:] = filter(None, change.preempt_list)
    words = [f"{name}={text}" for name, text in fields.settings_of(record).items()]
    return f"QoS {change.Name}: {' '.join(words) or 'the settings named are cleared'}"
