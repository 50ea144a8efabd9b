"""QoS records for people, with a pool's use beside each limit."""

from collections.abc import Iterator, Sequence

from rackfit.sacctmgr import fields, values
from rackfit.terminal import print_table
from rackfit_bus.admin import has_topic
from rackfit_bus.clients import Cluster
from rackfit_bus.state import CHECKPOINT_KEY, read_state
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core import limits, storage
from rackfit_placer.core.accounts import FOREVER_NS
from rackfit_placer.core.placer import Placer
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Cap, Rules, Scope
from rackfit_proto import Event, Slurmdb_qos_rec, qos
from rackfit_proto.units import ceil_div, decimal_text, set_ns


async def read_pool(cluster: Cluster, topics: PoolTopics, now_ns: int) -> Pool | None:
    """A copy of the pool as last committed, with time moved on to now."""
    if not await has_topic(cluster, topics.state):
        return None
    records = await read_state(cluster, topics.state, storage.FORMAT, wait=False)
    records.pop(CHECKPOINT_KEY, None)
    placer, tick = Placer(records), Event()
    tick.tick.SetInParent()
    set_ns(tick.time, now_ns)
    placer.apply(tick)
    return placer.pool


def print_list(records: Sequence[Slurmdb_qos_rec], pool: Pool | None) -> None:
    rows = []
    for record in records:
        first = [record.Name, str(record.priority), values.format_bits(record.Flags, qos.Flag)]
        for row in list(_limit_rows(record, pool)) or [("", "", "")]:
            rows.append([*first, *row])
            first = ["", "", ""]
    print_table(("Name", "Priority", "Flags", "Limit", "Value", "Use"), rows)


def print_one(record: Slurmdb_qos_rec, pool: Pool | None) -> None:
    plain = {"Name": record.Name, "ID": str(record.Id), **fields.plain_settings(record)}
    rows = [*((name, text, "") for name, text in plain.items()), *_limit_rows(record, pool)]
    print_table(("Setting", "Value", "Use"), rows)


def _limit_rows(record: Slurmdb_qos_rec, pool: Pool | None) -> Iterator[tuple[str, str, str]]:
    for cap in Rules(record).caps:
        use = _use(cap, pool, record.Name.lower()) if pool else ""
        yield cap.limit.name, fields.limit_text(cap.limit, cap.resource, cap.value), use


def _use(cap: Cap, pool: Pool, name: str) -> str:
    """For a limit on each user, that of the user who is nearest to it."""
    group = pool.accounts[name]
    if cap.scope is Scope.TASK:
        return ""
    if cap.scope is Scope.GROUP:
        return _amount(cap, limits.used(cap, group, group, pool.now_ns))
    by_user = [
        (limits.used(cap, group, each, pool.now_ns), user) for user, each in group.users.items()
    ]
    most, user = max(by_user, default=(0, ""))
    return _amount(cap, most) + (f" ({user or 'no user'})" if most else "")


def _amount(cap: Cap, used: int) -> str:
    if used > FOREVER_NS // 2:
        return "no time limit"
    if cap.resource == qos.JOB and cap.timed:
        return values.format_seconds(60 * used // cap.unit)
    if cap.resource == qos.MEMORY:
        return values.format_mib(ceil_div(used, cap.unit))
    return decimal_text(used, cap.unit)
