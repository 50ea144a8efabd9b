"""Running one service as a process, until it is told to stop."""

import asyncio
import signal
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass

import structlog

from rackfit_bus.collector import pace_the_collector
from rackfit_bus.deciding.service import Service
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.leading.loop import Loop, LoopOptions
from rackfit_bus.leading.metrics import Metrics
from rackfit_bus.leading.phases import Phase
from rackfit_bus.serving.grpc_access import Listener
from rackfit_bus.serving.grpc_host import Gateway, host
from rackfit_bus.serving.http_host import serve_metrics


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _tell_nobody(_phase: Phase) -> None:
    pass


@dataclass(frozen=True)
class Doors:
    """What a process serves beside Kafka."""

    grpc: Listener | None = None
    metrics: str | None = None


async def serve(
    cluster: Cluster,
    service: Service,
    options: LoopOptions,
    gateway: Gateway,
    doors: Doors,
    labels: Mapping[str, str],
) -> None:
    pace_the_collector()
    stop = stop_on_signal()
    async with AsyncExitStack() as stack:
        metrics = Metrics(service, labels)
        if doors.metrics:
            stack.enter_context(serve_metrics(doors.metrics, metrics))
        on_phase = (
            await stack.enter_async_context(host(doors.grpc, [gateway]))
            if doors.grpc
            else _tell_nobody
        )
        await Loop(cluster, service, options, metrics, on_phase).run(stop)
    structlog.get_logger().info("stopped")
