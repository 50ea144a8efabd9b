"""Looking at the nodes, the accounts and what was used."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query

from rackfit.views import usage_report
from rackfit.views.account_report import beneath
from rackfit.views.follower import Moment
from rackfit.views.node_search import matching
from rackfit.views.task_json import moment_text
from rackfit.web.api.models import Account, Node, Principal, Reservation, Usage
from rackfit.web.api.paging import Exact, Page, Paging, When, Words
from rackfit.web.failures import failing_with, not_found
from rackfit.web.guards import Caller, Name, Shared
from rackfit_placer.core.view import View

router = APIRouter(tags=["pool"])


@router.get("/nodes", response_model=Page[Node])
async def list_nodes(backend: Shared, cut: Paging, search: Words = "") -> Any:
    """`search` takes names, host ranges, states, card models and KEY=VALUE labels."""
    rows = await backend.look(lambda moment: matching(moment.nodes, search))
    return cut.page([row._asdict() for row in cut.of(rows)], len(rows))


@router.get("/nodes/{name}", response_model=Node, responses=failing_with(404))
async def node(name: Name, backend: Shared) -> Any:
    """Its tasks are at `/tasks?node=NAME`."""

    def row(moment: Moment) -> dict[str, Any]:
        if name not in moment.pool.fleet:
            raise not_found("node", name)
        return moment.pool.fleet.row(name)._asdict()

    return await backend.look(row)


@router.get("/reservations", response_model=Page[Reservation])
async def list_reservations(backend: Shared, cut: Paging, node: Exact = "") -> Any:
    """Those that have not ended, by their starts."""
    rows = await backend.look(lambda moment: _reservations(moment.pool, node))
    return cut.page(cut.of(rows), len(rows))


@router.get("/accounts", response_model=Page[Account])
async def list_accounts(
    backend: Shared,
    cut: Paging,
    within: Annotated[Exact, Query(description="Only this one, and those beneath it.")] = "",
    user: Annotated[Exact, Query(description="Only those with this member.")] = "",
) -> Any:
    """The tree, depth first."""
    rows = await backend.look(lambda moment: moment.accounts)
    rows = beneath(rows, within) if within else rows
    if user:
        rows = [row for row in rows if any(each.user == user for each in row.members)]
    return cut.page(list(map(Account.model_validate, cut.of(rows))), len(rows))


@router.get("/accounts/{name}", responses=failing_with(404))
async def account(name: Name, backend: Shared) -> Account:
    """What it is guaranteed, uses, borrows and lends, with its limits and budgets."""
    if not (rows := beneath(await backend.look(lambda moment: moment.accounts), name)):
        raise not_found("account", name)
    return Account.model_validate(rows[0])


@router.get(
    "/usage",
    response_model=Page[Usage],
    response_model_exclude_unset=True,
    responses=failing_with(504),
)
async def usage(
    backend: Shared,
    cut: Paging,
    by: Annotated[
        str, Query(max_length=100, description="Any of pool, qos, account, user, model and day.")
    ] = "qos,user,model",
    since: When = None,
    until: When = None,
    qos: Exact = "",
    user: Exact = "",
    account: Annotated[Exact, Query(description="With those beneath it.")] = "",
    roll_up: Annotated[bool, Query(description="An account includes those beneath it.")] = True,
) -> Any:
    """This pool's CPU, memory and card hours, in whole UTC days, running tasks included."""
    dimensions = usage_report.dimensions_in("by", by)
    days = usage_report.days_between(since, until, dashes="")
    question = usage_report.Question(
        dimensions, days, backend.pool.pool, qos, user or None, account
    )
    entries, tree = await backend.ledger(), await backend.account_tree()

    def rows() -> list[dict[str, Any]]:
        totals = question.totals(entries, tree, time.time_ns(), roll_up=roll_up)
        return list(usage_report.usage_rows(dimensions, totals))

    found = await asyncio.to_thread(rows)
    return cut.page(cut.of(found), len(found))


@router.get("/whoami", responses=failing_with(401, 403, 504))
async def whoami(backend: Shared, client: Caller) -> Principal:
    """Whom the pool takes the caller for."""
    by = await client.whoami() if backend.follower.identity else None
    return Principal(identity=bool(by), user=by.user if by else "", roles=[*by.roles] if by else [])


def _reservations(pool: View, node: str) -> list[Reservation]:
    return [
        Reservation(
            name=each.name,
            start=moment_text(each.start),
            end=moment_text(each.end),
            nodes=list(each.nodes),
            users=list(each.users),
            accounts=list(each.accounts),
            reason=each.reason,
        )
        for each in pool.reservations()
        if not node or node in each.nodes
    ]
