"""The commands that run the services."""

import dataclasses
import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rackfit.cli.options import (
    PoolName,
    PoolOptions,
    Timeout,
    duration,
    flags_of,
    option,
    with_cluster,
    with_options,
    with_pool_options,
)
from rackfit.cli.trust import TrustOptions, with_trust
from rackfit.cli.web import AllowWrites, ClientId
from rackfit_proto import Settings

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster
    from rackfit_bus.serving.grpc_access import Listener


class Role(enum.StrEnum):
    placer = "placer"
    qos = "qos"


class Level(enum.StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"


def _grpc(flag: str, text: str, metavar: str) -> Any:
    return option(flag, text, metavar=metavar, rich_help_panel="gRPC")


@dataclasses.dataclass(frozen=True)
class GrpcOptions:
    grpc: Annotated[str | None, _grpc("--grpc", "Serve gRPC here.", "[HOST:]PORT")] = None
    grpc_cert: Annotated[Path | None, _grpc("--grpc-cert", "Serve with TLS.", "PEM")] = None
    grpc_key: Annotated[Path | None, _grpc("--grpc-key", "The certificate's key.", "PEM")] = None
    grpc_tokens: Annotated[
        Path | None, _grpc("--grpc-tokens", "Lists of read, submit and admin tokens.", "YAML")
    ] = None

    def listener(self) -> "Listener | None":
        from rackfit.formats.grpc_tokens import read_tokens
        from rackfit_bus.serving.grpc_access import Listener
        from rackfit_proto.errors import InvalidInputError

        if not self.grpc:
            if self.grpc_cert or self.grpc_key or self.grpc_tokens:
                raise InvalidInputError("--grpc-cert, --grpc-key and --grpc-tokens need --grpc.")
            return None
        tokens = read_tokens(self.grpc_tokens) if self.grpc_tokens else None
        return Listener(self.grpc, self.grpc_cert, self.grpc_key, tokens)


KeepHistory = Annotated[
    float | None,
    duration("--keep-history", "Keep ended attempts for so long; at first 400d.", 3600),
]


@with_pool_options
@with_trust
def up(
    options: PoolOptions,
    trust: TrustOptions,
    folder: Annotated[Path, option("--dir", "Where the data and logs are kept.")] = Path(
        ".rackfit"
    ),
    port: Annotated[int, option("--port", "Kafka's port; 0 is any.", min=0, max=65535)] = 9092,
    grpc_port: Annotated[int, option("--grpc-port", "0 is any.", min=0, max=65535)] = 28082,
    web_port: Annotated[
        int | None, option("--web-port", "The page's; 28080 if that is free.", min=0, max=65535)
    ] = None,
    broker_only: Annotated[bool, option("--broker-only", "Start neither service.")] = False,
    allow_writes: AllowWrites = False,
    client_id: ClientId = "rackfit",
    keep_history: KeepHistory = None,
    pool: PoolName = "default",
) -> None:
    """Run a real Kafka broker, both services and the console on 127.0.0.1, until interrupted."""
    import asyncio
    import logging

    from rackfit.local.keys import own_key
    from rackfit.local.stack import Ports, Services, run_stack
    from rackfit.web.options import WebOptions
    from rackfit_bus.topics import DEFAULT_PREFIX, PoolTopics

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    topics, settings, services = PoolTopics(pool, DEFAULT_PREFIX), options.settings(), None
    if not broker_only:
        advice: list[str] = []
        if trust.identity and not trust.trusts_anyone:
            public, advice = own_key(folder, trust.identity_audience)
            trust = dataclasses.replace(trust, identity_key=[public])
        placer = [f"--pool={pool}", *flags_of(options), *flags_of(trust)]
        qos = [*flags_of(trust), *[f"--keep-history={keep_history}"] * bool(keep_history)]
        audience = trust.identity_audience or WebOptions.audience
        web = WebOptions((), allow_writes, trust.identity_issuer, audience, client_id)
        services = Services(placer, qos, settings, trust.verifier(), advice, web)
    asyncio.run(run_stack(folder, Ports(port, grpc_port, web_port), topics, services))


@with_pool_options
@with_cluster
@with_trust
@with_options("listener", GrpcOptions, GrpcOptions.listener)
def serve(
    cluster: "Cluster",
    listener: "Listener | None",
    options: PoolOptions,
    trust: TrustOptions,
    role: Annotated[Role, typer.Argument(help="Which service.")],
    pool: PoolName = "default",
    failover_seconds: Annotated[
        float, duration("--failover-seconds", "A silent leader is replaced after so long.", 1)
    ] = 2.0,
    skip_lost_input: Annotated[
        bool, option("--skip-lost-input", "Go on though retention deleted unread records.")
    ] = False,
    reply_topics: Annotated[
        list[str] | None, option("--reply-topic", "One that kafka_replyTopic may name.")
    ] = None,
    metrics: Annotated[
        str | None,
        option("--metrics", "Serve /metrics, /healthz and /readyz here.", metavar="[HOST:]PORT"),
    ] = None,
    log_level: Annotated[Level, option("--log-level", "info logs each reply.")] = Level.info,
    keep_history: KeepHistory = None,
) -> None:
    """Run one service. The QoS service serves every pool, and has no pool settings."""
    import asyncio

    import structlog

    from rackfit_bus.leading.loop import LoopOptions
    from rackfit_bus.logs import configure_logs
    from rackfit_bus.serving import process
    from rackfit_bus.serving.grpc_host import Gateway
    from rackfit_proto.errors import InvalidInputError, RackfitError

    if any(name.startswith(f"{cluster.topic_prefix}.") for name in reply_topics or ()):
        raise InvalidInputError(f"A reply topic's name cannot begin with {cluster.topic_prefix}.")
    verifier = trust.verifier()
    listener = listener and dataclasses.replace(listener, verifier=verifier)
    gateway: Gateway
    if role is Role.placer:
        from rackfit_placer.gateway import PlacerGateway
        from rackfit_placer.service import placer_service

        topics, settings = cluster.pool(pool), options.settings()
        settings.MergeFrom(Settings(identity=trust.setting))
        service = placer_service(topics, settings, verifier)
        labels = {"service": role.value, "pool": pool}
        gateway = PlacerGateway(cluster, topics, settings, listener)
    else:
        from rackfit_qos.gateway import QosGateway
        from rackfit_qos.service import qos_service

        service, labels = qos_service(cluster.qos, verifier, keep_history), {"service": role.value}
        gateway = QosGateway(cluster, listener)
    configure_logs(log_level, **labels)
    if verifier:
        verifier.start()
        if listener and listener.is_exposed:
            structlog.get_logger().warning("gRPC has no TLS, so callers' tokens travel in clear")
    chosen = LoopOptions(failover_seconds, skip_lost_input, reply_topics or ())
    doors = process.Doors(listener, metrics)
    serving = process.serve(cluster, service, chosen, gateway, doors, labels)
    try:
        asyncio.run(serving)
    except RackfitError as error:
        structlog.get_logger().error("stopped", error=str(error))
        raise typer.Exit(1) from None


def health(
    grpc: Annotated[
        str, option("--grpc", "Its gRPC address.", metavar="[HOST:]PORT")
    ] = "127.0.0.1:28082",
    grpc_ca: Annotated[
        Path | None, option("--grpc-ca", "Use TLS, with these CAs.", metavar="PEM")
    ] = None,
    standby_ok: Annotated[bool, option("--standby-ok", "A standby is healthy too.")] = False,
    timeout: Timeout = 5,
) -> None:
    """Print the phase of a service's process, and exit with 0 if it is active."""
    from rackfit.operations.health import phase_at
    from rackfit_bus.leading.phases import Phase

    phase = phase_at(grpc, grpc_ca, timeout)
    print(phase)
    if phase is not Phase.ACTIVE and not (standby_ok and phase is Phase.STANDBY):
        raise typer.Exit(1)
