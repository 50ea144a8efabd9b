"""The pool as keyed records for a compacted topic, and back."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from json.encoder import encode_basestring_ascii
from typing import Final

from google.protobuf.message import Message

from rackfit_placer.core.model.changes import RecordKey, RecordKind
from rackfit_placer.core.model.description import describe
from rackfit_placer.core.pool import membership, operations
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.pool.settings import settings_with
from rackfit_placer.core.quota.budgets import stored_unit
from rackfit_placer.core.quota.meter import Meter
from rackfit_placer.core.quota.rules import Rules
from rackfit_placer.core.reservations.windows import Window
from rackfit_placer.core.storage import task_records
from rackfit_proto import qos, scheduler_pb2
from rackfit_proto.events_pb2 import Reservation
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.state_pb2 import AccountState, NodeStatus, PoolState, Totals

STATE_FORMAT: Final = 4  # Each format only adds to the one before, which is read as it is.
_RANKED: Final = "ranked"
Entry = tuple[str, bytes | None]  # A record's key and value. None deletes it.
_USE_KEYS: Final = (qos.CPU, qos.MEMORY, qos.CARDS)


def take_changed_records(pool: Pool) -> list[Entry]:
    changed = [*pool.changes.records, (RecordKind.POOL,)]
    pool.changes.records.clear()
    return [record_of(pool, key) for key in changed]


def all_keys(pool: Pool) -> Iterator[RecordKey]:
    """As they are at the call. Copying a dict's keys is all that a large pool pays at once."""
    users, accounts = pool.quota.fair_share.users, pool.quota.accounts
    names: dict[RecordKind, Iterable[tuple[str, ...]]] = {
        RecordKind.POOL: [()],
        RecordKind.QOS: zip(list(pool.quota.rules)),
        RecordKind.ACCOUNT: zip(list(accounts.by_name)),
        RecordKind.MEMBER: [(account.name, user) for account, user, _ in accounts.all_members()],
        RecordKind.STATUS: zip(list(pool.bookings.statuses)),
        RecordKind.NODE: zip(list(pool.bookings.records)),
        RecordKind.WINDOW: zip(list(pool.windows.by_name)),
        RecordKind.TASK: zip(list(pool.tasks.by_name)),
        RecordKind.MIX: [()],
        RecordKind.PRICES: [()],
        RecordKind.SPENT: zip(list(pool.quota.scopes)),
        RecordKind.SHARE: [(name, qos) for name, user in users.items() for qos in user.parts],
        RecordKind.RANK: zip(list(users)),
        RecordKind.USE: list(pool.quota.daily_use.rows),
    }
    return _keys(names)


def _keys(names: Mapping[RecordKind, Iterable[tuple[str, ...]]]) -> Iterator[RecordKey]:
    for kind in RecordKind:
        for each in names[kind]:
            yield kind, *each


def records_of(pool: Pool, *, ended_tasks: bool = True) -> dict[str, bytes]:
    """What the state topic would hold: `Placer` makes a copy of the pool from it."""
    left_out = () if ended_tasks else pool.tasks.ended
    wanted = (
        key for key in all_keys(pool) if key[0] is not RecordKind.TASK or key[-1] not in left_out
    )
    entries = (record_of(pool, key) for key in wanted)
    return {key: value for key, value in entries if value is not None}


def record_of(pool: Pool, key: RecordKey) -> Entry:
    if key[0] is RecordKind.TASK:  # Most are.
        name = key[-1]
        return f'["task", {encode_basestring_ascii(name)}]', task_records.encode(pool, name)
    kind, *names = key
    value = _ENCODERS[kind](pool, *names)
    if isinstance(value, Message):
        value = value.SerializeToString(deterministic=True)
    # As `json.dumps(key)`, which takes longer to set up than to encode.
    return f"[{', '.join(map(encode_basestring_ascii, key))}]", value


def restore(pool: Pool, records: Mapping[str, bytes]) -> None:
    by_kind: defaultdict[str, list[tuple[list[str], bytes]]] = defaultdict(list)
    keys: list[list[str]] = json.loads(f"[{','.join(records)}]")  # One call is many times quicker.
    for parts, value in zip(keys, records.values(), strict=True):
        by_kind[parts[0]].append((parts[1:], value))
    for kind in RecordKind:
        if kind is RecordKind.TASK:
            task_records.load_all(pool, ((name, value) for (name,), value in by_kind[kind]))
            continue
        for names, value in by_kind[kind]:
            _LOADERS[kind](pool, value, *names)
    membership.renew_leases(pool)
    pool.may_resume = True
    pool.quota.arm_all()
    pool.queue.place_cohorts_again()
    pool.queue.try_all_again()
    pool.changes.records.clear()
    pool.quota.daily_use.take_reports(pool.now_ns)


def _pool_state(pool: Pool) -> PoolState:
    return PoolState(
        now_ns=pool.now_ns,
        active_since_ns=pool.clock.active_since_ns,
        arrivals=pool.tasks.arrivals,
        endings=pool.tasks.endings,
        settings=pool.settings,
        levels=pool.bookings.levels,
        edition=pool.edition,
    )


def _load_pool(pool: Pool, value: bytes) -> None:
    state = PoolState.FromString(value)
    pool.clock.now_ns, pool.clock.active_since_ns = state.now_ns, state.active_since_ns
    pool.tasks.arrivals, pool.tasks.endings = state.arrivals, state.endings
    pool.use_settings(settings_with(state.settings))
    pool.edition = state.edition
    pool.bookings.set_levels(tuple(state.levels))


def _status_state(pool: Pool, name: str) -> bytes | None:
    return pool.bookings.status(name).SerializeToString() or None


def _load_status(pool: Pool, value: bytes, name: str) -> None:
    pool.bookings.statuses[name] = NodeStatus.FromString(value)


