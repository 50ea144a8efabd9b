"""Parts of a reply, for a person."""

from collections.abc import Sequence
from typing import Final

from rich.text import Text

from rackfit_proto import ServerReply, State
from rackfit_proto.scheduler_pb2 import Endpoint, Placement

_COLOURS: Final = {State.PLACED: "green", State.RUNNING: "green", State.QUEUED: "yellow"}
_SHOWN_MEMBERS: Final = 4


def state_text(state: State.ValueType) -> Text:
    return Text(State.Name(state), _COLOURS.get(state, ""))


def where(reply: ServerReply) -> str:
    if reply.counts:  # An array is nowhere, and its elements are many.
        by_state = sorted(reply.counts.items(), key=lambda each: State.Value(each[0]))
        return ", ".join(f"{count} {state.lower()}" for state, count in by_state)
    return placements_text(reply.placements)


def placements_text(placements: Sequence[Placement]) -> str:
    seats = [
        seat.node + (f" gpu {','.join(map(str, seat.gpus))}" if seat.gpus else "")
        for seat in placements
    ]
    if len(seats) > _SHOWN_MEMBERS:
        seats[_SHOWN_MEMBERS:] = [f"{len(seats) - _SHOWN_MEMBERS} more"]
    return "; ".join(seats)


def why(reply: ServerReply) -> str:
    if reply.refusal:
        return f"Nothing changed. {reply.refusal}"
    if reply.counts and not reply.reason and reply.state != State.CANCELLED:
        return ""  # Its sentence only repeats the counts.
    return ": ".join(filter(None, (reply.reason, reply.error)))


def one_line(reply: ServerReply) -> str:
    address = address_text(reply.endpoint)
    parts = (
        reply.task,
        State.Name(reply.state),
        where(reply),
        address and f"at {address}",
        why(reply),
    )
    return "  ".join(filter(None, parts))


def address_text(endpoint: Endpoint | None) -> str:
    """Of a task that asked for a port."""
    if not (endpoint and endpoint.port):
        return ""
    host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
    return f"{host}:{endpoint.port}"
