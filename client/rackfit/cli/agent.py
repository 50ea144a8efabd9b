"""`rackfit agent`."""

import enum
import math
import re
import shutil
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rackfit.cli.options import PoolName, duration, option, with_cluster
from rackfit_proto.bounds import MAX_PORT
from rackfit_proto.errors import InvalidInputError, quoted

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster


class Engine(enum.StrEnum):
    podman = "podman"
    apptainer = "apptainer"
    docker = "docker"


@with_cluster
def agent(
    cluster: "Cluster",
    pool: PoolName = "default",
    node: Annotated[
        str | None, option("--node", "This node's name; the host's by default.")
    ] = None,
    labels: Annotated[list[str] | None, option("--label", "A label.", metavar="KEY=VALUE")] = None,
    taints: Annotated[
        list[str] | None,
        option("--taint", "Keep off tasks that do not tolerate it.", metavar="KEY=VALUE:EFFECT"),
    ] = None,
    cpus: Annotated[str | None, option("--cpus", "Offer this many CPUs, not all.")] = None,
    memory: Annotated[str | None, option("--memory", "Offer this much, such as 64Gi.")] = None,
    folder: Annotated[
        Path, option("--dir", "Where its records and tasks' output are kept.")
    ] = Path(".rackfit-agent"),
    interval: Annotated[float, duration("--interval", "Seconds between reports.", 0.1)] = 10,
    run_commands: Annotated[
        bool,
        option(
            "--run-commands",
            "Run tasks' commands. Whoever can write the pool's requests can then run code here, "
            "as this user; under root with identity on, as themselves.",
        ),
    ] = False,
    leases: Annotated[
        bool,
        option(
            "--leases/--no-leases",
            "Promise to report at that interval, so that the placer moves this node's tasks "
            "elsewhere if the agent falls silent.",
        ),
    ] = True,
    pass_env: Annotated[
        list[str] | None,
        option("--pass-env", "Give tasks this variable too, or all like NCCL_*.", metavar="NAME"),
    ] = None,
    address: Annotated[
        str | None,
        option(
            "--address", "How others reach this host; by default as Kafka does.", metavar="HOST"
        ),
    ] = None,
    ports: Annotated[
        str, option("--ports", "Those that tasks may be given.", metavar="FIRST-LAST")
    ] = "20000-29999",
    cgroup: Annotated[
        Path | None, option("--cgroup", "Confine tasks beneath this one, not the agent's own.")
    ] = None,
    engine: Annotated[
        Engine | None, option("--container-engine", "By default the first that is installed.")
    ] = None,
    max_output: Annotated[
        str, option("--max-output", "Keep so much of a member's output.", metavar="SIZE")
    ] = "64Mi",
    keep_time: Annotated[
        float, duration("--keep-time", "Delete an ended task's folder after so long.")
    ] = 7 * 24 * 3600,
    keep_size: Annotated[
        str, option("--keep-size", "Delete the oldest when they take more.", metavar="SIZE")
    ] = "10Gi",
    health_check: Annotated[
        Path | None,
        option(
            "--health-check",
            "While this fails, the node or a card is out of use.",
            metavar="PROGRAM",
        ),
    ] = None,
    health_interval: Annotated[
        float, duration("--health-interval", "Seconds between health checks.", 0.1)
    ] = 60,
) -> None:
    """Report this host as a node, and with --run-commands run the tasks that are placed on it."""
    import asyncio

    from rackfit.agent.containers import find_engine
    from rackfit.agent.environment import inherited_variables
    from rackfit.agent.executor import Executor
    from rackfit.agent.health import HealthCheck
    from rackfit.agent.host import Host
    from rackfit.agent.launching import Means
    from rackfit.agent.network import own_address
    from rackfit.agent.shell import Agent, Upkeep
    from rackfit.formats import taint_words
    from rackfit.formats.task_fields import named_size
    from rackfit_bus.logs import configure_logs

    pairs = [label.partition("=") for label in labels or ()]
    if not all(key and equals for key, equals, _ in pairs):
        raise InvalidInputError("--label takes KEY=VALUE, such as rack=a1.")
    topics, name = cluster.pool(pool), node or socket.gethostname()
    promise = math.ceil(min(interval, 2**32 - 1)) if leases else 0
    labelled = {key: value for key, _, value in pairs}
    host = Host(name, labelled, cpus, memory, promise, taint_words.taints(taints or ()))
    env = inherited_variables(pass_env or ())
    upkeep = Upkeep(interval, health_interval, keep_time, named_size("--keep-size", keep_size))
    port_range, output_bytes = _port_range(ports), named_size("--max-output", max_output)
    if health_check:
        host.health = HealthCheck(_program("--health-check", health_check))
    if engine:
        _program("--container-engine", Path(engine))
    configure_logs("info", service="agent", pool=pool, node=name)
    executor = None
    if run_commands:
        address = address or own_address(cluster.bootstrap)
        means = Means(address, port_range, _cgroup(cgroup), engine or find_engine(), output_bytes)
        executor = Executor(name, folder, pool, env, means)
    asyncio.run(Agent(cluster, topics, host, executor, upkeep).run())


def _port_range(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,5}) *[-:] *([0-9]{1,5})", text.strip())
    if not (found and 0 < int(found[1]) < int(found[2]) <= MAX_PORT):
        raise InvalidInputError(f"--ports is {quoted(text)}, not two or more, like 20000-29999.")
    return range(int(found[1]), int(found[2]) + 1)


def _program(flag: str, given: Path) -> Path:
    if not (found := shutil.which(given.absolute() if given.is_file() else given)):
        raise InvalidInputError(
            f"{flag} is {quoted(str(given))}, which is no program that can be run."
        )
    return Path(found)


def _cgroup(given: Path | None) -> Path | None:
    import structlog

    from rackfit.agent.cgroups import NotDelegatedError, take_delegated

    try:
        base = take_delegated(given and given.absolute())
    except NotDelegatedError as error:
        if given:
            raise InvalidInputError(f"--cgroup cannot be used: {error}.") from None
        message = "no cgroup v2 is delegated, so tasks' CPUs and memory are not enforced"
        structlog.get_logger().warning(message, cause=str(error))
        return None
    structlog.get_logger().info("each member gets a cgroup", beneath=str(base))
    return base
