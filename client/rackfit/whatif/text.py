"""A what-if in a terminal."""

from rackfit.terminal import print_table, printable
from rackfit.whatif import wording
from rackfit.whatif.comparison import Comparison, Row


def print_comparison(found: Comparison) -> None:
    for line in wording.period_text(found), *found.change:
        print(printable(line))
    shown = wording.columns(found)

    def cells(name: str, row: Row) -> list[str]:
        pairs = (column.texts(row) for column in shown)
        return [name, *(old if old == new else f"{old} -> {new}" for old, new in pairs)]

    headings = [column.heading for column in shown]
    print()
    print_table(
        ["QoS", *headings], [*(cells(r.name, r) for r in found.qos), cells("(all)", found.total)]
    )
    print()
    print_table(["User", *headings], (cells(wording.name_of(row), row) for row in found.users))
    print()
    print(wording.summary(found))
    for verdict, who in wording.verdicts(found):
        print(printable(f"{verdict.capitalize()}: {who}."))
    print(wording.caveat(found))
