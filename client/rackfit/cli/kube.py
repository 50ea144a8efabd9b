"""`rackfit kube`."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rackfit.cli.options import PoolName, duration, option, with_cluster
from rackfit_proto.errors import RackfitError

if TYPE_CHECKING:
    from rackfit_bus.kafka.clients import Cluster

Text = str | None


@with_cluster
def kube(
    cluster: "Cluster",
    pool: PoolName = "default",
    kubeconfig: Annotated[
        Path | None, option("--kubeconfig", "By default kubectl's, or the pod's own account.")
    ] = None,
    context: Annotated[Text, option("--context", "Of the kubeconfig.", metavar="NAME")] = None,
    name: Annotated[
        Text,
        option("--cluster", "Its nodes' names begin with this; by default its id.", metavar="NAME"),
    ] = None,
    namespace: Annotated[
        Text, option("--namespace", "For the pods; the template's, or default.", metavar="NAME")
    ] = None,
    template: Annotated[
        Path | None, option("--template", "A Pod with the service account and volumes.")
    ] = None,
    node_selector: Annotated[
        str, option("--node-selector", "Only these nodes are offered.", metavar="SELECTOR")
    ] = "!node-role.kubernetes.io/control-plane",
    interval: Annotated[float, duration("--interval", "Seconds between full reports.", 1)] = 60,
    keep_time: Annotated[
        float, duration("--keep-time", "Delete an ended pod, and so its output, after so long.")
    ] = 3600,
    shares_on_trust: Annotated[
        bool, option("--shares-on-trust", "Offer shares under volcano.sh/gpu-memory, unenforced.")
    ] = False,
    probes: Annotated[
        Text, option("--probes", "Serve /healthz and /readyz here.", metavar="[HOST:]PORT")
    ] = None,
) -> None:
    """Report a Kubernetes cluster's nodes, and run the tasks that are placed on them as pods."""
    import asyncio

    if not find_spec("kubernetes_asyncio"):
        raise RackfitError("This command needs an extra: pip install 'rackfit[kube]'.")
    from rackfit.kube.starting import Choices, serve

    report_s = math.ceil(min(interval, 2**32 - 1))
    where = kubeconfig, context, name, namespace, template, node_selector
    chosen = Choices(*where, report_s, keep_time, shares_on_trust, probes)
    asyncio.run(serve(cluster, cluster.pool(pool), chosen))
