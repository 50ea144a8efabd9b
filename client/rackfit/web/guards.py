"""Who a request is from, and whether it may reach the placer.

The placer judges tokens. What is judged here is what it cannot see: whether a browser was led to
send the request by another site.
"""

import ipaddress
from typing import Annotated, Final
from urllib.parse import unquote, urlsplit

from fastapi import Depends, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AfterValidator
from starlette.types import ASGIApp, Receive, Scope, Send

from rackfit.client import AsyncClient
from rackfit.live.credentials import checked_token
from rackfit.web.backend import Backend
from rackfit.web.failures import RefusalError
from rackfit_proto.errors import quoted

_BEARER: Final = HTTPBearer(bearerFormat="JWT", auto_error=False, scheme_name="token")
# Clients fold these two away, however they are encoded.
_DOTS: Final = {"=.": ".", "=..": ".."}


class EncodedPaths:
    """Routes by the path as it was sent, since a name may hold a slash."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app({**scope, "path": scope["raw_path"].decode("latin-1")}, receive, send)


Name = Annotated[
    str,
    Path(description="Percent-encoded. The names . and .. are written =. and =.."),
    AfterValidator(lambda segment: _DOTS.get(segment) or unquote(segment)),
]


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


Shared = Annotated[Backend, Depends(_backend)]


async def refuse_other_sites(request: Request) -> None:
    """A browser says where a request comes from, and a page cannot make it lie."""
    site, origin = (request.headers.get(name) for name in ("sec-fetch-site", "origin"))
    if site:
        is_own = site in ("same-origin", "none")
    else:
        is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_own:
        raise RefusalError(403, "CrossSite", "Another site's page may not ask for this.")


def _is_ours(host: str, backend: Backend) -> bool:
    """Any other name may be a foreign site's, pointed at this server to pass for it."""
    if backend.options.allowed_hosts:
        return True  # No other name gets this far.
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


async def _caller(
    request: Request,
    backend: Shared,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> AsyncClient:
    await refuse_other_sites(request)
    if backend.follower.changed_ns is None:
        await backend.look(lambda _: None)  # Only the pool's state says whether identity is on.
    host = request.headers.get("host", "")
    if not backend.follower.identity and not _is_ours(host, backend):
        raise RefusalError(
            403,
            "UnknownHost",
            f"With identity off, this is served under the name {quoted(host)} only if "
            "`rackfit web` is given that with --allowed-host.",
        )
    token = checked_token(given.credentials, "The token") if given else None
    return backend.client._on_behalf_of(token)


Caller = Annotated[AsyncClient, Depends(_caller)]


async def _writer(backend: Shared, caller: Caller) -> AsyncClient:
    if not (backend.follower.identity or backend.options.allow_writes):
        raise RefusalError(
            403,
            "ReadOnly",
            "This server only reads, since the pool has identity off. Turn that on, or give "
            "`rackfit web` or `rackfit up` the flag --allow-writes.",
        )
    return caller


Writer = Annotated[AsyncClient, Depends(_writer)]
