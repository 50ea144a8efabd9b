"""Searching the history."""

import fnmatch
import re
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Final, NamedTuple, TypedDict

from rackfit.plumbing import periods
from rackfit_bus.kafka.clients import Cluster
from rackfit_proto import Attempt, State
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.slurm_values import items
from rackfit_proto.states import ENDED, STATE_NAMES
from rackfit_proto.units import to_ns
from rackfit_qos.core.ledger import AccountTree
from rackfit_qos.history import read_history
from rackfit_qos.readers import read_accounts

# An attempt that lost its nodes, and was queued again, has the state QUEUED.
END_NAMES: Final = {state: STATE_NAMES[state] for state in ENDED} | {State.QUEUED: "REQUEUED"}


class HistoryFilters(TypedDict, total=False):
    tasks: Sequence[str]  # Names or patterns, of tasks or of arrays.
    user: str | None
    account: str | None  # With those beneath it.
    qos: str | None
    states: str | Sequence[str] | None
    since: str | datetime | None  # An attempt counts if it waited or ran within the period.
    until: str | datetime | None


class Search(NamedTuple):
    matches: Callable[[Attempt], bool]
    since_ns: int = 0
    name: str | None = None  # One that every match has. It narrows the search before any parsing.


async def search_history(
    cluster: Cluster, pool: str, filters: HistoryFilters
) -> AsyncGenerator[Attempt, None]:
    accounts = await read_accounts(cluster) if filters.get("account") else []
    matches, since_ns, name = search_for(filters, AccountTree(accounts))
    async with aclosing(read_history(cluster, pool, since_ns, name)) as attempts:
        async for attempt in attempts:
            if matches(attempt):
                yield attempt


def search_for(filters: HistoryFilters, tree: AccountTree) -> Search:
    for unknown in filters.keys() - HistoryFilters.__annotations__.keys():
        raise InvalidInputError(f"The history has no filter {quoted(unknown)}.")
    since_ns = _moment("--since", filters.get("since"))
    until_ns = _moment("--until", filters.get("until"))
    if since_ns and until_ns is not None and until_ns < since_ns:
        raise InvalidInputError("--until is earlier than --since.")
    # The history also has an entry for each array as a whole, from which `status` answers.
    tests: list[Callable[[Attempt], object]] = [lambda each: not each.counts]
    if since_ns:
        tests.append(lambda each: to_ns(each.ended) >= since_ns)
    if until_ns is not None:
        tests.append(lambda each: (to_ns(each.queued) or to_ns(each.placed)) <= until_ns)
    if states := _states(filters.get("states")):
        tests.append(lambda each: each.state in states)
    names = []
    if words := _listed(filters.get("tasks")):
        pattern = re.compile(
            "|".join([*map(fnmatch.translate, words), *(rf"{re.escape(w)}\Z" for w in words)])
        )
        tests.append(
            lambda each: pattern.match(each.task) or (each.array and pattern.match(each.array))
        )
        names += words if len(words) == 1 and not re.search(r"[*?\[]", words[0]) else []
    if (user := filters.get("user")) is not None:
        tests.append(lambda each: each.user == user)
        names.append(user)
    if qos := (filters.get("qos") or "").lower():
        tests.append(lambda each: each.qos == qos)
        names.append(qos)
    if account := (filters.get("account") or "").lower():
        tests.append(lambda each: account in tree.path_of(each))
    return Search(lambda each: all(test(each) for test in tests), since_ns or 0, *names[:1])


def _listed(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _moment(flag: str, given: str | datetime | None) -> int | None:
    if isinstance(given, datetime):
        return periods.datetime_ns(given)
    return None if given is None else periods.moment_ns(flag, given, time.time_ns())


def _states(given: str | Sequence[str] | None) -> set[int]:
    known = {name: state for state, name in END_NAMES.items()}
    words = items(",".join(_listed(given)).upper())
    for word in words:
        if word not in known and word != "COMPLETED":
            raise InvalidInputError(
                f"No attempt ends as {quoted(word)}; there are {', '.join(known)}. "
                "`rackfit queue` lists the tasks that have not ended."
            )
    return {known.get(word, State.FINISHED) for word in words}  # COMPLETED is Slurm's word.
