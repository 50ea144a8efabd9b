"""Running one service as a process, until it is told to stop."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack

import structlog

from rackfit_bus.clients import Cluster
from rackfit_bus.grpc_access import Listener
from rackfit_bus.grpc_host import Gateway, host
from rackfit_bus.loop import Loop, Recovery
from rackfit_bus.phases import Phase
from rackfit_bus.service import Service


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def _tell_nobody(_phase: Phase) -> None:
    pass


async def serve(
    cluster: Cluster,
    service: Service,
    recovery: Recovery,
    gateway: Gateway,
    listener: Listener | None,
) -> None:
    # Deciding makes many objects and few cycles, so the collector's default pace is waste.
    gc.set_threshold(100_000, 20, 20)
    stop = stop_on_signal()
    async with AsyncExitStack() as stack:
        on_phase = (
            await stack.enter_async_context(host(listener, [gateway])) if listener else _tell_nobody
        )
        await Loop(cluster, service, recovery, on_phase).run(stop)
    structlog.get_logger().info("stopped")
