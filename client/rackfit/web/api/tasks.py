"""Submitting, looking at and changing tasks."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from rackfit.client import AsyncClient
from rackfit.formats.task_fields import task_from
from rackfit.live.attempts import as_reply
from rackfit.live.history import HistoryFilters, Search, search_for
from rackfit.views.follower import Moment
from rackfit.views.task_json import task_json
from rackfit.views.task_story import brief, earlier_attempts, reply_json, story
from rackfit.views.tasks import Selection
from rackfit.web.api.models import Attempt, NewTask, Task, TaskStory
from rackfit.web.api.paging import Exact, Page, Paging, When, Words
from rackfit.web.backend import Backend
from rackfit.web.failures import failing_with, not_found
from rackfit.web.guards import Name, Shared, Writer
from rackfit.why import Explanation, explain
from rackfit_proto import ServerReply
from rackfit_proto.states import ENDED
from rackfit_proto.units import to_ns
from rackfit_qos.core.ledger import AccountTree

router = APIRouter(tags=["tasks"])


@router.get("/tasks", response_model=Page[Task])
async def list_tasks(
    backend: Shared,
    cut: Paging,
    search: Words = "",
    user: Exact = "",
    qos: Exact = "",
    account: Annotated[Exact, Query(description="With those beneath it.")] = "",
    node: Annotated[Exact, Query(description="A name or a host range.")] = "",
    only: Literal["waiting", "placed"] | None = None,
    fold: Annotated[bool, Query(description="One item for the elements of an array.")] = False,
) -> Any:
    """The tasks that wait, in their order, and then those on nodes. `history` has the rest."""
    selection = Selection(search, user, qos, node, only == "waiting" if only else None, account)

    def listed(moment: Moment) -> dict[str, Any]:
        rows, total = moment.tasks.page(selection, cut.start, cut.limit, folded=fold)
        items = [
            brief(moment.pool, row.array if fold and row.array else row.task)
            | {"position": row.position, "reason": row.reason}
            for row in rows
        ]
        return cut.page(items, total)

    return await backend.look(listed)


@router.post("/tasks", response_model=Task, responses=failing_with(401, 403, 409, 413, 422, 504))
async def submit(fields: NewTask, backend: Shared, client: Writer) -> Any:
    """It is PLACED or QUEUED. The same task sent again books nothing, and gets its state now."""
    task = task_from(fields.model_dump(exclude={"script"}))
    if fields.script:
        task.script = fields.script
        task.command.insert(0, "script")
    return await _after(backend, client.submit(task))


@router.get("/tasks/{name}", response_model=TaskStory, responses=failing_with(404, 504))
async def status(name: Name, backend: Shared) -> Any:
    """A task that the pool has forgotten is looked up in the history."""
    told = await backend.look(lambda moment: story(moment.pool, name))
    own = Search(lambda each: each.task == name, name=name)
    if not told:
        last = await asyncio.to_thread(next, backend.history.newest_first(own), None)
        if not (last := last or await backend.long_forgotten(name)) or last.state not in ENDED:
            raise not_found("task", name)
        told = reply_json(as_reply(last)) | {"remembered": False}
    earlier = []
    if (number := told["attempt"]) > 1:
        attempts = backend.history.newest_first(own)
        earlier = await asyncio.to_thread(earlier_attempts, attempts, number)
    return told | {"earlier_attempts": earlier}


@router.get("/tasks/{name}/elements", response_model=Page[Task], responses=failing_with(404))
async def elements(name: Name, backend: Shared, cut: Paging) -> Any:
    """Those of an array that the pool remembers, ended ones too, by their indexes."""

    def listed(moment: Moment) -> dict[str, Any]:
        if not moment.pool.attempt_of(name):
            raise not_found("task", name)
        names = moment.pool.relations.elements(name)
        return cut.page([brief(moment.pool, each) for each in cut.of(names)], len(names))

    return await backend.look(listed)


@router.get("/tasks/{name}/why", responses=failing_with(404))
async def why(
    name: Name,
    backend: Shared,
    request: Request,
    fixes: Annotated[
        bool, Query(description="Estimate its start, and find what would start it. It is slower.")
    ] = False,
) -> Explanation:
    """Why a task waits: the limits, the nodes and the tasks in its way."""
    told = await backend.look(lambda moment: explain(moment.pool, name, with_fixes=False))
    if told.state == "UNKNOWN":
        raise not_found("task", name)
    if fixes and told.state == "QUEUED":
        return await backend.fixes(name, request.is_disconnected)
    return told


def _offer(action: Callable[[AsyncClient, str], Awaitable[ServerReply]]) -> None:
    """As a route with the name and the description of the client's method."""

    @router.post(
        f"/tasks/{{name}}/{action.__name__}",
        name=action.__name__,
        description=action.__doc__,
        response_model=Task,
        responses=failing_with(401, 403, 404, 409, 504),
    )
    async def route(name: Name, backend: Shared, client: Writer) -> Any:
        return await _after(backend, action(client, name))


for _action in AsyncClient.cancel, AsyncClient.hold, AsyncClient.release, AsyncClient.requeue:
    _offer(_action)


@router.get("/history", response_model=Page[Attempt], responses=failing_with(504))
async def history(
    backend: Shared,
    cut: Paging,
    task: Annotated[Exact, Query(description="A task, an array, or a pattern: sweep-*.")] = "",
    user: Exact = "",
    qos: Exact = "",
    account: Annotated[Exact, Query(description="With those beneath it.")] = "",
    state: Annotated[Exact, Query(examples=["failed,timeout"])] = "",
    since: When = None,
    until: When = None,
) -> Any:
    """The attempts that have ended, newest first. A page may be short, and yet not the last."""
    filters = HistoryFilters(
        tasks=[task] if task else [],
        user=user or None,
        qos=qos,
        account=account,
        states=state,
        since=since,
        until=until,
    )
    search = search_for(filters, await backend.account_tree() if account else AccountTree([]))
    attempts, before = await backend.read(backend.history.page(search, cut.limit, cut.cursor))
    return {"items": [task_json(each, 0) for each in attempts], "total": None, "next": before}


async def _after(backend: Backend, change: Awaitable[ServerReply]) -> dict[str, Any]:
    """It waits for the copy, so that the caller's next question finds the change there."""
    reply = await change
    await backend.follower.reach(to_ns(reply.time))
    backend.writes += 1

    def told(moment: Moment) -> dict[str, Any]:
        pool, name = moment.pool, reply.task
        is_there = pool.attempt_of(name) and pool.reply(name).revision >= reply.revision
        return brief(pool, name, outlook=True) if is_there else reply_json(reply)

    return await backend.look(told)
