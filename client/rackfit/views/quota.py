"""Each limit of a QoS, with a pool's use beside it."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from rackfit.sacctmgr import fields, values
from rackfit_placer.core import limits
from rackfit_placer.core.accounts import FOREVER_NS, QosAccount
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Cap, Rules, Scope
from rackfit_proto import Slurmdb_qos_rec, qos
from rackfit_proto.units import ceil_div, decimal_text


class LimitRow(NamedTuple):
    qos: str
    limit: str
    value: str
    use: str  # For a limit on each user, that of the user who is nearest to it.
    fraction: float | None  # None: the limit is on each task, so nothing adds up against it.


def limit_rows(record: Slurmdb_qos_rec, pool: Pool | None) -> Iterator[LimitRow]:
    for cap in Rules(record).caps:
        use, fraction = "", None
        if pool and cap.scope is not Scope.TASK:
            used, user = _most_used(cap, pool, record.Name.lower())
            use = _amount(cap, used) + (f" ({user})" if user and used else "")
            fraction = min(used, FOREVER_NS) / (cap.value * cap.unit) if cap.value else 1
        value = fields.limit_text(cap.limit, cap.resource, cap.value)
        yield LimitRow(record.Name, cap.limit.name, value, use, fraction)


def quota_rows(pool: Pool) -> list[LimitRow]:
    """The limits that use adds up against, fullest first."""
    rows = (row for rules in pool.rules.values() for row in limit_rows(rules.record, pool))
    counted = (row for row in rows if row.fraction is not None)
    return sorted(counted, key=lambda row: (-min(row.fraction or 0, 1), row.qos))


def _most_used(cap: Cap, pool: Pool, name: str) -> tuple[int, str]:
    group = pool.accounts.get(name) or QosAccount()
    now_ns = max(pool.now_ns, time.time_ns())  # Budgets run on between events.
    if cap.scope is Scope.GROUP:
        return limits.used(cap, group, group, now_ns), ""
    by_user = (
        (limits.used(cap, group, each, now_ns), user or "no user")
        for user, each in group.users.items()
    )
    return max(by_user, default=(0, ""))


def _amount(cap: Cap, used: int) -> str:
    if used > FOREVER_NS // 2:
        return "no time limit"
    if cap.resource == qos.JOB and cap.timed:
        return values.format_seconds(60 * used // cap.unit)
    if cap.resource == qos.MEMORY:
        return values.format_mib(ceil_div(used, cap.unit))
    return decimal_text(used, cap.unit)
