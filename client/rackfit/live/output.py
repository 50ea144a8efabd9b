"""Reading one member's output from its executor, through Kafka."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Final

from rackfit.errors import RackfitTimeoutError, error_for
from rackfit.live.sender import Sender, patiently
from rackfit_bus.kafka.caller import LastingCaller
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.records import Outgoing
from rackfit_bus.sealing import ReadersKey
from rackfit_bus.topics import PoolTopics
from rackfit_proto import Attempt, Event, ReadOutput, ServerReply
from rackfit_proto.errors import InvalidInputError, RackfitError, quoted
from rackfit_proto.output_limits import OUTPUT_GRANT_S, OUTPUT_WAIT_S
from rackfit_proto.output_pb2 import OutputPart, OutputRequest

_ANSWER_S: Final = OUTPUT_WAIT_S + 2


class SilentExecutorError(RackfitTimeoutError):
    pass


class NoOutputError(RackfitError):
    pass


class Outputs:
    def __init__(self, cluster: Cluster, pool: PoolTopics, sender: Sender) -> None:
        self.cluster, self.sender = cluster, sender
        self.caller = LastingCaller(cluster, pool.output_requests, pool.output)


class OutputReader:
    """It keeps its place, so it can go on after an error."""

    def __init__(self, outputs: Outputs, attempt: Attempt, member: int, tail: int | None) -> None:
        if not 0 <= member < len(attempt.placements):
            last = len(attempt.placements) - 1
            members = f"the members 0 to {last}" if last else "only the member 0"
            raise InvalidInputError(f"The task {quoted(attempt.task)} has {members}.")
        self._outputs, self._attempt, self._member = outputs, attempt, member
        self._node = attempt.placements[member].node
        self._offset = -tail if tail else 0
        self._key, self._renew_at = ReadersKey(), 0.0

    async def read(self, *, follow: bool) -> AsyncGenerator[bytes, None]:
        """Until the member has ended, or without `follow` as far as it had come at the start."""
        last = None
        while True:
            part = await self._ask(wait=follow)
            if 0 <= self._offset < part.offset:
                yield b"\n[rackfit: %d bytes here were not kept]\n" % (part.offset - self._offset)
            self._offset = part.offset + len(part.data)
            if part.data:
                yield part.data
            last = part.size if last is None else last
            if part.ended or (not follow and (self._offset >= last or not part.data)):
                return

    async def _ask(self, *, wait: bool) -> OutputPart:
        attempt, outputs = self._attempt, self._outputs
        if time.monotonic() > self._renew_at:
            await self._get_grant()
        request = OutputRequest(
            key=self._key.public,
            task=attempt.task,
            attempt=attempt.number,
            member=self._member,
            offset=self._offset,
            wait=wait,
        )
        record = Outgoing(self._node.encode(), request.SerializeToString())
        whose = f"The output of {quoted(attempt.task)} is on {quoted(self._node)}"
        try:
            async with asyncio.timeout(_ANSWER_S):
                answer = await patiently(outputs.cluster, lambda: outputs.caller.call(record))
        except TimeoutError:
            self._renew_at = 0  # An executor that was restarted has forgotten the grant.
            raise SilentExecutorError(
                f"{whose}, whose executor does not answer. It may be down, or not serve output."
            ) from None
        part = self._key.open(answer.value or b"")
        if part.error:
            raise NoOutputError(f"{whose}, but {part.error}.")
        return part

    async def _get_grant(self) -> None:
        attempt, self._key = self._attempt, ReadersKey()
        asked = ReadOutput(
            task=attempt.task, key=self._key.public, user=attempt.user, account=attempt.account
        )
        (record,) = await self._outputs.sender.ask([Event(readOutput=asked)])
        if not (answer := record.parse(ServerReply)).HasField("grant"):
            raise error_for(answer)
        self._renew_at = time.monotonic() + OUTPUT_GRANT_S / 2
