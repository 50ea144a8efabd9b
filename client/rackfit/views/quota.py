"""Each limit of a QoS, with a pool's use beside it."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from rackfit.sacctmgr import fields
from rackfit_placer.core.view import FOREVER_NS, Cap, Level, View, caps_of
from rackfit_proto import Slurmdb_qos_rec, qos
from rackfit_proto import slurm_values as values
from rackfit_proto.units import ceil_div, decimal_text


class LimitRow(NamedTuple):
    qos: str
    limit: str
    value: str
    use: str  # For a limit on each user, that of the user who is nearest to it.
    fraction: float | None  # None: the limit is on each task, so nothing adds up against it.


def fullness(used: float, allowed: int) -> float:
    """Over 1 past the limit. A limit of 0 is empty while nothing counts against it."""
    return used / allowed if allowed else used + (used > 0)


def limit_rows(record: Slurmdb_qos_rec, pool: View | None) -> Iterator[LimitRow]:
    for cap in caps_of(record):
        use, fraction = "", None
        if pool and cap.level is not Level.TASK:
            used, user = _most_used(cap, pool, record.Name.lower())
            use = _amount(cap, used) + (f" ({user})" if user and used else "")
            fraction = fullness(min(used, FOREVER_NS) / cap.unit, cap.value)
        value = fields.limit_text(cap.limit, cap.resource, cap.value)
        yield LimitRow(record.Name, cap.limit.name, value, use, fraction)


def quota_rows(pool: View) -> list[LimitRow]:
    """The limits that use adds up against, fullest first."""
    rows = (row for record in pool.quota.records() for row in limit_rows(record, pool))
    counted = (row for row in rows if row.fraction is not None)
    return sorted(counted, key=lambda row: (-(row.fraction or 0), row.qos))


def _most_used(cap: Cap, pool: View, name: str) -> tuple[int, str]:
    used = pool.quota.used(name, cap, time.time_ns())
    if cap.level is Level.QOS:
        return used[""], ""
    return max(((amount, user or "no user") for user, amount in used.items()), default=(0, ""))


def _amount(cap: Cap, used: int) -> str:
    if used > FOREVER_NS // 2:
        return "no time limit"
    if cap.resource == qos.JOB and cap.timed:
        return values.format_seconds(60 * used // cap.unit)
    if cap.resource == qos.MEMORY:
        return values.format_mib(ceil_div(used, cap.unit))
    return decimal_text(used, cap.unit)