def _load_node(pool: Pool, value: bytes, _name: str) -> None:
    membership.put(pool, describe(scheduler_pb2.Node.FromString(value)), value)


def _load_qos(pool: Pool, value: bytes, name: str) -> None:
    operations.set_rules(pool, name, Rules(Slurmdb_qos_rec.FromString(value)))


def _totals(meters: Iterable[tuple[str, Meter]]) -> Totals | None:
    settled = {key: str(meter.settled) for key, meter in meters if meter.settled}
    return Totals(settled=settled) if settled else None


def _settled(value: bytes) -> dict[str, int]:
    return {key: int(text) for key, text in Totals.FromString(value).settled.items()}


def _spent_totals(meters: Iterable[tuple[str, Meter]]) -> Totals | None:
    settled = {key: _in_units(m.settled, stored_unit(key)) for key, m in meters if m.settled}
    return Totals(settled=settled) if settled else None


def _in_units(amount: int, unit: int) -> str:
    return f"{amount}/{unit}" if amount % unit else str(amount // unit)


def _spent(value: bytes) -> dict[str, int]:
    texts = Totals.FromString(value).settled.items()
    return {key: int(Fraction(text) * stored_unit(key)) for key, text in texts}


def _spent_state(pool: Pool, name: str) -> Totals | None:
    return _spent_totals(pool.quota.scopes[name].spent.items())


def _load_spent(pool: Pool, value: bytes, name: str) -> None:
    for resource, settled in _spent(value).items():
        pool.quota.scopes[name].spent[resource].settled = settled


def _account_state(pool: Pool, name: str) -> AccountState | None:
    """One that was removed is stored for its place in the tree, unless that is under the root."""
    account = pool.quota.accounts.by_name.get(name)
    if not account or not account.parent or not (account.record or account.parent.name):
        return None
    return AccountState(record=account.record, parent=account.parent.name)


def _load_account(pool: Pool, value: bytes, name: str) -> None:
    state = AccountState.FromString(value)
    pool.quota.set_account(name, state.record if state.HasField("record") else None, state.parent)


def _member_state(pool: Pool, name: str, user: str) -> Totals | None:
    account = pool.quota.accounts.by_name.get(name)
    if not account or not (member := account.members.get(user)):
        return None
    ranked = Meter()
    ranked.settled = member.ranked
    return _spent_totals([*member.spent.items(), (_RANKED, ranked)])


def _load_member(pool: Pool, value: bytes, name: str, user: str) -> None:
    accounts, settled = pool.quota.accounts, _spent(value)
    accounts.member(name, user).ranked = settled.pop(_RANKED, 0)
    for resource, amount in settled.items():
        accounts.adjust(accounts.named(name), user, resource, amount)


def _share_state(pool: Pool, user: str, name: str) -> bytes | None:
    part = user in pool.quota.fair_share.users and pool.quota.fair_share.users[user].parts.get(name)
    return b"%d" % part.settled if part and part.settled else None


def _load_share(pool: Pool, value: bytes, user: str, name: str) -> None:
    pool.quota.fair_share.adjust(user, name, int(value))


def _rank_state(pool: Pool, name: str) -> bytes | None:
    user = pool.quota.fair_share.users.get(name)
    return b"%d" % user.rank if user and user.rank else None


def _load_rank(pool: Pool, value: bytes, name: str) -> None:
    pool.quota.fair_share.users[name].rank = int(value)


def _use_state(pool: Pool, *names: str) -> Totals | None:
    row = pool.quota.daily_use.rows.get(names)
    return _totals(zip(_USE_KEYS, row, strict=True)) if row else None


def _load_use(pool: Pool, value: bytes, *names: str) -> None:
    settled = _settled(value)
    for key, meter in zip(_USE_KEYS, pool.quota.daily_use.rows[names], strict=True):
        meter.settled = settled.get(key, 0)


_ENCODERS: Final[dict[RecordKind, Callable[..., Message | bytes | None]]] = {
    RecordKind.POOL: _pool_state,
    RecordKind.QOS: lambda pool, name: (
        pool.quota.rules[name].record if name in pool.quota.rules else None
    ),
    RecordKind.NODE: lambda pool, name: pool.bookings.records.get(name),
    RecordKind.STATUS: _status_state,
    RecordKind.WINDOW: lambda pool, name: (
        pool.windows.by_name[name].record if name in pool.windows.by_name else None
    ),
    RecordKind.MIX: lambda pool: pool.learned.stored_mix(),
    RecordKind.PRICES: lambda pool: pool.learned.prices.stored(),
    RecordKind.SPENT: _spent_state,
    RecordKind.SHARE: _share_state,
    RecordKind.ACCOUNT: _account_state,
    RecordKind.MEMBER: _member_state,
    RecordKind.RANK: _rank_state,
    RecordKind.USE: _use_state,
}
_LOADERS: Final[dict[RecordKind, Callable[..., object]]] = {
    RecordKind.POOL: _load_pool,
    RecordKind.QOS: _load_qos,
    RecordKind.NODE: _load_node,
    RecordKind.STATUS: _load_status,
    RecordKind.WINDOW: lambda pool, value, name: pool.windows.put(
        name, Window(Reservation.FromString(value), pool.now_ns)
    ),
    RecordKind.MIX: lambda pool, value: pool.learned.load_mix(value),
    RecordKind.PRICES: lambda pool, value: pool.learned.load_prices(value),
    RecordKind.SPENT: _load_spent,
    RecordKind.SHARE: _load_share,
    RecordKind.ACCOUNT: _load_account,
    RecordKind.MEMBER: _load_member,
    RecordKind.RANK: _load_rank,
    RecordKind.USE: _load_use,
}
