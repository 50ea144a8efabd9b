"""What follows from a change to the catalogue, the accounts or the settings, or a takeover."""

from collections.abc import Iterable
from typing import Final

from rackfit_placer.core.model.changes import BORROWING_GREW
from rackfit_placer.core.model.topology import Levels
from rackfit_placer.core.pool import dependencies, membership, occupancy
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.quota.rules import Rules
from rackfit_placer.core.reservations.windows import Window
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.accounts_pb2 import Account
from rackfit_proto.events_pb2 import Settings
from rackfit_proto.scheduler_pb2 import STOPPING
from rackfit_proto.units import INT64_MAX

_LEASES: Final = "nodeSilentSeconds", "nodeLostSeconds", "startSeconds", "defaultLeases"


def set_rules(pool: Pool, qos: str, rules: Rules | None) -> None:
    """None withdraws the QoS."""
    catalogue, old = pool.quota.rules, pool.quota.rules.get(qos)
    if not rules and not old:
        return
    if pool.quota.set_rules(qos, rules):
        pool.rank_users(pool.now_ns)
    if (old and old.exempt_ns) or (rules and rules.exempt_ns) or pool.quota.sharing.is_on:
        pool.bookings.victim_index.reset()
    _set_times(pool, pool.quota.scopes[qos].on_nodes)
    pool.queue.try_all_again(
        lambda each: each.qos == qos or (each.qos in catalogue and catalogue[each.qos].preempt_list)
    )
    pool.changes.announce(BORROWING_GREW)  # An exemption may have ended.
    pool.reservations.forecast_again()


def set_account(pool: Pool, name: str, record: Account | None, parent: str | None = None) -> None:
    """With no record, the account is removed. Then it keeps its parent, unless one is given."""
    quota, known = pool.quota, pool.quota.accounts.by_name.get(name)
    if not known and not record and parent is None:
        return
    if parent is None:
        parent = (
            record.parent.lower() if record else known.parent.name if known and known.parent else ""
        )
    was_sharing = quota.sharing.is_on
    # Its limits reach down the tree, and its guarantee reaches up.
    above = [*(known.path if known else ()), *quota.accounts.named(parent).path]
    beneath = list(known.subtree()) if known else []
    quota.set_account(name, record, parent)
    touched = {name, *(each.name for each in (*above, *beneath))}
    if known and known.submitted:
        _set_times(pool, [t for t in _on_nodes(pool) if t.request.account in touched])
    if quota.sharing.is_on or was_sharing:
        pool.bookings.victim_index.reset()
    pool.queue.place_cohorts_again()
    pool.queue.try_all_again(lambda r: r.account in touched or quota.sharing.is_on != was_sharing)
    if pool.settings.fairShare:
        pool.queue.reorder()
    pool.reservations.forecast_again()


def use_settings(pool: Pool, settings: Settings) -> None:
    before = pool.settings
    if settings == before:
        return
    pool.use_settings(settings)
    if any(getattr(before, name) != getattr(settings, name) for name in _LEASES):
        _restart_leases(pool, pool.now_ns)
    pool.rank_users(pool.now_ns)
    pool.queue.try_all_again()
    pool.reservations.forecast_again()
    if settings.cancelNeverSatisfied and not before.cancelNeverSatisfied:
        waiting = (task for task in pool.tasks.by_name.values() if task.awaited)
        for task in sorted(waiting, key=lambda each: each.arrival):
            dependencies.cancel_if_doomed(pool, task)


def set_window(pool: Pool, name: str, window: Window | None) -> None:
    """None removes it. Tasks that run go on, those within it until its new end."""
    pool.windows.put(name, window)
    pool.windows.forget_old()
    if pool.windows.named_by[name]:
        _set_times(pool, [task for task in _on_nodes(pool) if task.request.reservation == name])
    windows_changed(pool)


def set_levels(pool: Pool, levels: Levels) -> None:
    """Tasks that run stay where they are."""
    if levels != pool.bookings.levels:
        pool.bookings.set_levels(levels)
        pool.queue.try_all_again()
        pool.reservations.forecast_again()


def windows_changed(pool: Pool) -> None:
    pool.windows.note_time()
    pool.queue.try_all_again()
    pool.reservations.forecast_again()


def activate(pool: Pool, at_ns: int) -> None:
    """No executor could be heard while there was no placer, so each gets its full time again."""
    for task in _on_nodes(pool):
        later_ns = min(at_ns + task.stop_ns, INT64_MAX)
        if task.state == STOPPING and task.deadline_ns < later_ns:
            task.extended_s = 0
            task.revision += occupancy.set_deadline(pool, task, later_ns)
    _restart_leases(pool, at_ns)


def _restart_leases(pool: Pool, at_ns: int) -> None:
    pool.clock.active_since_ns = at_ns
    _set_times(pool, _on_nodes(pool))
    membership.renew_leases(pool)


def _on_nodes(pool: Pool) -> list[Task]:
    return [task for scope in pool.quota.scopes.values() for task in scope.on_nodes]


def _set_times(pool: Pool, tasks: Iterable[Task]) -> None:
    for task in tasks:
        task.revision += occupancy.set_times(pool, task)
