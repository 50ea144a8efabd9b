"""The real kube-scheduler on a backlog of pods, with etcd and the API server on loopback."""

import json
import time
from contextlib import ExitStack, closing

import psutil

from harness.kubernetes import NODES, UNTHROTTLED, Api, node_object, pod_object

PODS = "/api/v1/namespaces/default/pods"


def measure(binaries, folder, nodes, tasks):
    """Bindings a second, and CPU seconds for each. It has no shares, so gets no cards."""

    def amounts(given):
        return {"cpu": f"{given.milliCPU}m", "memory": str(given.memory)}

    with ExitStack() as stack:
        api = Api(binaries, folder, stack, **UNTHROTTLED)
        api.wait_until_ready()
        api.create(NODES, [node_object(n.name, **amounts(n.allocatableResource)) for n in nodes])
        api.create(PODS, [pod_object(t.name, **amounts(t.requestedResource)) for t in tasks])
        watching = stack.enter_context(closing(api.connect()))
        bound = api.ask(watching, "GET", f"{PODS}?watch=1&fieldSelector=spec.nodeName!%3D")
        process, marks = psutil.Process(api.start_scheduler().process.pid), []
        for count in 1, len(tasks) - 1:
            for _ in range(count):
                assert json.loads(bound.readline())["type"] == "ADDED"
            marks.append((time.perf_counter(), sum(process.cpu_times()[:2])))
    seconds, cpu_s = (after - before for before, after in zip(*marks, strict=True))
    return (len(tasks) - 1) / seconds, cpu_s / (len(tasks) - 1)
