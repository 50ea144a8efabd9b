"""Each user's recent usage, and the fair-share factor that follows from it."""

from collections.abc import Callable
from decimal import Context, Decimal
from typing import Final

from rackfit_placer.core.model.changes import Changes, RecordKind
from rackfit_placer.core.quota.meter import FACTOR_UNIT, Meter
from rackfit_proto.units import MILLI, SECOND_NS, ceil_div

# Decimal arithmetic gives the same digits on every machine; the C library's does not.
_EXACT: Final = Context(prec=40)
_FIXED_POINT: Final = 10**12
DECAY_STEPS: Final = 64  # In each half-life.
_KEPT_EACH_STEP: Final = int(
    _EXACT.multiply(_EXACT.power(2, _EXACT.divide(-1, DECAY_STEPS)), _FIXED_POINT)
)
_NEGLIGIBLE: Final = MILLI * SECOND_NS * FACTOR_UNIT  # One CPU-second.


def decayed(usage: int) -> int:
    return usage * _KEPT_EACH_STEP // _FIXED_POINT


def faded(usage: int) -> int:
    """Decayed, or nothing once it is too small to matter."""
    return decayed(usage) if usage > _NEGLIGIBLE else 0


def share_allowed(threshold: float) -> int:
    """The factor is 2^-x, for x equal shares used. This is the x at which it meets `threshold`."""
    exponent = _EXACT.divide(_EXACT.ln(Decimal(str(threshold))), _EXACT.ln(2))
    return round(_EXACT.multiply(exponent, -_FIXED_POINT))


class User:
    __slots__ = ("parts", "rank", "tasks", "usage")

    def __init__(self) -> None:
        self.usage = Meter()
        self.parts: dict[str, Meter] = {}  # By QoS, since some do not decay and one can be reset.
        self.tasks = 0
        self.rank = 0  # Its usage when the queue was last put in order.


_NEWCOMER: Final = User()


class FairShare:
    """The users who share are those with recent usage, or with a task that has not ended."""

    def __init__(self, changes: Changes) -> None:
        self.users: dict[str, User] = {}
        self._total = Meter()
        self._changes = changes

    def user(self, name: str) -> User:
        return self.users.get(name) or self.users.setdefault(name, User())

    def tasks_of(self, name: str) -> int:
        return self.users.get(name, _NEWCOMER).tasks

    def count_task(self, name: str, sign: int) -> None:
        self.user(name).tasks += sign
        self._drop_if_idle(name)

    def add_rate(self, name: str, qos: str, rate: int, since_ns: int, now_ns: int) -> None:
        if not rate:
            return
        user = self.users[name]
        part = user.parts.get(qos) or user.parts.setdefault(qos, Meter())
        for meter in part, user.usage, self._total:
            meter.add_rate(rate, since_ns, now_ns)
        if since_ns != now_ns or not part.rate:
            self.adjust(name, qos, 0)

    def adjust(self, name: str, qos: str, by: int) -> None:
        user = self.user(name)
        part = user.parts.setdefault(qos, Meter())
        for meter in part, user.usage, self._total:
            meter.settled += by
        self._changes.store(RecordKind.SHARE, name, qos)
        if not part.rate and not part.settled:
            del user.parts[qos]
            self._drop_if_idle(name)

    def decay(self, decays: Callable[[str], bool], now_ns: int) -> None:
        for name, user in list(self.users.items()):
            for qos, part in list(user.parts.items()):
                if decays(qos):
                    usage = part.at(now_ns)
                    self.adjust(name, qos, faded(usage) - usage)

    def reset(self, qos: str, now_ns: int) -> None:
        for name, user in list(self.users.items()):
            if part := user.parts.get(qos):
                self.adjust(name, qos, -part.at(now_ns))

    def rank_of(self, name: str) -> int:
        return self.users.get(name, _NEWCOMER).rank

    def rank_all(self, at_ns: int) -> list[str]:
        """Gives the users whose rank changed."""
        moved = []
        for name, user in self.users.items():
            if (rank := user.usage.at(at_ns)) != user.rank:
                user.rank = rank
                self._changes.store(RecordKind.RANK, name)
                moved.append(name)
        return moved

    def over_share(self, name: str, allowed: int, now_ns: int) -> tuple[bool, int | None]:
        """Whether the user is past `share_allowed`, and when that turns if nothing changes."""
        usage, scale = self.users.get(name, _NEWCOMER).usage, len(self.users) * _FIXED_POINT
        excess = usage.at(now_ns) * scale - self._total.at(now_ns) * allowed
        falls_by = self._total.rate * allowed - usage.rate * scale
        if excess > 0:
            return True, now_ns + ceil_div(excess, falls_by) if falls_by > 0 else None
        return False, now_ns + excess // falls_by + 1 if falls_by < 0 else None

    def factor(self, name: str, now_ns: int) -> Decimal:
        """For people to read. Decisions use `over_share`."""
        usage = self.users.get(name, _NEWCOMER).usage.at(now_ns)
        return _EXACT.power(2, _EXACT.divide(-usage * len(self.users), self._total.at(now_ns) or 1))

    def _drop_if_idle(self, name: str) -> None:
        user = self.users[name]
        if not user.tasks and not user.parts:
            del self.users[name]
            if user.rank:
                self._changes.store(RecordKind.RANK, name)
