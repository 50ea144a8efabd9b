"""Pods bound a second by `rackfit kube` and by kube-scheduler, and the executor's memory."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks.training import start
from harness.client import Client
from harness.events import task
from harness.kubernetes import NODES, UNTHROTTLED, Api, find_binaries, node_object, pod_object
from harness.processes import RACKFIT, up


def rate(api, namespace, count, send):
    """From the first request until a watch has seen so many more pods with a node."""
    pods = f"/api/v1/namespaces/{namespace}/pods"
    version = api.call("GET", f"{pods}?limit=1")["metadata"]["resourceVersion"]
    began, left = time.perf_counter(), count
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(send)
        while left:  # The server drops a watch that falls behind.
            query = f"watch=1&fieldSelector=spec.nodeName!%3D&resourceVersion={version}"
            with closing(api.connect()) as connection:
                for event in map(json.loads, api.ask(connection, "GET", f"{pods}?{query}")):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if not (left := left - (event["type"] == "ADDED")):
                        break
        sending.result()
    return count / (time.perf_counter() - began)


def settle(child):
    process = psutil.Process(child.process.pid)
    while process.cpu_percent(2) > 10:
        pass


def peak_mib(child):
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--timed", type=int, default=3000, help="pods in each timed round")
    parser.add_argument("--pods", type=int, default=50_000, help="in the end, for the memory")
    chosen = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        api = Api(find_binaries(), folder, stack, **UNTHROTTLED)
        _, bootstrap, *_ = stack.enter_context(up(folder / "up"))
        api.wait_until_ready()
        api.install_chart()
        api.create(NODES, [node_object(f"n{n}", cpu="64") for n in range(chosen.nodes)])
        client, made = stack.enter_context(Client(bootstrap)), 0
        flags = f"--bootstrap={bootstrap}", f"--kubeconfig={api.kubeconfig(api.executors_token())}"

        def start_executor():
            command = *RACKFIT, "kube", *flags, "--namespace=rackfit-tasks"
            settle(executor := start(stack, folder, "kube", *command))
            return executor

        def theirs(count):
            names = (f"p{number}" for number in range(made, made + count))
            pods = [pod_object(name, cpu="1", memory="1Gi") for name in names]
            return rate(
                api, "default", count, lambda: api.create("/api/v1/namespaces/default/pods", pods)
            )

        def ours(count):
            def send():
                for number in range(made, made + count):
                    client.submit(task(f"t{number}", 1, 1, image="task"))
                client.flush()

            return rate(api, "rackfit-tasks", count, send)

        # Each runs alone, so that neither pays for watching the other's pods.
        for _ in range(2):
            settle(scheduler := api.start_scheduler())
            their_rate = theirs(chosen.timed)
            scheduler.kill()
            executor = start_executor()
            our_rate, made = ours(chosen.timed), made + chosen.timed
            executor.stop()
            print(f"rackfit {our_rate:.0f} a second, kube-scheduler {their_rate:.0f}:", end=" ")
            print(f"{our_rate / their_rate:.2f} times.", flush=True)
        executor = start_executor()
        ours(max(chosen.pods - 2 * made, 1))
        settle(executor)
        print(f"With {chosen.pods:,} pods, the executor peaked at {peak_mib(executor):.0f} MiB.")
        executor.stop()
        print(f"Started again on them, it peaked at {peak_mib(start_executor()):.0f} MiB.")


if __name__ == "__main__":
    main()
