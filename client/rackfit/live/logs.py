"""Which attempt's output to read, and following a task from one attempt to the next."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from rackfit.errors import TaskError
from rackfit.live.attempts import attempt_in, with_forgotten
from rackfit.live.output import NoOutputError, OutputReader, Outputs, SilentExecutorError
from rackfit_proto import Attempt, Event, ServerReply, State, TaskRef
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.states import ENDED, ON_NODES
from rackfit_qos.history import latest_attempts


@dataclass
class Logs:
    outputs: Outputs
    pool: str
    name: str
    member: int = 0
    tail: int | None = None
    warn: Callable[[str], None] = lambda _: None

    async def status(self) -> ServerReply:
        (record,) = await self.outputs.sender.ask([Event(status=TaskRef(task=self.name))])
        return record.parse(ServerReply)

    async def find(self, reply: ServerReply, number: int | None) -> Attempt:
        """The attempt of that number, or else the last that had nodes."""
        cluster = self.outputs.cluster
        (reply,) = await with_forgotten(cluster, self.pool, [reply])
        if reply.state in (State.UNKNOWN, State.REJECTED):
            raise TaskError(reply)
        _refuse_array(reply)
        attempt, task = attempt_in(reply), f"The task {quoted(self.name)}"
        if number is None:
            number = reply.attempt - (not attempt.placements and reply.attempt > 1)
        if number > reply.attempt:
            raise InvalidInputError(f"{task} is at its attempt {reply.attempt}.")
        if number < reply.attempt or (reply.state in ENDED and not reply.HasField("record")):
            found = await latest_attempts(cluster, self.pool, [self.name], number)
            if self.name not in found:
                raise InvalidInputError(
                    f"The history has no attempt {number} of {quoted(self.name)}."
                )
            attempt = found[self.name]
        if not attempt.placements or attempt.state == State.PLACED:
            advice = "" if attempt.HasField("ended") else " With --follow, this waits for it."
            raise InvalidInputError(f"{task} has not been started, so it has no output.{advice}")
        return attempt

    async def read(self, attempt: Attempt, *, follow: bool) -> AsyncGenerator[bytes, None]:
        """While it follows a task that runs, it waits out an executor's restart."""
        reader, warned = OutputReader(self.outputs, attempt, self.member, self.tail), False
        while True:
            try:
                async with aclosing(reader.read(follow=follow)) as pieces:
                    async for piece in pieces:
                        yield piece
                return
            except SilentExecutorError as error:
                now = await self.status() if follow else None
                if not (now and now.state in ON_NODES and now.attempt == attempt.number):
                    raise
                if not warned:
                    self.warn(f"{error} Still trying.")
                warned = True

    async def follow(self, replies: AsyncIterator[ServerReply]) -> AsyncGenerator[bytes, None]:
        """Each attempt that is started from the first reply on. `replies` ends with the task."""
        attempt, done = None, 0
        async for reply in replies:
            _refuse_array(reply)
            attempt, is_first = attempt_in(reply, attempt), attempt is None
            started = reply.state in (State.RUNNING, State.STOPPING, State.SUSPENDED)
            if attempt.number > done and (
                started or (is_first and attempt.placements and reply.state in ENDED)
            ):
                if done:
                    yield b"\n[rackfit: attempt %d]\n" % attempt.number
                done = attempt.number
                try:
                    async with aclosing(self.read(attempt, follow=True)) as pieces:
                        async for piece in pieces:
                            yield piece
                except (SilentExecutorError, NoOutputError) as error:
                    self.warn(str(error))  # A later attempt may run elsewhere.


def _refuse_array(reply: ServerReply) -> None:
    if reply.counts:
        raise InvalidInputError(
            f"{quoted(reply.task)} is an array. Name one element, such as {reply.task}_0."
        )
