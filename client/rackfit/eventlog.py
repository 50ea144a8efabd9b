"""Event logs: one `Event` a line, in proto3 JSON."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from google.protobuf import json_format
from google.protobuf.message import Message

from rackfit.files import at_line, numbered_lines
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError

# Times are 64-bit nanoseconds, with room for the longest time limit after them.
_YEAR_2100_S: Final = 4_102_444_800
_MESSAGE_CHARS: Final = 300


def read_log(path: Path) -> Iterator[tuple[int, Event]]:
    """Each event, with its line's number."""
    for number, line in numbered_lines(path):
        try:
            yield number, _parse(line)
        except InvalidInputError as error:
            raise at_line(path, number, error) from None


def _parse(line: str) -> Event:
    if not line.lstrip().startswith("{"):
        raise InvalidInputError("It is not a JSON object; a log has one event on each line.")
    try:
        event = json_format.Parse(line, Event())
    except (json_format.ParseError, RecursionError) as error:
        cause = str(error).splitlines()[0][:_MESSAGE_CHARS]
        raise InvalidInputError(f"It is not an event. {cause}") from None
    if not 0 <= event.time.seconds < _YEAR_2100_S:
        raise InvalidInputError("time must lie between the years 1970 and 2099.")
    return event


def json_line(message: Message) -> str:
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return json.dumps(fields, sort_keys=True)
