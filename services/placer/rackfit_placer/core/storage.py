"""The pool as keyed records for a compacted topic, and back."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from json.encoder import encode_basestring_ascii
from typing import Final

from google.protobuf.message import Message

from rackfit_placer.core import accounting, membership, operations, settings, task_records
from rackfit_placer.core.changes import Key, Kind
from rackfit_placer.core.inventory import describe
from rackfit_placer.core.meter import Meter
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Rules
from rackfit_proto import qos, scheduler_pb2
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.state_pb2 import PoolState, Totals

FORMAT: Final = 1
_USE_KEYS: Final = (qos.CPU, qos.MEMORY, qos.CARDS)


def take_changes(pool: Pool) -> Iterator[tuple[str, bytes | None]]:
    keys = [*pool.changes, (Kind.POOL,)]
    pool.changes.clear()
    for key in keys:
        yield record_of(pool, key)


def record_of(pool: Pool, key: Key) -> tuple[str, bytes | None]:
    kind, *names = key
    value = _ENCODERS[kind](pool, *names)
    if isinstance(value, Message):
        value = value.SerializeToString(deterministic=True)
    # As `json.dumps(key)`, which takes longer to set up than to encode.
    return f"[{', '.join(map(encode_basestring_ascii, key))}]", value


def restore(pool: Pool, records: Mapping[str, bytes]) -> None:
    by_kind: defaultdict[str, list[tuple[list[str], bytes]]] = defaultdict(list)
    for key, value in records.items():
        kind, *names = json.loads(key)
        by_kind[kind].append((names, value))
    for kind in Kind:
        if kind is Kind.TASK:
            task_records.load_all(pool, ((name, value) for (name,), value in by_kind[kind]))
            continue
        for names, value in by_kind[kind]:
            _LOADERS[kind](pool, value, *names)
    membership.renew_leases(pool)
    pool.may_resume = True
    for name in pool.accounts:
        accounting.arm_budgets(pool, name)
    accounting.arm_periods(pool)
    pool.queue.judge_again()
    pool.changes.clear()
    pool.daily_use.take_reports(pool.now_ns)


def _pool_state(pool: Pool) -> PoolState:
    return PoolState(
        now_ns=pool.now_ns,
        active_since_ns=pool.active_since_ns,
        arrivals=pool.tasks.arrivals,
        endings=pool.tasks.endings,
        settings=pool.settings,
    )


def _load_pool(pool: Pool, value: bytes) -> None:
    state = PoolState.FromString(value)
    pool.now_ns, pool.active_since_ns = state.now_ns, state.active_since_ns
    pool.tasks.arrivals, pool.tasks.endings = state.arrivals, state.endings
    pool.use_settings(settings.changed(settings.DEFAULTS, state.settings))


def _status_state(pool: Pool, name: str) -> bytes | None:
    return (name in pool.node_statuses and pool.node_statuses[name].SerializeToString()) or None


def _load_node(pool: Pool, value: bytes, _name: str) -> None:
    membership.put(pool, describe(scheduler_pb2.Node.FromString(value)), value)


def _load_qos(pool: Pool, value: bytes, name: str) -> None:
    operations.set_rules(pool, name, Rules(Slurmdb_qos_rec.FromString(value)))


def _totals(meters: Iterable[tuple[str, Meter]]) -> Totals | None:
    settled = {key: str(meter.settled) for key, meter in meters if meter.settled}
    return Totals(settled=settled) if settled else None


def _settled(value: bytes) -> dict[str, int]:
    return {key: int(text) for key, text in Totals.FromString(value).settled.items()}


def _spent_state(pool: Pool, name: str) -> Totals | None:
    return _totals(pool.accounts[name].spent.items())


def _load_spent(pool: Pool, value: bytes, name: str) -> None:
    for resource, settled in _settled(value).items():
        pool.accounts[name].spent[resource].settled = settled


def _share_state(pool: Pool, user: str, name: str) -> bytes | None:
    part = user in pool.fair_share.users and pool.fair_share.users[user].parts.get(name)
    return b"%d" % part.settled if part and part.settled else None


def _load_share(pool: Pool, value: bytes, user: str, name: str) -> None:
    pool.fair_share.adjust(user, name, int(value))


def _rank_state(pool: Pool, name: str) -> bytes | None:
    user = pool.fair_share.users.get(name)
    return b"%d" % user.rank if user and user.rank else None


def _load_rank(pool: Pool, value: bytes, name: str) -> None:
    pool.fair_share.users[name].rank = int(value)


def _use_state(pool: Pool, name: str, user: str, model: str) -> Totals | None:
    row = pool.daily_use.rows.get((name, user, model))
    return _totals(zip(_USE_KEYS, row, strict=True)) if row else None


def _load_use(pool: Pool, value: bytes, name: str, user: str, model: str) -> None:
    settled = _settled(value)
    for key, meter in zip(_USE_KEYS, pool.daily_use.rows[name, user, model], strict=True):
        meter.settled = settled.get(key, 0)


_ENCODERS: Final[dict[Kind, Callable[..., Message | bytes | None]]] = {
    Kind.POOL: _pool_state,
    Kind.QOS: lambda pool, name: pool.rules[name].record if name in pool.rules else None,
    Kind.NODE: lambda pool, name: pool.node_records.get(name),
    Kind.STATUS: _status_state,
    Kind.TASK: task_records.encode,
    Kind.MIX: lambda pool: pool.learned.stored_mix(),
    Kind.PRICES: lambda pool: pool.learned.prices.stored(),
    Kind.SPENT: _spent_state,
    Kind.SHARE: _share_state,
    Kind.RANK: _rank_state,
    Kind.USE: _use_state,
}
_LOADERS: Final[dict[Kind, Callable[..., object]]] = {
    Kind.POOL: _load_pool,
    Kind.QOS: _load_qos,
    Kind.NODE: _load_node,
    Kind.STATUS: lambda pool, value, name: pool.node_statuses[name].MergeFromString(value),
    Kind.MIX: lambda pool, value: pool.learned.load_mix(value),
    Kind.PRICES: lambda pool, value: pool.learned.load_prices(value),
    Kind.SPENT: _load_spent,
    Kind.SHARE: _load_share,
    Kind.RANK: _load_rank,
    Kind.USE: _load_use,
}
