"""Signing in by OAuth's device flow (RFC 8628), and renewing the token that it gives.

The token's file holds only the token, so that any program can use it. What renews it is beside it.
"""

import fcntl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import pydantic

from rackfit.plumbing.files import write_privately
from rackfit_proto.errors import InvalidInputError, RackfitError, quoted

FORMAT: Final = 1
DEVICE_GRANT: Final = "urn:ietf:params:oauth:grant-type:device_code"
_SLOW_DOWN_S: Final = 5
_RENEW_EARLY_S: Final = 60
_RETRY_S: Final = 10


class _Session(pydantic.BaseModel):
    format: int = FORMAT
    token_endpoint: str
    client_id: str
    audience: str
    refresh_token: str = ""
    renew_at_s: float = 0


class Invitation(pydantic.BaseModel):
    device_code: str
    user_code: str
    verification_uri: str = pydantic.Field(
        validation_alias=pydantic.AliasChoices(
            "verification_uri_complete", "verification_uri", "verification_url"
        )
    )
    expires_in: float = pydantic.Field(allow_inf_nan=False)
    interval: float = pydantic.Field(5, ge=0, le=3600)


def invite(issuer: str, client_id: str, scope: str) -> tuple[Invitation, str]:
    """The flow's first step. Also gives the address at which to ask for the token."""
    from rackfit_bus.identity import oidc

    described = oidc.discover(issuer, "device_authorization_endpoint", "token_endpoint")
    asking = {"client_id": client_id, "scope": scope}
    answer = accepted(oidc.ask(described["device_authorization_endpoint"], asking))
    try:
        return Invitation.model_validate(answer), str(described["token_endpoint"])
    except pydantic.ValidationError as error:
        raise oidc.IssuerError(
            f"The issuer gave no usable {error.errors()[0]['loc'][0]}."
        ) from None


def log_in(
    issuer: str, client_id: str, scope: str, audience: str, path: Path, tell: Callable[[str], None]
) -> str:
    """Waits until the user has agreed, in any browser. Gives the token."""
    from rackfit_bus.identity import oidc

    invitation, endpoint = invite(issuer, client_id, scope)
    tell(f"Open {invitation.verification_uri} and give the code {invitation.user_code}")
    session = _Session(token_endpoint=endpoint, client_id=client_id, audience=audience)
    polling = {
        "grant_type": DEVICE_GRANT,
        "device_code": invitation.device_code,
        "client_id": client_id,
    }
    pause_s, give_up_at = max(invitation.interval, 0.1), time.monotonic() + invitation.expires_in
    trouble = ""
    while time.monotonic() < give_up_at:
        time.sleep(pause_s)
        try:
            answer, trouble = oidc.ask(endpoint, polling), ""
        except oidc.IssuerError as error:
            pause_s, trouble = min(2 * pause_s, 60), f" {error}"
            continue
        if answer.get("error") == "slow_down":
            pause_s += _SLOW_DOWN_S
        elif answer.get("error") != "authorization_pending":
            return _keep(path, session, accepted(answer))
    raise RackfitError(f"The code ran out before it was given. Try again.{trouble}")


def log_out(path: Path) -> bool:
    """False if there was nothing to remove."""
    found = [each for each in (path, _session_file(path)) if each.exists()]
    try:
        for each in found:
            each.unlink()
    except OSError as error:
        raise InvalidInputError(f"{error.filename} cannot be removed: {error.strerror}.") from None
    return bool(found)


def renew_if_due(path: Path) -> None:
    """If that fails, the old token stays. It may still be good, and a pool says so if it is not."""
    if not _due_session(path):
        return
    from rackfit_bus.identity import oidc

    # An issuer may take a refresh token only once, so two commands must not both send it.
    with suppress(OSError, RackfitError), path.with_name(f".{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if session := _due_session(path):
            asking = {"grant_type": "refresh_token", "refresh_token": session.refresh_token}
            try:
                answer = oidc.ask(session.token_endpoint, asking | {"client_id": session.client_id})
                _keep(path, session, accepted(answer))
            except RackfitError:
                session.renew_at_s = time.time() + _RETRY_S
                write_privately(_session_file(path), session.model_dump_json())


def _session_file(path: Path) -> Path:
    return path.parent / f"{path.name}.login"


def _due_session(path: Path) -> _Session | None:
    try:
        session = _Session.model_validate_json(_session_file(path).read_bytes())
    except (OSError, pydantic.ValidationError):
        return None
    usable = session.format <= FORMAT and session.refresh_token
    return session if usable and session.renew_at_s <= time.time() else None


def accepted(answer: Mapping[str, Any]) -> Mapping[str, Any]:
    if error := answer.get("error"):
        told = (quoted(str(each)) for each in (error, answer.get("error_description")) if each)
        raise RackfitError(f"The issuer refused: {', '.join(told)}.")
    return answer


def token_in(answer: Mapping[str, Any], audience: str) -> tuple[str, float]:
    """The token, and when to renew it.

    Some issuers' access tokens are for their own use. The ID token is then the one for us.
    """
    from rackfit_bus.identity.claims import BadTokenError, is_for, unverified

    for token in str(answer.get("access_token")), str(answer.get("id_token")):
        with suppress(BadTokenError):
            claims = unverified(token)
            if is_for(claims, audience) and isinstance(claims.get("exp"), int | float):
                break
    else:
        raise RackfitError(
            f"The issuer gave no JWT for the audience {quoted(audience)}. Have it add that "
            "audience for this client, or give the pool's own with --audience."
        )
    left_s = claims["exp"] - time.time()
    return token, claims["exp"] - min(_RENEW_EARLY_S, left_s / 2)


def _keep(path: Path, session: _Session, answer: Mapping[str, Any]) -> str:
    token, session.renew_at_s = token_in(answer, session.audience)
    session.refresh_token = str(answer.get("refresh_token") or session.refresh_token)
    write_privately(path, f"{token}\n")
    write_privately(_session_file(path), session.model_dump_json())
    return token
