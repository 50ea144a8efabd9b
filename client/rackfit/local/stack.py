"""The broker and both services as child processes, kept running until told to stop."""

import asyncio
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Final, NamedTuple

from rackfit.local.broker import HOST, Broker, free_port
from rackfit.local.child import Child
from rackfit.plumbing.folder_lock import lock_folder
from rackfit.plumbing.terminal import say
from rackfit.web.options import WebOptions
from rackfit.web.server import listen, serve_page
from rackfit_bus.deciding.senders import Verifying
from rackfit_bus.leading.phases import Phase
from rackfit_bus.racing import first_of
from rackfit_bus.serving.grpc_access import Listener
from rackfit_bus.serving.grpc_host import host
from rackfit_bus.serving.process import stop_on_signal
from rackfit_bus.topics import PoolTopics
from rackfit_placer.gateway import PlacerGateway
from rackfit_proto import Settings
from rackfit_proto.errors import RackfitError
from rackfit_qos.gateway import QosGateway

_WATCH_S: Final = 0.1
_WEB_PORT: Final = 28080


class Ports(NamedTuple):
    kafka: int
    grpc: int
    web: int | None  # None: the usual one, or any if that is taken.


class Services(NamedTuple):
    placer_flags: Sequence[str]
    qos_flags: Sequence[str]
    settings: Settings
    verifier: Verifying | None
    advice: Sequence[str]  # Printed once all is ready.
    web: WebOptions


def start_service(role: str, bootstrap: str, log: Path, flags: Sequence[str] = ()) -> Child:
    # The user's config file is for another Kafka.
    connection = f"--config={os.devnull}", f"--bootstrap={bootstrap}"
    command = [sys.executable, "-m", "rackfit", "serve", role, *connection, *flags]
    return Child("placer" if role == "placer" else "QoS service", command, log)


async def wait_until_ready(service: Child) -> None:
    while '"event": "ready"' not in service.output():
        service.check_alive()
        await asyncio.sleep(_WATCH_S)


async def run_stack(
    folder: Path,
    ports: Ports,
    pool: PoolTopics,
    chosen: Services | None,
) -> None:
    """With no services `chosen`, only the broker runs."""
    stop = stop_on_signal()
    async with AsyncExitStack() as stack:

        async def run() -> None:
            grpc_address = "" if chosen is None else f"{HOST}:{free_port(ports.grpc)}"
            stack.enter_context(lock_folder(folder, "`rackfit up`"))
            page = None if chosen is None else stack.enter_context(_page_socket(ports.web))
            broker = Broker(folder, ports.kafka)
            stack.callback(broker.stop)
            await broker.wait_until_ready()
            cluster, services = broker.cluster, []
            addresses = f"Kafka at {cluster.bootstrap}"
            if chosen:
                for role, flags in ("qos", chosen.qos_flags), ("placer", chosen.placer_flags):
                    log = folder / f"{role}.log"
                    services.append(start_service(role, cluster.bootstrap, log, flags))
                    stack.callback(services[-1].stop)
                listener = Listener(grpc_address, verifier=chosen.verifier)
                gateways = (
                    PlacerGateway(cluster, pool, chosen.settings, listener),
                    QosGateway(cluster, listener),
                )
                show = await stack.enter_async_context(host(listener, gateways))
                for service in services:
                    await wait_until_ready(service)
                await show(Phase.ACTIVE)
                addresses += f", gRPC at {grpc_address}"
            print(
                f"rackfit is ready: {addresses}. Logs are in {folder}; Ctrl-C stops it.", flush=True
            )
            if page and chosen:
                url = await stack.enter_async_context(serve_page(cluster, pool, page, chosen.web))
                print(f"The page is at {url}", flush=True)
            say(*chosen.advice if chosen else ())
            await _watch(broker, services)

        await first_of(run(), stop.wait())


def _page_socket(port: int | None) -> socket.socket:
    if port is None:
        with suppress(RackfitError):
            return listen(str(_WEB_PORT))
    return listen(str(port or 0))


async def _watch(broker: Broker, services: Sequence[Child]) -> None:
    """A service that was killed starts again. One that ended by itself would only end again."""
    while True:
        await asyncio.sleep(_WATCH_S)
        broker.check_alive()
        for service in services:
            if (service.process.poll() or 0) < 0:
                print(f"The {service.name} was killed; starting it again.", flush=True)
                service.start()
            service.check_alive()
