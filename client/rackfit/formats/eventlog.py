"""Event logs: one `Event` a line, in proto3 JSON."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Final

from google.protobuf import json_format
from google.protobuf.message import Message

from rackfit.plumbing.files import OnRead, at_line, numbered_lines
from rackfit.plumbing.progress import progress
from rackfit.plumbing.workers import mapped_ahead
from rackfit_bus.collector import pace_the_collector
from rackfit_placer.core.snapshots import Assembly
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import to_ns

# Times are 64-bit nanoseconds, with room for the longest time limit after them.
_YEAR_2100_S: Final = 4_102_444_800
_MESSAGE_CHARS: Final = 300
LONG_LOG_BYTES: Final = 2 << 20  # A shorter one is read before a second process has started.
_CHUNK_CHARS: Final = 100_000
_JSON_TOKEN: Final = re.compile(r'"(?:[^"\\]|\\.)*+("?)|[][{}]')
_CLOSERS: Final = {"{": "}", "[": "]"}

Line = tuple[int, str]


def read_log(
    path: Path, on_read: OnRead | None = None, *, on_two_cores: bool = False
) -> Iterator[tuple[int, Event]]:
    """Each event, with its line's number. A snapshot's parts come as one."""
    assembly, number = Assembly(), 0
    for number, event in (_parsed_ahead if on_two_cores else _parsed)(
        path, numbered_lines(path, on_read)
    ):
        try:
            if event.HasField("snapshot"):
                if not (whole := assembly.add(event.snapshot)):
                    continue
                event.snapshot.CopyFrom(whole)
            elif assembly.next_part:
                raise _unfinished(assembly)
        except InvalidInputError as error:
            raise at_line(path, number, error) from None
        yield number, event
    if assembly.next_part:
        raise at_line(path, number + 1, _unfinished(assembly))


def play_log(path: Path, take: Callable[[Event], object], until_ns: int | None = None) -> None:
    """Shows its progress, and puts the line's number to any fault that `take` finds."""
    size = path.stat().st_size if path.is_file() else None
    is_long = (size or 0) > LONG_LOG_BYTES and (os.cpu_count() or 1) > 1
    if is_long:
        pace_the_collector()
    with progress("Replaying", size) as advance:
        for number, event in read_log(path, advance, on_two_cores=is_long):
            if until_ns is not None and to_ns(event.time) > until_ns:
                break
            try:
                take(event)
            except InvalidInputError as error:
                raise at_line(path, number, error) from None


def _parsed(path: Path, lines: Iterable[Line]) -> Iterator[tuple[int, Event]]:
    for number, line in lines:
        try:
            event = _parse(line)
        except InvalidInputError as error:
            raise at_line(path, number, error) from None
        yield number, event


def _parsed_ahead(path: Path, lines: Iterable[Line]) -> Iterator[tuple[int, Event]]:
    """Reading an event's JSON costs about as much as deciding it. A fault comes in its turn."""
    for events, fault in mapped_ahead(partial(_parse_chunk, path), _in_chunks(lines)):
        for number, body in events:
            yield number, Event.FromString(body)
        if fault:
            raise InvalidInputError(fault)


def _in_chunks(lines: Iterable[Line]) -> Iterator[tuple[list[Line], str]]:
    """Each with the fault that ended the file after it, if any."""
    chunk: list[Line] = []
    chars = 0
    try:
        for line in lines:
            chunk.append(line)
            if (chars := chars + len(line[1])) > _CHUNK_CHARS:
                yield chunk, ""
                chunk, chars = [], 0
    except InvalidInputError as error:
        yield chunk, str(error)
    else:
        yield chunk, ""


def _parse_chunk(path: Path, chunk: tuple[list[Line], str]) -> tuple[list[tuple[int, bytes]], str]:
    (lines, fault), events = chunk, []
    try:
        for number, event in _parsed(path, lines):
            events.append((number, event.SerializeToString()))
    except InvalidInputError as error:
        fault = str(error)
    return events, fault


def _unfinished(assembly: Assembly) -> InvalidInputError:
    return InvalidInputError(f"The snapshot's parts from {assembly.next_part} on are missing.")


def _parse(line: str) -> Event:
    if not line.lstrip().startswith("{"):
        raise InvalidInputError("It is not a JSON object; a log has one event on each line.")
    try:
        event = json_format.Parse(line, Event())
    except (json_format.ParseError, RecursionError) as error:
        if isinstance(error.__cause__, json.JSONDecodeError) and (missing := _unclosed(line)):
            fault = f"It is not an event: it is cut short, and lacks its closing {missing}."
            raise InvalidInputError(fault) from None
        cause = str(error).splitlines()[0][:_MESSAGE_CHARS]
        raise InvalidInputError(f"It is not an event. {cause}") from None
    if not 0 <= event.time.seconds < _YEAR_2100_S:
        raise InvalidInputError("time must lie between the years 1970 and 2099.")
    if event.HasField("run") and not event.HasField("submit"):
        raise InvalidInputError("run goes only beside a submit.")
    return event


def _unclosed(line: str) -> str:
    """The quote and brackets that are open at the line's end, as they would be closed."""
    closers = []
    for token in _JSON_TOKEN.finditer(line):
        if token[0] in _CLOSERS:
            closers.append(_CLOSERS[token[0]])
        elif token[0] in ("}", "]"):
            del closers[-1:]
        elif not token[1]:
            closers.append('"')
    return "".join(reversed(closers))[:_MESSAGE_CHARS]


def json_line(message: Message) -> str:
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return json.dumps(fields, sort_keys=True)
