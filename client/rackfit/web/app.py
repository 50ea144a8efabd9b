"""The routes and the guards, put together."""

from collections.abc import Sequence
from importlib import metadata, resources
from typing import Final

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from rackfit.web import api, data, first_data, sign_in
from rackfit.web.backend import Backend
from rackfit.web.editions import Editions, SharedAnswers
from rackfit.web.failures import HANDLERS
from rackfit.web.guards import EncodedPaths

MAX_BODY_BYTES: Final = 1 << 20
_PAGES: Final = (
    *("/", "/index.html", "/me", "/fleet", "/tasks", "/accounts", "/history"),
    *(f"/{kind}/{{name}}" for kind in ("tasks", "nodes", "accounts", "users")),
)


def make_api(backend: Backend | None = None) -> FastAPI:
    """With no backend, it can only describe itself."""
    routes = FastAPI(
        title="rackfit",
        summary="Placement and quota for one pool of CPU and GPU nodes.",
        version=metadata.version("rackfit"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # Both would load their scripts from another host.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=HANDLERS,
        max_body_size=MAX_BODY_BYTES,
    )
    routes.state.backend = backend
    for part in api, data, first_data, sign_in:
        routes.include_router(part.router)
    return routes


def make_app(backend: Backend, allowed_hosts: Sequence[str]) -> Starlette:
    editions = Editions(backend)
    shell = (resources.files("rackfit.web") / "static" / "index.html").read_text()

    async def page(request: Request) -> Response:
        """Its links are relative to the root, so a proxy may serve it all beneath a path."""
        root = "../" if "name" in request.path_params else "./"
        return HTMLResponse(shell.replace('<base href="./">', f'<base href="{root}">'))

    async def pulse(_request: Request) -> Response:
        return data.pulse(backend, editions)

    async def health(_request: Request) -> Response:
        return PlainTextResponse("ok")

    return Starlette(
        routes=[
            Route("/data/pulse", pulse),
            Route("/healthz", health),
            *(Route(path, page) for path in _PAGES),
            Mount("/static", StaticFiles(packages=[("rackfit.web", "static")])),
            Mount("/", make_api(backend)),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts, www_redirect=False),
            Middleware(SharedAnswers, editions),
            Middleware(GZipMiddleware, compresslevel=1),
            Middleware(EncodedPaths),
        ],
    )
