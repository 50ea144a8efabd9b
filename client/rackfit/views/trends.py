"""Use and waits over time, as series to plot."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Final, NamedTuple

from rackfit.views.usage_report import Totals
from rackfit_proto import Attempt
from rackfit_proto.units import DAY_NS, MILLI, MINUTE_NS, SECOND_NS, ceil_div, to_ns

HOUR_NS: Final = 60 * MINUTE_NS
_MOST_SERIES: Final = 6


class Series(NamedTuple):
    name: str | None  # None: the smaller ones, summed.
    values: list[float | None]


class Trend(NamedTuple):
    times: list[int]  # Where each step begins, in Unix seconds.
    series: list[Series]


def use_trends(totals: Totals, days: range) -> tuple[Trend, Trend]:
    """Of cards and of CPUs, in hours a day. `totals` is by a name and the day.

    Both have the same series, so that a name keeps its colour: those with the most of either.
    """
    fields, shares = ("milli_cards", "milli_cpu"), defaultdict[str, float](float)
    for field in fields:
        whole = sum(getattr(used, field) for used in totals.values()) or 1
        for (name, _), used in totals.items():
            shares[str(name)] += getattr(used, field) / whole
    ranked = sorted(shares, key=lambda name: -shares[name])
    shown = sorted(ranked if len(ranked) <= _MOST_SERIES else ranked[: _MOST_SERIES - 1])

    def trend(field: str) -> Trend:
        amounts = Counter[tuple[object, object]]()
        for (name, day), used in totals.items():
            amounts[name if name in shown else None, day] += getattr(used, field)
        series = [
            Series(name, [round(amounts[name, day] / (MILLI * HOUR_NS), 6) for day in days])
            for name in (*shown, *[None] * (len(ranked) > len(shown)))
        ]
        return Trend([day * DAY_NS // SECOND_NS for day in days], series * bool(amounts.total()))

    return trend(fields[0]), trend(fields[1])


def wait_trend(attempts: Iterable[Attempt], since_ns: int, now_ns: int, step_ns: int) -> Trend:
    """In seconds, of the attempts that got their nodes within each step."""
    steps, waits = range(since_ns // step_ns, now_ns // step_ns + 1), defaultdict(list)
    for each in attempts:
        if (placed_ns := to_ns(each.placed)) and (queued_ns := to_ns(each.queued)):
            waits[placed_ns // step_ns].append((placed_ns - queued_ns) / SECOND_NS)
    ordered = [sorted(waits[step]) for step in steps]
    series = [
        Series("Median", [statistics.median(each) if each else None for each in ordered]),
        Series("95%", [e[ceil_div(95 * len(e), 100) - 1] if e else None for e in ordered]),
    ]
    return Trend([step * step_ns // SECOND_NS for step in steps], series * any(ordered))
