"""Who used what, by pool, QoS, account, user, card model and day."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from rackfit_proto import Account, Attempt
from rackfit_proto.accounts import pool_of
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import DAY_NS
from rackfit_proto.usage_pb2 import Usage

DIMENSIONS: Final = ("pool", "qos", "user", "model", "day", "account")
_MAX_DIGITS: Final = 100


class Used(NamedTuple):
    """Amounts times nanoseconds."""

    milli_cpu: int = 0
    memory: int = 0
    milli_cards: int = 0


def entry_for(pool: str, usage: Usage) -> Usage:
    """A pool's report, checked, as the ledger keeps it."""
    for tally in usage.milliCPU, usage.memory, usage.milliCards:
        for number in tally.total, tally.held:
            if not (number.isascii() and number.isdigit() and len(number) <= _MAX_DIGITS):
                raise InvalidInputError("A Usage's total and held must be whole numbers.")
    if not 0 <= usage.asOfNs - usage.day * DAY_NS <= DAY_NS:
        raise InvalidInputError("A Usage's asOfNs must lie within its day.")
    usage.pool = pool
    return usage


class AccountTree:
    """Use stays with the account that the task had. The tree is today's."""

    def __init__(self, accounts: Iterable[Account]) -> None:
        self._parents = {(pool_of(a), a.name.lower()): a.parent.lower() for a in accounts}

    def path_of(self, entry: Usage | Attempt) -> list[str]:
        """From its account upwards."""
        path = [entry.account]
        while (parent := self._parents.get((entry.pool, path[-1]))) and parent not in path:
            path.append(parent)
        return path

    def rolled_up(self, entries: Iterable[Usage], top: str) -> Iterator[Usage]:
        """Each entry once for its account, and once for each above it, as far as `top`."""
        for entry in entries:
            for name in self.path_of(entry):
                charged = copy.copy(entry)
                charged.account = name
                yield charged
                if name == top:
                    break


def summarise(
    entries: Iterable[Usage], by: Sequence[str], days: range, now_ns: int
) -> dict[tuple[str | int, ...], Used]:
    """Totals for `days`, sorted, with what is still held counted until `now_ns`."""
    totals: defaultdict[tuple[str | int, ...], Used] = defaultdict(Used)
    for entry in entries:
        for day, used in _by_day(entry, now_ns):
            if day in days and any(used):
                key = tuple(day if name == "day" else getattr(entry, name) for name in by)
                totals[key] = Used(*map(sum, zip(totals[key], used, strict=True)))
    return dict(sorted(totals.items()))


def _by_day(entry: Usage, now_ns: int) -> Iterator[tuple[int, Used]]:
    tallies = entry.milliCPU, entry.memory, entry.milliCards
    yield entry.day, Used(*(int(tally.total) for tally in tallies))
    held = [int(tally.held) for tally in tallies]
    # It spans more than its own day only if the placer or the ledger was down at midnight.
    since_ns = entry.asOfNs
    while any(held) and since_ns < now_ns:
        day = since_ns // DAY_NS
        until_ns = min(now_ns, (day + 1) * DAY_NS)
        yield day, Used(*(amount * (until_ns - since_ns) for amount in held))
        since_ns = until_ns
