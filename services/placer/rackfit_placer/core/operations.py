"""What operators change: nodes, the catalogue and the settings."""

from rackfit_placer.core import accounting, lifecycle
from rackfit_placer.core.accounts import FACTOR_UNIT
from rackfit_placer.core.admission import Signal
from rackfit_placer.core.changes import Kind
from rackfit_placer.core.inventory import Description
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.rules import Rules
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.scheduler_pb2 import STOPPING


def put_node(pool: Pool, description: Description, record: bytes) -> None:
    if pool.node_records.get(description.name) == record:
        return
    pool.node_records[description.name] = record
    pool.empty_fleet.put(description)
    pool.queue.room_gained(pool.fleet.put(description))
    _note_node_change(pool, description.name)


def remove_node(pool: Pool, name: str) -> None:
    if pool.node_records.pop(name, None) is None:
        return
    pool.fleet.remove(name)
    pool.empty_fleet.remove(name)
    _note_node_change(pool, name)
    for task in sorted(pool.tasks_on.pop(name, ()), key=lambda task: task.arrival):
        lifecycle.lose_node(pool, task, name)


def _note_node_change(pool: Pool, name: str) -> None:
    pool.changes[Kind.NODE, name] = None
    pool.fits_empty_fleet.clear()
    pool.queue.signal(Signal.ANY_CHANGE)


def set_rules(pool: Pool, qos: str, rules: Rules | None) -> None:
    """None withdraws the QoS. If it is added again, its budgets start from nothing."""
    old, account = pool.rules.pop(qos, None), pool.accounts[qos]
    if rules:
        pool.rules[qos] = rules
    pool.changes[Kind.QOS, qos] = None
    factor = rules.factor if rules else FACTOR_UNIT
    if factor != account.factor:
        with accounting.repricing(pool, [qos]):
            account.factor = factor
    reset = old and rules and old.record.usage_resets != rules.record.usage_resets
    if reset or not old or not rules:
        accounting.reset_budgets(pool, qos)
    if reset:
        pool.fair_share.reset(qos, pool.now_ns)
        accounting.rank(pool, pool.now_ns)
    for task in account.holding:
        if task.state != STOPPING:
            before_ns = task.deadline_ns
            lifecycle.limit_time(pool, task)
            task.revision += task.deadline_ns != before_ns
    account.enforced.clear()
    accounting.arm_budgets(pool, qos)
    accounting.arm_periods(pool)
    pool.queue.judge_again(qos)
    pool.queue.signal(Signal.ANY_CHANGE)


def withdraw_rules(pool: Pool, qos: str) -> None:
    if qos in pool.rules:
        set_rules(pool, qos, None)


def use_settings(pool: Pool, settings: Settings) -> None:
    if settings == pool.settings:
        return
    with accounting.repricing(pool, pool.accounts):
        pool.use_settings(settings)
    accounting.rank(pool, pool.now_ns)
    accounting.arm_periods(pool)
    pool.queue.judge_again()


def activate(pool: Pool, at_ns: int) -> None:
    """No executor could be heard while there was no placer, so each gets its full time again."""
    pool.active_since_ns = at_ns
    for account in pool.accounts.values():
        for task in account.holding:
            if task.state == STOPPING:
                task.revision += task.deadline_ns != at_ns + lifecycle.STOP_WAIT_NS
                lifecycle.set_deadline(pool, task, at_ns + lifecycle.STOP_WAIT_NS)
