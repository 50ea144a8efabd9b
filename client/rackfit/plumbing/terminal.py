"""Output for people. Users' text is shown as text, never obeyed as markup or control codes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

# A pipe gets one line for each row. A wrapped name could start a line that looks like another row.
_PIPED_WIDTH = 1_000_000


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def not_a_formula(name: str) -> str:
    """For a cell of a CSV file, which a spreadsheet may open."""
    text = printable(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def say(*lines: str, file: TextIO | None = None) -> None:
    """Prints each argument as exactly one line, whatever it holds."""
    for line in lines:
        print(printable(line), file=file, flush=True)


def notice(*lines: str) -> None:
    say(*lines, file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return made


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    show(table(headings, rows))


def show(content: RenderableType) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(content)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
