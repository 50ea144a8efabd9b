"""The pool as keyed records for a compacted topic, and back."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final

from google.protobuf.message import Message

from rackfit_placer.core import accounting, lifecycle, operations, settings
from rackfit_placer.core.changes import Kind
from rackfit_placer.core.claims import claim_of
from rackfit_placer.core.deadlines import Due
from rackfit_placer.core.inventory import describe
from rackfit_placer.core.meter import Meter
from rackfit_placer.core.nodes import Seat
from rackfit_placer.core.numa import ZoneShare
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Rules
from rackfit_placer.core.tasks import Task
from rackfit_proto import qos, scheduler_pb2, state_pb2
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.state_pb2 import PoolState, TaskState, Totals

FORMAT: Final = 1
_USE_KEYS: Final = (qos.CPU, qos.MEMORY, qos.CARDS)


def take_changes(pool: Pool) -> Iterator[tuple[str, bytes | None]]:
    keys = [*pool.changes, (Kind.POOL,)]
    pool.changes.clear()
    for key in keys:
        kind, *names = key
        value = _ENCODERS[kind](pool, *names)
        if isinstance(value, Message):
            value = value.SerializeToString(deterministic=True)
        yield json.dumps(key), value


def restore(pool: Pool, records: Mapping[str, bytes]) -> None:
    by_kind: defaultdict[str, list[tuple[list[str], bytes]]] = defaultdict(list)
    for key, value in records.items():
        kind, *names = json.loads(key)
        by_kind[kind].append((names, value))
    for kind in Kind:
        for names, value in by_kind[kind]:
            _LOADERS[kind](pool, value, *names)
    ended = sorted(pool.tasks.ended.items(), key=lambda item: item[1].ending)
    pool.tasks.ended.clear()
    pool.tasks.ended.update(ended)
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


def _load_node(pool: Pool, value: bytes, _name: str) -> None:
    operations.put_node(pool, describe(scheduler_pb2.Node.FromString(value)), value)


def _load_qos(pool: Pool, value: bytes, name: str) -> None:
    operations.set_rules(pool, name, Rules(Slurmdb_qos_rec.FromString(value)))


# The fields that a task and its record share.
_TASK_FIELDS: Final = tuple(
    field.name for field in TaskState.DESCRIPTOR.fields if field.name != "seats"
)


def _task_state(pool: Pool, name: str) -> TaskState | None:
    task = pool.tasks.by_name.get(name)
    if task is None:
        return None
    state = TaskState(**{field: getattr(task, field) for field in _TASK_FIELDS})
    for seat in task.seats:
        stored = state.seats.add(node=seat.node, cards=seat.cards, model=seat.model, lost=seat.lost)
        stored.card_milli, (stored.lent_cpu, stored.lent_memory) = seat.card_milli, seat.lent
        stored.on_zones = seat.zones is not None
        for share in seat.zones or ():
            stored.zones.add(**share._asdict())
    return state


def _seat(stored: state_pb2.Seat) -> Seat:
    zones = tuple(ZoneShare(each.zone, each.cpu, each.memory, each.cards) for each in stored.zones)
    return Seat(
        stored.node,
        tuple(stored.cards),
        stored.model,
        stored.card_milli,
        (stored.lent_cpu, stored.lent_memory),
        zones if stored.on_zones else None,
        stored.lost,
    )


def _load_task(pool: Pool, value: bytes, name: str) -> None:
    state = TaskState.FromString(value)
    task = Task(name, **{field: getattr(state, field) for field in _TASK_FIELDS})
    pool.tasks.by_name[name] = task
    if task.ending:
        pool.tasks.ended[name] = task
        return
    task.live_claim = claim_of(scheduler_pb2.Task.FromString(task.request))
    task.seats = list(map(_seat, state.seats))
    accounting.count_submitted(pool, task.claim, 1)
    if task.seats:
        lifecycle.occupy(pool, task)
        pool.deadlines.set(Due.TASK, task.arrival, task.deadline_ns or None, task)
    else:
        pool.queue.add(task)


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
    Kind.TASK: _task_state,
    Kind.MIX: lambda pool: pool.learned.stored_mix(),
    Kind.PRICES: lambda pool: pool.learned.prices.stored(),
    Kind.SPENT: _spent_state,
    Kind.SHARE: _share_state,
    Kind.RANK: _rank_state,
    Kind.USE: _use_state,
}
_LOADERS: Final[dict[Kind, Callable[..., None]]] = {
    Kind.POOL: _load_pool,
    Kind.QOS: _load_qos,
    Kind.NODE: _load_node,
    Kind.TASK: _load_task,
    Kind.MIX: lambda pool, value: pool.learned.load_mix(value),
    Kind.PRICES: lambda pool, value: pool.learned.load_prices(value),
    Kind.SPENT: _load_spent,
    Kind.SHARE: _load_share,
    Kind.RANK: _load_rank,
    Kind.USE: _load_use,
}
