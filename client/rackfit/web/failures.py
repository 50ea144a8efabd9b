"""Every error as a status, a word for a program and a sentence for a person."""

from http import HTTPStatus
from typing import Any, Final

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from rackfit.errors import RackfitTimeoutError, TaskError
from rackfit.live.output import NoOutputError
from rackfit.plumbing.terminal import printable
from rackfit_proto import State
from rackfit_proto.errors import InvalidInputError, RackfitError, quoted
from rackfit_proto.roles import UNAUTHENTICATED

_MEANINGS: Final = {
    400: "A parameter or a field breaks a rule.",
    401: "The pool has identity on, and the token is missing or bad.",
    403: "The caller may not do that, or this server does not write.",
    404: "There is no such thing.",
    409: "Another task has the name, or the task's state does not allow it.",
    413: "The body is too large.",
    422: "The pool rejected the task.",
    429: "Too many streams are open.",
    503: "Kafka or the pool cannot be used.",
    504: "No answer came in time. A change may still be made.",
}
_OF_ANSWERS: Final[dict[int, tuple[int, str]]] = {
    State.UNKNOWN: (404, "NotFound"),
    State.CONFLICT: (409, "Conflict"),
    State.REJECTED: (422, "Rejected"),
    State.DENIED: (403, "Forbidden"),
}
_OF_ERRORS: Final[dict[type[Exception], tuple[int, str]]] = {
    InvalidInputError: (400, "InvalidRequest"),
    NoOutputError: (404, "NoOutput"),
    RackfitTimeoutError: (504, "Timeout"),
    RackfitError: (503, "Unavailable"),
}


class Failure(BaseModel):
    reason: str = Field(description="One word, for a program.")
    error: str = Field(description="A sentence, for a person.")


class RefusalError(RackfitError):
    def __init__(self, status: int, reason: str, sentence: str) -> None:
        super().__init__(sentence)
        self.status, self.reason = status, reason


def not_found(noun: str, name: str) -> RefusalError:
    return RefusalError(404, "NotFound", f"The pool has no {noun} {quoted(name)}.")


def failing_with(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's description. Naming a default keeps FastAPI's own shape of errors out."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
    return {
        **{each: {"description": _MEANINGS[each], "content": content} for each in statuses},
        "default": {"description": "Any other failure.", "model": Failure},
    }


def _told(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, RefusalError):
        return error.status, error.reason, str(error)
    if isinstance(error, TaskError):
        reply = error.reply
        if reply.refusal:
            return 409, "Refused", reply.refusal
        status, reason = _OF_ANSWERS[reply.state]
        status = 401 if reply.reason == UNAUTHENTICATED else status
        return status, reply.reason or reason, reply.error
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place, *path = first["loc"]
        if first["type"] == "json_invalid" or not path:
            sentence = "The body must be a JSON object, sent as application/json."
        else:
            sentence = f"{quoted('.'.join(map(str, path)))} in the {place}: {first['msg']}."
        return 400, "InvalidRequest", sentence
    if isinstance(error, HTTPException):
        return (
            error.status_code,
            HTTPStatus(error.status_code).phrase.replace(" ", ""),
            error.detail,
        )
    return *next(told for kind, told in _OF_ERRORS.items() if isinstance(error, kind)), str(error)


async def _respond(_request: Request, error: Exception) -> Response:
    status, reason, sentence = _told(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else getattr(error, "headers", None)
    body = Failure(reason=reason, error=printable(sentence)).model_dump_json()
    return Response(body, status, headers, "application/json")


HANDLERS: Final[dict[Any, Any]] = dict.fromkeys(
    (RackfitError, RequestValidationError, HTTPException), _respond
)
