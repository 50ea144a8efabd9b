"""Lets any number of open pages cost about as much as one.

Each page asks every second which edition is the present one, and reads its data again when that
has changed. An answer is made once for each edition. A new edition comes out when the pool has
changed. While it goes on changing, looking gets only a share of the time, unless the last edition
has grown too old. The pages say how old their edition is.
"""

import asyncio
import time
from typing import Final

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rackfit.web.backend import Backend

HEADER: Final = "rackfit-edition"
_SHARE: Final = 0.05  # Of a core.
_MOST_CREDIT_S: Final = 2  # So that a change after a quiet while shows at once.
_SHORTEST_S: Final = 0.9  # So that all open pages get to ask for it.
_OLDEST_S: Final = 15
_MOST_DEBT_S: Final = _OLDEST_S * _SHARE
_IDLE_S: Final = 30  # Budgets run on while nothing happens.
_MOST_ANSWERS: Final = 500


class Editions:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.name = ""
        self.answers: dict[tuple[object, ...], asyncio.Future[list[Message]]] = {}
        self._credit_s = float(_MOST_CREDIT_S)
        self._began_at = self._counted_at = self._true_at = self._looked_s = 0.0
        self._latest, self._latest_at = "", 0.0  # What a new edition would be called, since when.
        self._writes = 0

    def renew(self) -> float:
        """Gives the seconds since the edition was last known to be true."""
        backend, follower, now = self._backend, self._backend.follower, time.monotonic()
        credit_s = min(self._credit_s + (now - self._counted_at) * _SHARE, _MOST_CREDIT_S)
        self._credit_s = max(credit_s - (follower.looked_s - self._looked_s), -_MOST_DEBT_S)
        self._counted_at, self._looked_s = now, follower.looked_s
        name = f"{follower.changed_ns}-{backend.history.end}-{now // _IDLE_S:.0f}"
        if name != self._latest:
            self._latest, self._latest_at = name, now
        is_due = (
            (self._credit_s > 0 and now > self._began_at + _SHORTEST_S)
            or now > self._latest_at + _SHORTEST_S  # The pool is still, so looking slows nobody.
            or now > self._true_at + _OLDEST_S
            or backend.writes != self._writes  # Whoever has just changed a task waits to see that.
        )
        if name != self.name and is_due:
            self.name, self.answers, self._began_at, self._writes = name, {}, now, backend.writes
        if name == self.name:
            self._true_at = now
        return now - self._true_at


def _is_worth_keeping(start: Message) -> bool:
    """A stream has no length, and an error may pass."""
    return start.get("status") == 200 and b"content-length" in dict(start["headers"])


class SharedAnswers:
    """Only for a GET that names the present edition, and that is from nobody in particular."""

    def __init__(self, app: ASGIApp, editions: Editions) -> None:
        self._app, self._editions = app, editions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, answers = Headers(scope=scope), self._editions.answers
        key = scope["raw_path"], scope["query_string"], headers.get("accept-encoding")
        if (
            scope["method"] != "GET"
            or headers.get(HEADER) != self._editions.name
            or "authorization" in headers
            or (key not in answers and len(answers) >= _MOST_ANSWERS)
        ):
            return await self._app(scope, receive, send)
        if key in answers and (shared := await asyncio.shield(answers[key])):
            for message in shared:
                await send(message)
            return None
        answer = answers[key] = asyncio.get_running_loop().create_future()
        messages: list[Message] = []

        async def send_and_keep(message: Message) -> None:
            if messages or _is_worth_keeping(message):
                messages.append(message)
            elif not answer.done():
                answer.set_result([])
            await send(message)

        try:
            return await self._app(scope, receive, send_and_keep)
        finally:
            if not answer.done():
                is_whole = len(messages) > 1 and not messages[-1].get("more_body")
                answer.set_result(messages if is_whole else [])
