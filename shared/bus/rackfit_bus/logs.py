"""Logs go to standard error: JSON lines, or coloured text on a terminal."""

import json
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, Final, TextIO, cast

import structlog
from structlog.typing import Processor

from rackfit_bus.kafka.clients import KAFKA_FAILURES

Line = tuple[str, str, dict[str, Any]]  # A level, an event and its fields.
_LEVELS: Final = logging.getLevelNamesMapping()
_context: Final[dict[str, str]] = {}
_stamp: Final = structlog.processors.TimeStamper(fmt="iso", utc=True)
_encode: Final = json.JSONEncoder().encode


class _StandardError:
    """The log may be on a full disk. That loses lines, and must stop nothing else."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def flush(self) -> None:
        """Each write has."""


_log_file: Final = cast("TextIO", _StandardError())


def log_many(lines: Iterable[Line]) -> None:
    """As a call of the logger for each, which for a batch's replies costs five times as much."""
    logger = structlog.get_logger().bind()
    if sys.stderr.isatty():
        for level, event, fields in lines:
            getattr(logger, level)(event, **fields)
        return
    common = _stamp(None, "", dict(_context))
    shown = {name.lower() for name, n in _LEVELS.items() if logger.is_enabled_for(n)}

    @cache
    def ending(level: str, event: str) -> str:
        return _encode({"event": event, "level": level, **common}).removeprefix("{")

    parts = []
    for level, event, fields in lines:
        if level in shown:
            parts.append("{")
            for name, value in fields.items():
                parts.append(f'"{name}": {(_quoted if type(value) is str else _encode)(value)}, ')
            parts.append(f"{ending(level, event)}\n")
    _log_file.write("".join(parts))


def configure_logs(level: str, **context: str) -> None:
    _context.update(context)
    rendering: list[Processor] = (
        [structlog.dev.ConsoleRenderer(repr_native_str=True)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    stamps: list[Processor] = [
        lambda _logger, _method, line: {**line, **context},
        structlog.processors.add_log_level,
        _stamp,
    ]
    structlog.configure(
        processors=[*stamps, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(_log_file),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler(_log_file)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamps,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    # aiokafka logs every retry as an error; the loop reports the failures that matter.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_not_from_a_dropped_client)


def _is_not_from_a_dropped_client(line: logging.LogRecord) -> bool:
    """A failed producer leaves futures of its own behind, each with the error already logged."""
    return not (line.exc_info and isinstance(line.exc_info[1], KAFKA_FAILURES))
