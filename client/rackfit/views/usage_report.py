"""The ledger's totals as a table, JSON lines or CSV."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Final

from rackfit.plumbing.terminal import not_a_formula, print_table
from rackfit_proto.units import MILLI, MINUTE_NS, decimal_text
from rackfit_qos.core.ledger import Used

EPOCH: Final = date(1970, 1, 1)
_HOUR_NS: Final = 60 * MINUTE_NS
_COLUMNS: Final = {"cpu_hours": MILLI, "memory_gib_hours": 1 << 30, "card_hours": MILLI}

Totals = Mapping[tuple[str | int, ...], Used]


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
    for key, used in totals.items():
        cells = *_names(key), *map(float, _hours(used))
        print(json.dumps(dict(zip((*by, *_COLUMNS), cells, strict=True))))


def print_usage_csv(by: Sequence[str], totals: Totals) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*by, *_COLUMNS])
    for key, used in totals.items():
        writer.writerow([*map(not_a_formula, _names(key)), *_hours(used)])
