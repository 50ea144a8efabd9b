"""What senders and the placer both need to know of an event."""

from typing import Final

from rackfit_proto.events_pb2 import Event

# What the reservations topic takes: an operator's choices that are about no one node.
RESERVATION_EVENTS: Final = ("reservation", "removeReservation", "topology")


def task_name_in(event: Event) -> str:
    """Of any event about a task."""
    about = (
        event.submit.spec
        if event.HasField("submit")
        else getattr(event, event.WhichOneof("kind") or "")
    )
    name: str = about.task if isinstance(about.task, str) else about.task.name
    return name
