"""The commands that run the services."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rackfit.cli.errors import reporting_errors
from rackfit.cli.options import (
    PoolName,
    PoolOptions,
    Timeout,
    option,
    with_cluster,
    with_pool_options,
)

if TYPE_CHECKING:
    from rackfit_bus.clients import Cluster


class Role(enum.StrEnum):
    placer = "placer"
    qos = "qos"


class Level(enum.StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"


@with_pool_options
def up(
    options: PoolOptions,
    folder: Annotated[Path, option("--dir", "Where the data and logs are kept.")] = Path(
        ".rackfit"
    ),
    port: Annotated[int, option("--port", "Kafka's port; 0 is any.", min=0, max=65535)] = 9092,
    grpc_port: Annotated[int, option("--grpc-port", "0 is any.", min=0, max=65535)] = 28082,
    broker_only: Annotated[bool, option("--broker-only", "Start neither service.")] = False,
    pool: PoolName = "default",
) -> None:
    """Run a real Kafka broker and both services on 127.0.0.1, until interrupted."""
    import asyncio
    import logging

    from rackfit.local.stack import run_stack
    from rackfit_bus.topics import DEFAULT_PREFIX, PoolTopics

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    flags = None if broker_only else [f"--pool={pool}", *options.flags()]
    topics = PoolTopics(pool, DEFAULT_PREFIX)
    asyncio.run(run_stack(folder, port, grpc_port, topics, options.settings(), flags))


@with_pool_options
@with_cluster
def serve(
    cluster: "Cluster",
    options: PoolOptions,
    role: Annotated[Role, typer.Argument(help="Which service.")],
    pool: PoolName = "default",
    grpc: Annotated[str | None, option("--grpc", "Serve gRPC here.", metavar="HOST:PORT")] = None,
    log_level: Annotated[Level, option("--log-level", "info logs each reply.")] = Level.info,
) -> None:
    """Run one service. The QoS service serves every pool, and has no pool settings."""
    import asyncio

    import structlog

    from rackfit_bus import process
    from rackfit_bus.logs import configure_logs
    from rackfit_proto.errors import RackfitError

    if role is Role.placer:
        from rackfit_placer.gateway import PlacerGateway
        from rackfit_placer.service import placer_service

        topics, settings = cluster.pool(pool), options.settings()
        configure_logs(log_level, service=role, pool=pool)
        gateway = PlacerGateway(cluster, topics, settings)
        serving = process.serve(cluster, placer_service(topics, settings), gateway, grpc)
    else:
        from rackfit_qos.gateway import QosGateway
        from rackfit_qos.service import qos_service

        configure_logs(log_level, service=role)
        serving = process.serve(cluster, qos_service(cluster.qos), QosGateway(cluster), grpc)
    try:
        asyncio.run(serving)
    except RackfitError as error:
        structlog.get_logger().error("stopped", error=str(error))
        raise typer.Exit(1) from None


def health(
    grpc: Annotated[
        str, option("--grpc", "Its gRPC address.", metavar="HOST:PORT")
    ] = "127.0.0.1:28082",
    timeout: Timeout = 5,
) -> None:
    """Exit with 0 if a service is active. For health checks."""
    import grpc as grpcio
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    from rackfit_proto.errors import RackfitError

    try:
        with grpcio.insecure_channel(grpc) as channel:
            check = HealthStub(channel).Check  # type: ignore[attr-defined]
            answer = check(HealthCheckRequest(), timeout=timeout)
    except grpcio.RpcError as error:
        raise RackfitError(f"Nothing answers at {grpc} ({error.code().name}).") from None
    if answer.status != HealthCheckResponse.SERVING:
        raise RackfitError(f"The service at {grpc} is not active.")
    print("serving")


def add_to(app: typer.Typer) -> None:
    for command in up, serve, health:
        app.command()(reporting_errors(command))
