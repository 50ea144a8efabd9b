"""An executor's token, and whether the pool takes it."""

import asyncio
import time
import uuid
from typing import Final

import structlog

from rackfit.live.credentials import current_token
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.records import CORRELATION_ID, Headers, Record, bearer
from rackfit_proto import ServerReply, State
from rackfit_proto.errors import InvalidInputError

_CLOSED_S: Final = 30  # Longer than the pause between two tries of one report.

log = structlog.get_logger()


class Standing:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._id = cluster, f"agent-{uuid.uuid4().hex}".encode()
        self._token = current_token(cluster)  # A bad file stops the agent only at its start.
        self._trouble, self._closed_until = "", 0.0

    @property
    def is_denied(self) -> bool:
        """While it is, the node takes no new task, since the agent could not start it."""
        return time.monotonic() < self._closed_until

    async def headers(self) -> Headers:
        try:
            self._token = await asyncio.to_thread(current_token, self._cluster)
        except InvalidInputError as error:  # It may be half written.
            self._complain("going on with the last token that could be read", str(error))
        return [*bearer(self._token), (CORRELATION_ID, self._id)]

    def see(self, record: Record, reply: ServerReply) -> None:
        """For a reply about a task that is on this node. Others' denials are no news."""
        if record.header(CORRELATION_ID) != self._id:
            return
        if reply.state == State.DENIED:
            self._closed_until = time.monotonic() + _CLOSED_S
            self._complain("the pool denies this agent; it needs an executor's token", reply.error)
        elif self.is_denied:
            self._trouble, self._closed_until = "", 0
            log.info("the pool takes this agent's reports again")

    def _complain(self, message: str, cause: str) -> None:
        if cause != self._trouble:
            self._trouble = cause
            log.error(message, error=cause)
