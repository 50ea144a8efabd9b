"""`rackfit web`, and the flags that it shares with `up`."""

from typing import TYPE_CHECKING, Annotated

from rackfit.cli.errors import with_kafka
from rackfit.cli.options import PoolName, Timeout, option, with_cluster

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster

AllowWrites = Annotated[
    bool,
    option("--allow-writes", "With identity off, let all who reach the page submit and cancel."),
]
ClientId = Annotated[
    str, option("--client-id", "The public client that signs in at the issuer.", metavar="NAME")
]


@with_cluster
def web(
    cluster: "Cluster",
    listen: Annotated[
        str, option("--listen", "The host is 127.0.0.1 unless given.", metavar="[HOST:]PORT")
    ] = "28080",
    allowed_hosts: Annotated[
        list[str] | None,
        option("--allowed-host", "Answer to this name and localhost alone.", metavar="NAME"),
    ] = None,
    allow_writes: AllowWrites = False,
    issuer: Annotated[
        str | None,
        option("--identity-issuer", "Offer to sign in at this issuer.", metavar="URL"),
    ] = None,
    audience: Annotated[
        str, option("--identity-audience", "The pool's own.", metavar="NAME")
    ] = "rackfit",
    client_id: ClientId = "rackfit",
    timeout: Timeout = 30,
    pool: PoolName = "default",
) -> None:
    """Serve the console and the HTTP API. Looking needs no login."""
    import structlog

    from rackfit.web import server
    from rackfit.web.options import WebOptions
    from rackfit_bus.collector import pace_the_collector
    from rackfit_bus.logs import configure_logs
    from rackfit_bus.serving.process import stop_on_signal

    options = WebOptions(allowed_hosts or (), allow_writes, issuer, audience, client_id, timeout)

    async def run() -> None:
        stop, topics = stop_on_signal(), cluster.pool(pool)
        async with server.serve_page(cluster, topics, server.listen(listen), options) as url:
            structlog.get_logger().info("ready", url=url)
            await stop.wait()

    configure_logs("info", service="web", pool=pool)
    pace_the_collector()
    with_kafka(cluster, run())
