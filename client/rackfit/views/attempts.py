"""Attempts as a table or CSV."""

import csv
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from rackfit.plumbing.periods import length_text
from rackfit.plumbing.terminal import not_a_formula, print_table
from rackfit.views.reply_text import placements_text
from rackfit.views.task_json import task_json
from rackfit_proto import Attempt
from rackfit_proto.units import decimal_text

Row = Mapping[str, Any]  # As `task_json` gives it.
_UNITS: Final = ("Ti", "Gi", "Mi", "Ki")


def length_cell(seconds: float | None) -> str:
    return "" if seconds is None else length_text(seconds)


def moment_cell(moment: str | None) -> str:
    return f"{moment[:10]} {moment[11:19]}" if moment else ""


def _exit_cell(row: Row) -> str:
    if row["signal"]:
        return f"signal {row['signal']}"
    return "" if row["exit_code"] is None else str(row["exit_code"])


def _size_cell(size: int | None) -> str:
    for power, suffix in zip((40, 30, 20, 10), _UNITS, strict=True):
        if size and size >> power:
            return f"{decimal_text(size, 1 << power, 1)}{suffix}"
    return "" if size is None else str(size)


_COLUMNS: Final[dict[str, Callable[[Row, Attempt], str]]] = {
    "Task": lambda row, _: row["task"] + f" #{row['attempt']}" * (row["attempt"] > 1),
    "User": lambda row, _: row["user"],
    "Account": lambda row, _: row["account"],
    "State": lambda row, _: " ".join(filter(None, (row["state"], row["reason"]))),
    "Where": lambda _, attempt: placements_text(attempt.placements),
    "Ended (UTC)": lambda row, _: moment_cell(row["ended_at"]),
    "Wait": lambda row, _: length_cell(row["wait_seconds"]),
    "Run": lambda row, _: length_cell(row["run_seconds"]),
    "Exit": lambda row, _: _exit_cell(row),
    "Peak": lambda row, _: _size_cell(row["peak_memory_bytes"]),
    "CPU": lambda row, _: length_cell(row["cpu_seconds"]),
}


def print_attempts(attempts: Iterable[Attempt]) -> None:
    """A column that is empty in every row is left out."""
    rows = ((task_json(attempt, 0), attempt) for attempt in attempts)
    cells = [[cell(*row) for cell in _COLUMNS.values()] for row in rows]
    shown = [index for index, column in enumerate(zip(*cells, strict=True)) if any(column)]
    headings = list(_COLUMNS)
    print_table([headings[n] for n in shown], ([row[n] for n in shown] for row in cells))


class CsvWriter:
    """The columns are the keys of the JSON. A member's cards are joined by commas."""

    def __init__(self) -> None:
        self._writer = csv.writer(sys.stdout, lineterminator="\n")
        self._begun = False

    def begin(self) -> None:
        if not self._begun:
            self._begun = True
            self._writer.writerow(task_json(Attempt(), 0))

    def write(self, attempt: Attempt) -> None:
        self.begin()
        row = task_json(attempt, 0)
        row["nodes"] = ";".join(row["nodes"])
        cards = row["card_indexes"] if any(row["card_indexes"]) else []
        row["card_indexes"] = ";".join(",".join(map(str, each)) for each in cards)
        self._writer.writerow(not_a_formula(v) if isinstance(v, str) else v for v in row.values())
