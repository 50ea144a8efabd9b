"""Serving the console and the API, in the caller's event loop."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Final

import uvicorn

from rackfit.web.backend import open_backend
from rackfit.web.options import WebOptions
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.topics import PoolTopics
from rackfit_proto.errors import InvalidInputError, RackfitError, quoted

_HEADERS: Final = [
    (
        "Content-Security-Policy",
        "default-src 'self'; base-uri 'self'; form-action 'none'; frame-ancestors 'self'",
    ),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-cache"),
]


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # They are the caller's.


def listen(address: str) -> socket.socket:
    """`address` is [HOST:]PORT, and the host is 127.0.0.1 unless it is given."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 0xFFFF:
        raise InvalidInputError(f"{quoted(address)} is not [HOST:]PORT.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except OSError as error:
        raise RackfitError(f"The page cannot be served at {address}: {error.strerror}.") from None


@asynccontextmanager
async def serve_page(
    cluster: Cluster, pool: PoolTopics, listener: socket.socket, options: WebOptions
) -> AsyncIterator[str]:
    """Gives its URL."""
    from rackfit.web.app import make_app  # It takes half a second, and few who get here need it.

    ip, port, *_ = listener.getsockname()
    host = f"[{ip}]" if ":" in ip else ip
    # On loopback, any other name would be a foreign site's, pointed here to read the page.
    private = options.allowed_hosts or ipaddress.ip_address(ip).is_loopback
    hosts = ["localhost", "127.0.0.1", host, *options.allowed_hosts] if private else ["*"]
    async with open_backend(cluster, pool, options) as backend:
        config = uvicorn.Config(
            make_app(backend, hosts),
            headers=_HEADERS,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=1,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{host}:{port}"
        finally:
            server.should_exit = True
            backend.closing.set()
            await serving
