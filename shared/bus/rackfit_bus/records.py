"""Kafka records as the rest of rackfit sees them, and the headers that it knows."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from rackfit_proto.errors import InvalidInputError, RackfitError, quoted

Headers = Sequence[tuple[str, bytes | None]]
M = TypeVar("M", bound=Message)

TYPE: Final = "rackfit-type"
FORMAT: Final = "rackfit-format"
CAUSE: Final = "rackfit-cause"
SOURCE: Final = "rackfit-source"
COMMIT: Final = "rackfit-commit"  # On a transaction's first journal record: its sequence.
CORRELATION_ID: Final = "kafka_correlationId"
TRACEPARENT: Final = "traceparent"
TRACESTATE: Final = "tracestate"
AUTHORIZATION: Final = "authorization"
TOKEN_REMOVED: Final = b"removed"  # What a copy of a record has in the place of its token.
BY: Final = "rackfit-by"  # A `Principal`. It is believed only on a topic that a service writes.
IDENTITY: Final = "rackfit-identity"  # On a reply with placements: users prove who they are.
TOKEN_FAULT: Final = "rackfit-token-fault"
DEFAULT_USER: Final = "rackfit-default-user"  # For a task with none, while identity is off.
VOUCHER: Final = "rackfit-voucher"
_ECHOED: Final = (CORRELATION_ID, TRACEPARENT, TRACESTATE)
EVENT_HEADERS: Final[Headers] = ((TYPE, b"event"),)
# The last record of every commit to a state topic. It says how far the inputs were read.
CHECKPOINT_KEY: Final = "checkpoint"

# Kafka's default limit is 1 MiB and a little. An input stays far enough below it to fit in the
# journal or the dead letters with what they add.
MAX_OUTPUT_BYTES: Final = 1_047_000
MAX_INPUT_BYTES: Final = 1_040_000
MAX_ECHOED_HEADER_BYTES: Final = 1024
MAX_TOKEN_BYTES: Final = 16 << 10
MAX_AUTHORIZATION_BYTES: Final = MAX_TOKEN_BYTES + 16  # Cut here, it is still too long.
_HEADER_OVERHEAD_BYTES: Final = 6
_FRAME_BYTES: Final = 5
_MAX_INDEXES: Final = 32


class NewerFormatError(RackfitError):
    pass


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers
    topic: str
    offset: int
    timestamp_ms: int

    def header(self, name: str) -> bytes | None:
        """Headers may repeat, and the last one counts."""
        for key, value in reversed(self.headers):
            if key == name:
                return value
        return None

    def authorization(self) -> bytes | None:
        """As in HTTP, this header's name may be in any letter case."""
        for key, value in reversed(self.headers):
            if key.lower() == AUTHORIZATION:
                return value
        return None

    def without_token(self) -> "Record":
        """For any copy that is kept."""
        headers = [(k, TOKEN_REMOVED if k.lower() == AUTHORIZATION else v) for k, v in self.headers]
        return self._replace(headers=headers)

    def echo(self) -> Headers:
        """The headers that the direct answer carries back."""
        if not self.headers:
            return ()
        return [
            (name, value)
            for name, value in dict(self.headers).items()
            if name in _ECHOED and value is not None
        ]

    def key_text(self) -> str:
        try:
            return (self.key or b"").decode()
        except UnicodeDecodeError:
            raise InvalidInputError("The key is not UTF-8 text.") from None

    def parse(self, message_type: type[M]) -> M:
        name = message_type.__name__
        if self.value is None:
            raise InvalidInputError(f"The record has no value; it should hold a protobuf {name}.")
        try:
            # No protobuf message begins with a zero byte.
            framed = self.value[:1] == b"\0"
            return message_type.FromString(_unframed(self.value) if framed else self.value)
        except DecodeError:
            raise InvalidInputError(f"The value is not a protobuf {name}.") from None


def _unframed(value: bytes) -> bytes:
    """Less Schema Registry's framing: a zero, a schema's id, and a count of indexes and those."""
    count = value[_FRAME_BYTES] >> 1 if len(value) > _FRAME_BYTES else _MAX_INDEXES + 1
    indexes = re.compile(rb"(?:[\x80-\xff]{0,4}[\x00-\x7f]){%d}" % count)
    if count > _MAX_INDEXES or not (found := indexes.match(value, _FRAME_BYTES + 1)):
        raise DecodeError
    return value[found.end() :]


def bearer(token: str | None) -> Headers:
    return [(AUTHORIZATION, f"Bearer {token}".encode())] if token else []


def format_headers(version: int) -> Headers:
    return [(FORMAT, b"%d" % version)]


def check_format(record: Record, known: int) -> None:
    written = record.header(FORMAT) or b"none"
    if not written.isdigit() or int(written) > known:
        raise NewerFormatError(
            f"{record.topic} holds a record of format {quoted(written.decode(errors='replace'))}, "
            f"and this rackfit reads up to format {known}. Run the release that wrote it."
        )


def size_of(record: Record | Outgoing) -> int:
    size = len(record.key or b"") + len(record.value or b"")
    for key, value in record.headers:
        size += len(key.encode()) + len(value or b"") + _HEADER_OVERHEAD_BYTES
    return size


def check_input(record: Record | Outgoing) -> None:
    """Refuse, before anything changes, a record whose outputs could be too large to commit."""
    size = size_of(record)
    if size > MAX_INPUT_BYTES:
        # A token that is too long reaches no output, and its sender is owed an answer.
        tokens = (len(v or b"") for k, v in record.headers if k.lower() == AUTHORIZATION)
        size -= sum(max(length - MAX_AUTHORIZATION_BYTES, 0) for length in tokens)
    if size > MAX_INPUT_BYTES:
        raise InvalidInputError(f"The record is {size} bytes; the limit is {MAX_INPUT_BYTES}.")
    for key, value in record.headers:
        if len(value or b"") > MAX_ECHOED_HEADER_BYTES and key in _ECHOED:
            raise InvalidInputError(
                f"The header {key} is longer than the limit of {MAX_ECHOED_HEADER_BYTES} bytes."
            )
