"""The two replays' figures, side by side."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import starmap
from operator import attrgetter
from typing import Any, Final

import numpy as np

from rackfit.plumbing import periods
from rackfit.whatif.tally import Life, Tally
from rackfit_proto import State
from rackfit_proto.units import MILLI, SECOND_NS, ceil_div

FORMAT: Final = 1
GAINS, LOSES, MIXED, SAME = "gains", "loses", "mixed", "same"
_HOUR_NS: Final = 3600 * SECOND_NS
_BUCKETS: Final = 240
_STUCK: Final = State.QUEUED, State.REJECTED
_UNSENT: Final = Life("", "", "", "")


@dataclass(frozen=True)
class Figures:
    tasks: int
    rejected: int
    preempted: int
    timed_out: int
    still_waiting: int
    median_wait_s: float
    p95_wait_s: float
    longest_wait_s: float
    card_hours: float
    cpu_hours: float
    card_utilisation: float  # As a fraction of the whole fleet's time, as is the next.
    cpu_utilisation: float


@dataclass(frozen=True)
class Row:
    name: str
    before: Figures
    after: Figures
    added_wait_s: float  # In all, over the tasks that both replays accepted.
    verdict: str


@dataclass(frozen=True)
class Levels:
    """Means over equal parts of the period."""

    cards: list[float]
    cpus: list[float]
    waiting: list[float]


@dataclass(frozen=True)
class Comparison:
    start_ns: int
    end_ns: int
    change: list[str]
    tasks_changed: int  # They waited, ran or ended otherwise.
    tasks_moved: int  # They only ran on other nodes.
    unknown_durations: int
    total: Row
    qos: list[Row]
    users: list[Row]
    levels: tuple[Levels, Levels]
    accounts: list[Row]  # By the account that a task has with the change. Empty if none has one.

    @property
    def different(self) -> bool:
        return bool(self.tasks_changed or self.tasks_moved) or self.total.before != self.total.after

    def as_dict(self) -> dict[str, Any]:
        start, end = (periods.as_datetime(ns).isoformat() for ns in (self.start_ns, self.end_ns))
        fields = {
            k: v for k, v in asdict(self).items() if k not in ("start_ns", "end_ns", "levels")
        }
        return {"format": FORMAT, "start": start, "end": end, "different": self.different, **fields}


_outcome: Final = attrgetter("state", "waited_ns", "preempted", "cpu_ns", "card_ns")


def compare(before: Tally, after: Tally, change: list[str], unknown_durations: int) -> Comparison:
    _pair_up(before, after)
    pairs = [(life, after.lives[key]) for key, life in before.lives.items()]
    alike = [(old, new) for old, new in pairs if _outcome(old) == _outcome(new)]
    return Comparison(
        before.start_ns,
        before.end_ns,
        change,
        len(after.lives) - len(alike),
        sum(old.nodes != new.nodes for old, new in alike),
        unknown_durations,
        _row("", before, after, list(after.lives.values())),
        _rows(before, after, attrgetter("qos")),
        _rows(before, after, attrgetter("user")),
        (_levels(before), _levels(after)),
        _rows(before, after, attrgetter("account"))
        if any(life.account for life in after.lives.values())
        else [],
    )


def _pair_up(before: Tally, after: Tally) -> None:
    """An array is rejected as one task, and accepted as many. Count its elements on both sides."""
    for one, other in (before, after), (after, before):
        arrays = {key for key in one.arrays if other.lives.pop(key, None)}
        for key, life in one.lives.items():
            # A task that had ended, and that only the first replay could requeue, is missing too.
            if key not in other.lives and (one is before or key.rpartition("_")[0] in arrays):
                other.lives[key] = Life(key, life.user, life.qos, life.account, State.REJECTED)


def _rows(before: Tally, after: Tally, group_of: Callable[[Life], str]) -> list[Row]:
    groups = defaultdict(list)
    for life in after.lives.values():
        groups[group_of(life)].append(life)
    return [_row(name, before, after, groups[name]) for name in sorted(groups)]


def _row(name: str, before: Tally, after: Tally, lives: Sequence[Life]) -> Row:
    pairs = [(before.lives[life.key], life) for life in lives if life.key in before.lives]
    old = _figures(before, [life for life, _ in pairs])
    new = _figures(after, lives)
    added_ns = sum(
        b.waited_ns - a.waited_ns for a, b in pairs if State.REJECTED not in (a.state, b.state)
    )
    # A task that only the change submits can only add to what goes badly.
    added = ((_UNSENT, life) for life in lives if life.key not in before.lives)
    worse = [sum(each) for each in zip(*starmap(_harms, [*pairs, *added]), strict=True)] or [0]
    verdict = [[SAME, GAINS], [LOSES, MIXED]][max(worse) > 0][min(worse) < 0]
    return Row(name, old, new, added_ns / SECOND_NS, verdict)


def _harms(old: Life, new: Life) -> Sequence[int]:
    """How much worse one task fares with the change, by each measure."""
    (was_rejected, was_stuck), (rejected, stuck) = (
        (life.state == State.REJECTED, life.state in _STUCK) for life in (old, new)
    )
    harms = (
        (new.waited_ns - old.waited_ns) * (old is not _UNSENT and not (was_rejected or rejected)),
        rejected - was_rejected,
        new.preempted - old.preempted,
        (new.state == State.TIMEOUT) - (old.state == State.TIMEOUT),
        # A task that is no longer rejected may well wait, and that is no loss.
        stuck - was_stuck,
    )
    # One that does not get to run is not preempted and does not time out, and that is no gain.
    if _is_starved(new, beside=old):
        return *(max(harm, 0) for harm in harms), 1
    if _is_starved(old, beside=new):
        return *(min(harm, 0) for harm in harms), -1
    return *harms, 0


def _is_starved(life: Life, beside: Life) -> bool:
    """Whether it got no nodes, or was left waiting, where in the other replay it got further."""
    if not beside.nodes:
        return False
    ran_less = life.cpu_ns + life.card_ns < beside.cpu_ns + beside.card_ns
    return not life.nodes or (life.state in _STUCK and (ran_less or beside.state not in _STUCK))


def _figures(tally: Tally, lives: Sequence[Life]) -> Figures:
    states = Counter(life.state for life in lives)
    waits = sorted(life.waited_ns for life in lives if life.waits and life.state != State.REJECTED)
    waits = waits or [0]
    card_ns, cpu_ns = sum(life.card_ns for life in lives), sum(life.cpu_ns for life in lives)
    return Figures(
        len(lives),
        states[State.REJECTED],
        sum(life.preempted for life in lives),
        states[State.TIMEOUT],
        states[State.QUEUED],
        statistics.median(waits) / SECOND_NS,
        waits[ceil_div(95 * len(waits), 100) - 1] / SECOND_NS,
        waits[-1] / SECOND_NS,
        card_ns / (MILLI * _HOUR_NS),
        cpu_ns / (MILLI * _HOUR_NS),
        card_ns / (tally.fleet_card_ns or 1),
        cpu_ns / (tally.fleet_cpu_ns or 1),
    )


def _levels(tally: Tally) -> Levels:
    if not tally.levels:
        return Levels([], [], [])
    times, *columns = np.array(tally.levels).reshape(-1, 4).T
    edges = np.linspace(0, times[-1], _BUCKETS + 1)
    means = []
    for column, unit in zip(columns, (MILLI, MILLI, 1), strict=True):
        area = np.cumsum(column * np.diff(times, prepend=0))
        at_edges = np.interp(edges, np.append(0, times), np.append(0, area))
        means.append((np.diff(at_edges) / edges[1] / unit).tolist())
    return Levels(*means)
