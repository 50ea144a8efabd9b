"""The routes of the first release's page, which scripts may still read."""

from typing import Any, Final

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from rackfit.views.follower import Moment
from rackfit.views.node_search import matching
from rackfit.views.tasks import Selection
from rackfit.web.api.paging import Words
from rackfit.web.backend import QUICK_TO_COPY
from rackfit.web.data import Start
from rackfit.web.guards import Shared
from rackfit.why import explain, explanation_text

_PAGE_ROWS: Final = 50

router = APIRouter(prefix="/data", include_in_schema=False)


@router.get("/nodes")
async def nodes(request: Request, backend: Shared, search: Words = "") -> Response:
    def respond(moment: Moment) -> Response:
        tag = {"ETag": f'"{moment.changed_ns}"'}
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return Response(status_code=304, headers=tag)
        rows = matching(moment.nodes, search)
        return JSONResponse([row[:-1] for row in rows], headers=tag)

    return await backend.look(respond)


@router.get("/tasks")
async def tasks(
    backend: Shared, search: Words = "", node: str = "", only: str = "", start: Start = 0
) -> Response:
    selection = Selection(search, node=node, waiting={"waiting": True, "placed": False}.get(only))
    rows, matches = await backend.look(lambda now: now.tasks.page(selection, start, _PAGE_ROWS))
    listed = [row._asdict() for row in rows]
    return JSONResponse({"rows": listed, "matches": matches, "size": _PAGE_ROWS})


@router.get("/why")
async def why(backend: Shared, task: str = "", gist: str = "") -> Response:
    """Nothing, if the pool is as it was when the caller got its `gist`."""

    def told(moment: Moment) -> dict[str, Any] | None:
        if (present := str(moment.changed_ns)) == gist:
            return None
        explanation = explain(moment.pool, task, with_fixes=False)
        return {
            "text": explanation_text(explanation),
            "gist": present,
            "waits": explanation.state == "QUEUED",
            "quick": moment.size < QUICK_TO_COPY,
        }

    return JSONResponse(await backend.look(told))


@router.get("/fixes")
async def fixes(request: Request, backend: Shared, task: str = "") -> Response:
    told = await backend.fixes(task, request.is_disconnected)
    return JSONResponse({"text": explanation_text(told)})
