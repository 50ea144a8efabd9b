"""Staying with one task from its submission to its end, for `rackfit run`."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Final

from rackfit.client import AsyncClient
from rackfit.errors import TaskError
from rackfit.plumbing.task_output import OutputPrinter
from rackfit.plumbing.terminal import notice
from rackfit.views.reply_text import one_line
from rackfit_bus.racing import background
from rackfit_proto import ServerReply, State, Task
from rackfit_proto.errors import RackfitError
from rackfit_proto.states import ENDED

_UNSTARTED_S: Final = 10
_TAIL_BYTES: Final = 4096


class Attendant:
    def __init__(self, client: AsyncClient, task: Task, printer: OutputPrinter) -> None:
        self._client, self._task, self._printer = client, task, printer
        self.interrupted_by: signal.Signals | None = None
        self._interrupted = asyncio.Event()
        self._latest = ServerReply()
        self._to_follow = asyncio.Queue[ServerReply]()
        client._warn = self._say

    async def attend(self) -> ServerReply:
        """Gives the reply that ends it, or the refusal."""
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)
        try:
            async with background() as group:
                group.create_task(self._client._connect_early())
                return await self._attend()
        except TaskError as error:
            if error.reply.state == State.DENIED:
                raise
            self._say(*error.lines())
            return error.reply

    async def _attend(self) -> ServerReply:
        self._latest = await self._client.submit(self._task)
        if self._latest.state in ENDED:
            self._say(f"{self._task.name} has ended already, and is not run again. Its output was:")
        async with background() as group:
            group.create_task(self._cancel_when_interrupted())
            group.create_task(self._warn_if_unstarted())
            # Apart from the output, so that a slow reader of that delays no news.
            watching = group.create_task(self._watch())
            await self._print_output()
            await watching
        await self._print_ending()
        return self._latest

    def _interrupt(self, number: signal.Signals) -> None:
        """A second one ends this process at once, and leaves the task to stop by itself."""
        self.interrupted_by = number
        self._interrupted.set()
        for each in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().remove_signal_handler(each)

    async def _cancel_when_interrupted(self) -> None:
        await self._interrupted.wait()
        await self._client.cancel(self._task.name)
        self._say(
            f"Cancelled {self._task.name}. Waiting for it to stop; Ctrl-C again does not wait."
        )

    async def _warn_if_unstarted(self) -> None:
        while True:
            before = self._latest
            await asyncio.sleep(_UNSTARTED_S)
            if self._latest.state == State.PLACED and self._latest.revision == before.revision:
                self._say(
                    f"Nothing has started it on {self._latest.name}. "
                    "Is `rackfit agent --run-commands` running there?"
                )
                return

    async def _watch(self) -> None:
        async for reply in self._client.watch(self._task.name):
            self._latest = reply
            self._to_follow.put_nowait(reply)
            is_news = reply.state in (State.QUEUED, State.SUSPENDED) or reply.endpoint.port
            if reply.state == State.QUEUED and reply.record.message:
                self._say(reply.record.message)
            if is_news and not self.interrupted_by:
                self._say(one_line(reply))

    async def _replies(self) -> AsyncIterator[ServerReply]:
        while (reply := await self._to_follow.get()).state not in ENDED:
            yield reply
        yield reply

    async def _print_output(self) -> None:
        """The task matters more than its output, so a failure here ends nothing."""
        try:
            async for piece in self._client._logs(self._task.name).follow(self._replies()):
                self._printer.write(piece)
        except RackfitError as error:
            self._say(*error.lines())
        except BrokenPipeError:  # As for any program whose reader has gone.
            self._printer.discard()
            self._interrupt(signal.SIGPIPE)

    async def _print_ending(self) -> None:
        reply, told = self._latest, self._latest.record.exit
        if reply.state == State.FAILED and told.member:
            self._say(f"The last of what member {told.member} printed:")
            with suppress(RackfitError):
                async for piece in self._client.logs(
                    reply.task, member=told.member, tail=_TAIL_BYTES
                ):
                    self._printer.write(piece)
        if reply.state != State.FINISHED:
            self._say(one_line(reply))
        self._printer.end_line()

    def _say(self, *lines: str) -> None:
        self._printer.end_line()
        notice(*lines)
