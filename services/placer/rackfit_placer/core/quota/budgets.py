"""What time does to usage: budgets run out, usage decays, and a new period starts afresh."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Final

from rackfit_placer.core.model.changes import Changes, RecordKind
from rackfit_placer.core.quota.accounts import Accounts
from rackfit_placer.core.quota.fairshare import decayed
from rackfit_placer.core.quota.scopes import BudgetScope, QosScope
from rackfit_placer.core.tasks.clock import Clock, Due
from rackfit_proto.qos import CARDS, PARTS_A_MILLI
from rackfit_proto.units import DAY_NS, ceil_div

PERIODS: Final = "daily", "weekly", "monthly", "quarterly", "yearly"
_MONTHS: Final = {"monthly": 1, "quarterly": 3, "yearly": 12}
_EPOCH: Final = date(1970, 1, 1)


def period_bounds_ns(period: str, now_ns: int) -> tuple[int, int]:
    """When the period began, and when the next does: at 00:00 UTC, and a week on Sunday."""
    day = now_ns // DAY_NS
    if months := _MONTHS.get(period):
        today = _EPOCH + timedelta(days=day)
        month = (12 * today.year + today.month - 1) // months * months
        first, end = ((date(m // 12, m % 12 + 1, 1) - _EPOCH).days for m in (month, month + months))
    else:
        first = day - (day + 4) % 7 * (period == "weekly")  # The day 0 was a Thursday.
        end = first + (7 if period == "weekly" else 1)
    return first * DAY_NS, end * DAY_NS


def stored_unit(resource: str) -> int:
    """Cards are stored, and decay, in thousandths, though they are counted in 7000ths."""
    return PARTS_A_MILLI if resource.startswith(CARDS) else 1


def decayed_budget(resource: str, spent: int) -> int:
    unit = stored_unit(resource)
    return decayed(spent // unit) * unit


class Budgets:
    def __init__(self, changes: Changes, clock: Clock) -> None:
        self._changes, self._clock = changes, clock

    def arm(self, scope: BudgetScope) -> None:
        """Sets a deadline for the first moment at which a budget that is in use is spent."""
        now_ns, times = self._clock.now_ns, []
        for cap in scope.budgets:
            if scope.held.get(cap.resource) and cap.resource not in scope.enforced:
                meter = scope.spent[cap.resource]
                left = cap.value * cap.unit - meter.at(now_ns)
                if left <= 0 or meter.rate:
                    times.append(now_ns + (ceil_div(left, meter.rate) if left > 0 else 0))
        # A QoS's name has no comma, so no two scopes have one key.
        name = scope.key[-1] if scope.key[0] is RecordKind.SPENT else ",".join(scope.key)
        self._clock.set(Due.BUDGET, name, min(times) if times else None, scope)

    def rearm(self, scope: BudgetScope) -> None:
        """For when its budgets, or what it has spent, changed other than by running."""
        scope.enforced.clear()
        self.arm(scope)

    def spent(self, scope: BudgetScope) -> set[str]:
        """The resources whose budgets are spent. Their tasks are now to be stopped."""
        now_ns = self._clock.now_ns
        spent = {c.resource for c in scope.budgets if scope.used(c, now_ns) >= c.value * c.unit}
        scope.enforced |= spent
        self.arm(scope)
        return spent

    def rescale(self, scope: QosScope, scale: Callable[[str, int], int]) -> None:
        """Replaces what a QoS has spent of each budget, as a reset or a step of decay does."""
        for resource, meter in scope.spent.items():
            meter.set(scale(resource, meter.at(self._clock.now_ns)), self._clock.now_ns)
        self._changes.store(*scope.key)
        self.rearm(scope)

    def rescale_accounts(self, accounts: Accounts, scale: Callable[[str, int], int]) -> bool:
        """False if nothing is left that `scale` could change again."""
        now_ns, more = self._clock.now_ns, False
        for account, user, member in accounts.all_members():
            for resource, meter in member.spent.items():
                spent = meter.at(now_ns)
                if by := scale(resource, spent) - spent:
                    accounts.adjust(account, user, resource, by)
                more = more or bool(by or meter.rate)
            self.rearm(member)
            accounts.drop_if_idle(account, user)
        for account in accounts.by_name.values():
            self.rearm(account)
        return more
