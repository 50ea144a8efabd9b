"""The console's own routes, for what it shows and the API has no need of. They may change."""

import asyncio
import time
from typing import Annotated, Any, Final

from fastapi import APIRouter, Query
from starlette.responses import JSONResponse, Response

from rackfit.live.history import HistoryFilters, search_for
from rackfit.views import fleet as fleets
from rackfit.views import top
from rackfit.views.follower import Moment
from rackfit.views.node_search import matching
from rackfit.views.trends import HOUR_NS, Trend, use_trends, wait_trend
from rackfit.views.usage_report import Question
from rackfit.web.api.paging import Exact, Words
from rackfit.web.backend import QUICK_TO_COPY, Backend
from rackfit.web.editions import Editions
from rackfit.web.guards import Shared
from rackfit_placer.core.view import HELD, HELD_BY_ADMIN, NodeRow, View
from rackfit_proto import Event, Principal, State, TaskRef
from rackfit_proto.states import ENDED, ON_NODES
from rackfit_proto.units import DAY_NS, SECOND_NS

_TILES: Final = 200  # With more nodes than this, each group is summed up until one is opened.
_GROUPS: Final = 24
_OUTAGES: Final = 50
_HOURLY_DAYS: Final = 7

router = APIRouter(prefix="/data", include_in_schema=False)
Start = Annotated[int, Query(ge=0, lt=10**9)]


def pulse(backend: Backend, editions: Editions) -> Response:
    """Every open page asks each second, so it neither looks at the pool nor waits for it."""
    follower, options = backend.follower, backend.options
    told: dict[str, Any] = {"pool": backend.pool.pool, "now": time.time()}
    if follower.changed_ns is None:
        return JSONResponse(told | {"warning": backend.trouble or "Reading the pool's state."})
    return JSONResponse(
        told
        | {
            "age": editions.renew() + follower.age_s,
            "edition": editions.name,
            "warning": follower.warning,
            "identity": follower.identity,
            "writable": follower.identity or options.allow_writes,
            "issuer": options.issuer,
        }
    )


@router.get("/overview")
async def overview(backend: Shared) -> Response:
    fields = await backend.look(top.overview)
    return JSONResponse({**fields, "pool": backend.pool.pool, "warning": backend.follower.warning})


@router.get("/fleet")
async def fleet(
    backend: Shared, search: Words = "", by: Exact = "", group: str = "", start: Start = 0
) -> Response:
    def told(moment: Moment) -> dict[str, Any]:
        levels, nodes = moment.pool.fleet.levels, matching(moment.nodes, search)
        ways = fleets.groupings(moment.nodes, levels)
        groups = fleets.groups(nodes, way := by if by in ways else ways[0], levels)
        if group:
            groups = [each for each in groups if each.name == group]
            total, size = sum(len(each.nodes) for each in groups), _TILES
            shown = [_group(each, each.nodes[start : start + size]) for each in groups]
        elif len(nodes) <= _TILES:
            total, size = len(groups), _TILES
            shown = [_group(each, each.nodes) for each in groups]
        else:
            total, size = len(groups), _GROUPS
            shown = [_group(each, []) for each in groups[start : start + size]]
        outages = fleets.outages(nodes)
        return {
            "ways": ways,
            "by": way,
            "groups": shown,
            "total": total,
            "size": size,
            "cards": [each._asdict() for each in fleets.count_cards(nodes)],
            "outages": [each._asdict() for each in outages[:_OUTAGES]],
            "more_outages": len(outages[_OUTAGES:]),
        }

    return JSONResponse(await backend.look(told))


def _group(group: fleets.Group, tiles: list[NodeRow]) -> dict[str, Any]:
    return {
        "name": group.name,
        "count": len(group.nodes),
        "closed": sum(node.state != "ready" for node in group.nodes),
        "cards": [each._asdict() for each in fleets.count_cards(group.nodes)],
        "milli_cpu": sum(node.milli_cpu for node in group.nodes),
        "milli_cpu_used": sum(node.milli_cpu_used for node in group.nodes),
        "nodes": [node._replace(labels={})._asdict() for node in tiles],
    }


@router.get("/choices")
async def choices(
    backend: Shared,
    task: str,
    user: Exact = "",
    role: Annotated[list[str] | None, Query(max_length=10)] = None,
) -> Response:
    """Which buttons to show. The user's word is enough for that, since the placer judges anew."""
    by = Principal(user=user, roles=role)

    def told(moment: Moment) -> dict[str, Any]:
        pool = moment.pool
        actions = [
            action
            for action in _sensible_actions(pool, task)
            if not pool.denial(Event(by=by, **{action: TaskRef(task=task)}))  # type: ignore[arg-type]
        ]
        return {"actions": actions, "quick": moment.size < QUICK_TO_COPY}

    return JSONResponse(await backend.look(told))


def _sensible_actions(pool: View, name: str) -> list[str]:
    if not pool.attempt_of(name):
        return []
    reply = pool.reply(name)
    states = {State.Value(each) for each in reply.counts} or {reply.state}
    first = pool.status(pool.first_waiting(name), outlook=False)
    is_held = first.reason in (HELD, HELD_BY_ADMIN)
    possible = {
        "hold": State.QUEUED in states and not is_held,
        "release": State.QUEUED in states and is_held,
        "requeue": not states.isdisjoint((*ENDED, *ON_NODES)),
        "cancel": not states.isdisjoint((State.QUEUED, *ON_NODES)),
    }
    return [action for action, is_possible in possible.items() if is_possible]


@router.get("/calendar")
async def calendar(backend: Shared) -> Response:
    """The period of the budgets, in Unix seconds."""
    bounds = await backend.look(lambda moment: moment.pool.accounts.budget_period_ns())
    return JSONResponse({"period": bounds and [each // SECOND_NS for each in bounds]})


@router.get("/trends")
async def trends(
    backend: Shared,
    account: Exact = "",
    user: Exact = "",
    days: Annotated[int, Query(ge=2, le=400)] = 30,
) -> Response:
    async def work() -> dict[str, Any]:
        entries, tree = await backend.ledger(), await backend.account_tree()
        now_ns = time.time_ns()
        period = range(now_ns // DAY_NS - days + 1, now_ns // DAY_NS + 1)
        search = search_for(HistoryFilters(user=user or None, account=account), tree)
        attempts = backend.history.newest_first(search)
        step_ns = HOUR_NS if days <= _HOURLY_DAYS else DAY_NS

        def plot() -> dict[str, Trend]:
            by = "model" if user else "account", "day"
            question = Question(by, period, backend.pool.pool, None, user or None, account)
            totals = question.totals(entries, tree, now_ns, roll_up=False)
            cards, cpus = use_trends(totals, period)
            waits = wait_trend(attempts, period.start * DAY_NS, now_ns, step_ns)
            return {"cards": cards, "cpus": cpus, "waits": waits}

        return {**await asyncio.to_thread(plot), "whole": backend.history.is_whole}

    return JSONResponse(await backend.kept(("trends", account, user, days), work))
