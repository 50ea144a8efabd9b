"""The ledger's totals as a table, JSON lines or CSV."""

import contextlib
import csv
import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any, Final, NamedTuple

from rackfit.plumbing import periods
from rackfit.plumbing.terminal import not_a_formula, print_table
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import MILLI, MINUTE_NS, decimal_text
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core.ledger import DIMENSIONS, AccountTree, Used, summarise

EPOCH: Final = date(1970, 1, 1)
_HOUR_NS: Final = 60 * MINUTE_NS
_COLUMNS: Final = {"cpu_hours": MILLI, "memory_gib_hours": 1 << 30, "card_hours": MILLI}

Totals = Mapping[tuple[str | int, ...], Used]


class Question(NamedTuple):
    by: Sequence[str]
    days: range  # Since 1970.
    pool: str | None = None
    qos: str | None = None
    user: str | None = None
    account: str = ""  # With those beneath it.

    def totals(
        self, entries: Iterable[Usage], tree: AccountTree, now_ns: int, *, roll_up: bool
    ) -> Totals:
        """With `roll_up`, an account's row includes those beneath it."""
        account = self.account.lower()
        chosen: Iterable[Usage] = (
            entry
            for entry in entries
            if self.pool in (None, entry.pool)
            and self.user in (None, entry.user)
            and (self.qos or entry.qos).lower() == entry.qos
            and (not account or account in tree.path_of(entry))
        )
        if roll_up and "account" in self.by:
            chosen = tree.rolled_up(chosen, account)
        return summarise(chosen, self.by, self.days, now_ns)


def dimensions_in(flag: str, text: str) -> list[str]:
    dimensions = list(dict.fromkeys(name.strip() for name in text.lower().split(",")))
    if not set(dimensions) <= set(DIMENSIONS):
        raise InvalidInputError(f"{flag} takes any of {','.join(DIMENSIONS)}.")
    return dimensions


def days_between(since: str | None, until: str | None, dashes: str = "--") -> range:
    first = ((_day(f"{dashes}since", since) if since else date.min) - EPOCH).days
    last = ((_day(f"{dashes}until", until) if until else date.max) - EPOCH).days
    if first > last:
        raise InvalidInputError(f"{dashes}since is after {dashes}until.")
    return range(first, last + 1)


def _day(flag: str, text: str) -> date:
    """The ledger counts in UTC days, so a moment stands for the whole day that it falls on."""
    with contextlib.suppress(ValueError):
        return datetime.strptime(text, "%Y-%m-%d").date()
    return periods.as_datetime(periods.moment_ns(flag, text, time.time_ns())).date()


def usage_rows(by: Sequence[str], totals: Totals) -> Iterator[dict[str, Any]]:
    for key, used in totals.items():
        cells = *_names(key), *map(float, _hours(used))
        yield dict(zip((*by, *_COLUMNS), cells, strict=True))


def _names(key: Sequence[str | int]) -> list[str]:
    return [str(EPOCH + timedelta(part)) if isinstance(part, int) else part for part in key]


def _hours(used: Sequence[int], places: int = 6) -> list[str]:
    units = _COLUMNS.values()
    return [decimal_text(x, unit * _HOUR_NS, places) for x, unit in zip(used, units, strict=True)]


def print_usage_table(by: Sequence[str], totals: Totals, counted_once: Totals) -> None:
    if not totals:
        print("No use is recorded for this period.")
        return
    rows = [[*_names(key), *_hours(used, 3)] for key, used in totals.items()]
    overall = [sum(column) for column in zip(*counted_once.values(), strict=True)]
    rows.append(["Total", *[""] * (len(by) - 1), *_hours(overall, 3)])
    headings = ["QoS" if name == "qos" else name.title() for name in by]
    print_table([*headings, "CPU hours", "GiB hours", "Card hours"], rows)


def print_usage_json(by: Sequence[str], totals: Totals) -> None:
    for row in usage_rows(by, totals):
        print(json.dumps(row))


def print_usage_csv(by: Sequence[str], totals: Totals) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*by, *_COLUMNS])
    for key, used in totals.items():
        writer.writerow([*map(not_a_formula, _names(key)), *_hours(used)])
