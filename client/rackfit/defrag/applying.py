"""Carrying out a plan on the live pool, which may have moved on since it was copied."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Final

from rackfit.defrag.planning import Step, requeueing, reservation_name, setting_aside
from rackfit.errors import error_for, state_sentence
from rackfit.live.sender import Sender
from rackfit_placer.core.view import View
from rackfit_proto import Event, Principal, ReservationRef, ServerReply, State, TaskRef
from rackfit_proto.errors import RackfitError

_POLL_S: Final = 0.5
_RENEW_S: Final = 60


async def apply_steps(sender: Sender, pool: View, steps: Sequence[Step]) -> AsyncIterator[Step]:
    """Gives each once its task is placed, and stops at one that does not go as it was proven."""
    found = await sender.whoami()
    for move in (move for step in steps for move in step.moves):
        asked = requeueing(move.task, move.attempt)
        asked.by.CopyFrom(found if isinstance(found, Principal) else Principal())
        if denial := pool.denial(asked):  # Or a step could be left half done.
            raise error_for(denial)
    for step in steps:
        (reply,) = await _status(sender, [step.task])
        if reply.state != State.QUEUED:
            raise RackfitError(f"{state_sentence(reply)} by now, so nothing more was moved.")
        await _clear(sender, step)
        (reply,) = await _status(sender, [step.task])
        if reply.state == State.QUEUED:
            raise RackfitError(
                f"{state_sentence(reply)} even after the moves, since the pool changed meanwhile. "
                "Nothing more was moved; run defrag again."
            )
        yield step


async def _clear(sender: Sender, step: Step) -> None:
    aside, attempts = reservation_name(), {move.task: move.attempt for move in step.moves}
    try:
        await _change(sender, setting_aside(aside, step.nodes, time.time_ns()))
        renew_at = time.monotonic() + _RENEW_S
        await sender.ask([requeueing(*each) for each in attempts.items()])
        while any(
            reply.state == State.STOPPING and reply.attempt == attempts[reply.task]
            for reply in await _status(sender, list(attempts))
        ):
            await asyncio.sleep(_POLL_S)
            if time.monotonic() > renew_at:
                await _change(sender, setting_aside(aside, step.nodes, time.time_ns()))
                renew_at += _RENEW_S
    finally:
        async for _ in sender.send([(1, Event(removeReservation=ReservationRef(name=aside)))]):
            pass


async def _change(sender: Sender, event: Event) -> None:
    async for outcome in sender.send([(1, event)]):
        raise RackfitError(f"The nodes cannot be set aside: {outcome.refused}")


async def _status(sender: Sender, names: Sequence[str]) -> list[ServerReply]:
    answers = await sender.ask([Event(status=TaskRef(task=name)) for name in names])
    return [record.parse(ServerReply) for record in answers]
