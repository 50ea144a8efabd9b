"""Signing in at the issuer from the console, by the device flow that `rackfit login` uses.

So the issuer needs no second client, and the page talks to no other host. The server keeps nothing.
"""

import asyncio
from typing import Annotated, Any, Final

from fastapi import APIRouter, Body, Depends

from rackfit.live.login import DEVICE_GRANT, accepted, invite, token_in
from rackfit.web.backend import Backend
from rackfit.web.failures import RefusalError
from rackfit.web.guards import Shared, refuse_other_sites
from rackfit_bus.identity import oidc
from rackfit_proto.errors import RackfitError

# With no offline_access, what the browser keeps ends with the user's session at the issuer.
_SCOPE: Final = "openid profile"

router = APIRouter(
    prefix="/data", include_in_schema=False, dependencies=[Depends(refuse_other_sites)]
)
Secret = Annotated[str, Body(max_length=16 << 10)]


def _issuer(backend: Backend) -> str:
    if not backend.options.issuer:
        raise RefusalError(404, "NotFound", "This server was given no --identity-issuer.")
    return backend.options.issuer


@router.post("/invitation")
async def invitation(backend: Shared) -> dict[str, Any]:
    asking = _issuer(backend), backend.options.client_id, _SCOPE
    invited, _ = await asyncio.to_thread(invite, *asking)
    oidc.checked_url(invited.verification_uri)  # It becomes a link.
    return invited.model_dump()


@router.post("/token")
async def token(
    backend: Shared, device_code: Secret = "", refresh_token: Secret = ""
) -> dict[str, Any]:
    issuer, form = _issuer(backend), {"grant_type": DEVICE_GRANT, "device_code": device_code}
    if refresh_token:
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    described = await backend.kept(
        "issuer", lambda: asyncio.to_thread(oidc.discover, issuer, "token_endpoint")
    )
    form["client_id"] = backend.options.client_id
    answer = await asyncio.to_thread(oidc.ask, described["token_endpoint"], form)
    if answer.get("error") in ("authorization_pending", "slow_down"):
        return {"wait": answer["error"]}
    try:
        found, renew_at_s = token_in(accepted(answer), backend.options.audience)
    except RackfitError as error:
        raise RefusalError(401, "Unauthenticated", str(error)) from None
    renewal = answer.get("refresh_token") or refresh_token
    return {"token": found, "refresh_token": renewal, "renew_at": renew_at_s}
