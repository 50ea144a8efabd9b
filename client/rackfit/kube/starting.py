"""Checking that the executor can work, before it promises the pool any node."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from aiohttp import web

from rackfit.formats.task_fields import task_from
from rackfit.kube.api import Api, ApiError, connect
from rackfit.kube.fleet import Fleet
from rackfit.kube.manifests import Manifests
from rackfit.kube.plugins import NO_PLUGIN
from rackfit.kube.shell import Shell
from rackfit.kube.template import Template
from rackfit_bus.collector import pace_the_collector
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.logs import configure_logs
from rackfit_bus.racing import first_of
from rackfit_bus.serving.grpc_access import with_host
from rackfit_bus.serving.process import stop_on_signal
from rackfit_bus.topics import PoolTopics
from rackfit_proto import ServerReply
from rackfit_proto.errors import InvalidInputError, RackfitError, quoted
from rackfit_proto.scheduler_pb2 import Placement

_NAME: Final = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Choices:
    kubeconfig: Path | None
    context: str | None
    name: str | None
    namespace: str | None
    template: Path | None
    node_selector: str
    report_s: int
    keep_s: float
    shares_on_trust: bool
    probes: str | None


async def serve(cluster: Cluster, topics: PoolTopics, chosen: Choices) -> None:
    template = Template(chosen.template)
    namespace = str(chosen.namespace or template.metadata.get("namespace") or "default")
    for flag, value in ("--cluster", chosen.name), ("--namespace", namespace):
        if value is not None and not _NAME.fullmatch(value):
            raise InvalidInputError(f"{flag} is {quoted(value)}, not a name like gpu-east.")
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(chosen.kubeconfig, chosen.context))
        try:
            name = chosen.name or await _own_name(api)
            manifests = Manifests(template, namespace, name, topics.replies.name)
            await _try_out(api, manifests, chosen.node_selector)
        except ApiError as error:
            if error.may_pass:
                raise RackfitError(f"The Kubernetes API cannot be used: {error}") from None
            raise InvalidInputError(f"Kubernetes refuses a trial: {error}") from None
        configure_logs("info", service="kube", pool=topics.pool, cluster=name)
        pace_the_collector()
        fleet = Fleet(name, chosen.report_s, shares_on_trust=chosen.shares_on_trust)
        shell = Shell(cluster, topics, api, manifests, fleet, chosen.node_selector, chosen.keep_s)
        if chosen.probes:
            await stack.enter_async_context(_probes(chosen.probes, shell))
        await first_of(shell.run(), stop_on_signal().wait())


async def _own_name(api: Api) -> str:
    """Names in kubeconfigs repeat. This namespace's id lasts as long as its cluster."""
    return f"k8s-{(await api.get('/api/v1/namespaces/kube-system'))['metadata']['uid'].text[:6]}"


async def _try_out(api: Api, manifests: Manifests, node_selector: str) -> None:
    """A wrong role, namespace or template would otherwise fail every task in the queue."""
    await api.get("/api/v1/nodes", {"limit": 1, "labelSelector": node_selector})
    await api.get("/api/v1/pods", {"limit": 1})
    task = task_from({"image": "trial", "cpus": "1m", "memory": "1Mi"})
    reply, run = (
        ServerReply(request=task, placements=[Placement()]),
        manifests.new_run_name("trial"),
    )
    trial = {"dryRun": "All", "fieldValidation": "Strict"}
    try:
        pod = manifests.pod(run, reply, 0, "trial", NO_PLUGIN)
    except (TypeError, AttributeError):
        raise InvalidInputError("The template is not laid out as a Pod is.") from None
    try:
        await api.write("POST", manifests.pods_path, pod, query=trial)
    except ApiError as error:
        # A quota that is spent, or a LimitRange, says nothing against other tasks.
        if not re.search("exceeded quota|usage per (Container|Pod)", str(error)):
            raise
    await api.write("POST", manifests.services_path, manifests.service(run, "trial"), query=trial)


@asynccontextmanager
async def _probes(address: str, shell: Shell) -> AsyncIterator[None]:
    async def answer(request: web.Request) -> web.Response:
        return web.Response(status=200 if shell.is_ready or request.path == "/healthz" else 503)

    app = web.Application()
    app.add_routes([web.get(path, answer) for path in ("/healthz", "/readyz")])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    host, _, port = with_host(address).rpartition(":")
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except (OSError, ValueError, OverflowError) as error:
            raise InvalidInputError(
                f"--probes cannot listen on {quoted(address)}: {error}"
            ) from None
        yield
    finally:
        await runner.cleanup()
