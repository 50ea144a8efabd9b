"""How a command fails: one sentence and an exit status, with no traceback."""

import functools
import io
import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import typer

if TYPE_CHECKING:
    from rackfit_bus.clients import Cluster

T = TypeVar("T")


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def reporting(**given: Any) -> None:
        from rackfit_proto.errors import InvalidInputError, RackfitError

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            command(**given)
        except RackfitError as error:
            from rackfit.terminal import notice

            notice(f"rackfit: {error}")
            raise typer.Exit(2 if isinstance(error, InvalidInputError) else 1) from None

    return reporting


def with_kafka(cluster: "Cluster", work: Coroutine[Any, Any, T]) -> T:
    import asyncio
    import logging

    from rackfit_bus.clients import KAFKA_FAILURES

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        return asyncio.run(work)
    except KAFKA_FAILURES as error:
        raise cluster.explained(error) from None
