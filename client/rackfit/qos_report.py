"""QoS records for people, with a pool's use beside each limit."""

from collections.abc import Sequence

from rackfit.sacctmgr import fields, values
from rackfit.terminal import print_table
from rackfit.views.quota import limit_rows
from rackfit_placer.core.pool import Pool
from rackfit_proto import Slurmdb_qos_rec, qos


def print_list(records: Sequence[Slurmdb_qos_rec], pool: Pool | None) -> None:
    rows = []
    for record in records:
        first = [record.Name, str(record.priority), values.format_bits(record.Flags, qos.Flag)]
        for row in _limit_rows(record, pool) or [("", "", "")]:
            rows.append([*first, *row])
            first = ["", "", ""]
    print_table(("Name", "Priority", "Flags", "Limit", "Value", "Use"), rows)


def print_one(record: Slurmdb_qos_rec, pool: Pool | None) -> None:
    plain = {"Name": record.Name, "ID": str(record.Id), **fields.plain_settings(record)}
    rows = [*((name, text, "") for name, text in plain.items()), *_limit_rows(record, pool)]
    print_table(("Setting", "Value", "Use"), rows)


def _limit_rows(record: Slurmdb_qos_rec, pool: Pool | None) -> list[tuple[str, str, str]]:
    return [(row.limit, row.value, row.use) for row in limit_rows(record, pool)]
