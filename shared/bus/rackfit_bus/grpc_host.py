"""A gRPC server with health and reflection, for handlers that reach the services through Kafka."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, Protocol

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rackfit_bus.clients import KAFKA_FAILURES
from rackfit_proto.errors import InvalidInputError, RackfitError

Context = grpc.aio.ServicerContext[Any, Any]
SetServing = Callable[[bool], Awaitable[None]]

_CALL_TIMEOUT_S: Final = 30
_STOP_GRACE_S: Final = 2
_NO_ANSWER: Final[tuple[type[Exception], ...]] = (*KAFKA_FAILURES, RackfitError)


class Gateway(Protocol):
    service_name: str

    def add_to(self, server: grpc.aio.Server) -> None: ...

    async def close(self) -> None: ...


@asynccontextmanager
async def host(address: str, gateways: Sequence[Gateway]) -> AsyncIterator[SetServing]:
    # gRPC would otherwise share a busy port with its owner, and split the calls between the two.
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    healthy = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    names = [gateway.service_name for gateway in gateways]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    for gateway in gateways:
        gateway.add_to(server)

    async def set_serving(serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in "", *names:
            await healthy.set(name, statuses.SERVING if serving else statuses.NOT_SERVING)

    await set_serving(False)
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise RackfitError(
            f"gRPC cannot listen on {address}: it is taken, or not HOST:PORT."
        ) from None
    await server.start()
    try:
        yield set_serving
    finally:
        await server.stop(_STOP_GRACE_S)
        for gateway in gateways:
            await gateway.close()


@asynccontextmanager
async def through_kafka(context: Context) -> AsyncIterator[None]:
    """Turns what can go wrong on the way into the fitting status."""
    try:
        async with asyncio.timeout(_CALL_TIMEOUT_S):
            yield
    except InvalidInputError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except _NO_ANSWER as error:
        await context.abort(
            grpc.StatusCode.UNAVAILABLE,
            f"No answer came through Kafka ({error!r}). The request may yet be applied.",
        )
