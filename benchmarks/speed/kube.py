"""The real kube-scheduler on a backlog of pods, with etcd and the API server on loopback."""

import http.client
import json
import secrets
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil

from rackfit.local.broker import HOST, free_port
from rackfit.local.child import Child

PODS = "/api/v1/namespaces/default/pods"


class Api:
    def __init__(self, binaries, folder, stack):
        self._binaries, self._folder, self._stack = binaries, folder, stack
        self.port, self.token = free_port(), secrets.token_hex()
        self.cert, key = folder / "cert.pem", folder / "key.pem"
        make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST}".split()
        make += "-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", self.cert
        subprocess.run(make, check=True, capture_output=True)
        self._tls = ssl.create_default_context(cafile=self.cert)
        (folder / "tokens").write_text(f"{self.token},bench,bench,system:masters\n")
        store, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
        self.start(
            "etcd",
            data_dir=folder / "etcd",
            unsafe_no_fsync="true",  # Kafka does not wait for the disk either.
            **dict.fromkeys(["listen_client_urls", "advertise_client_urls"], store),
            **dict.fromkeys(["listen_peer_urls", "initial_advertise_peer_urls"], peer),
            initial_cluster=f"default={peer}",
        )
        server = self.start(
            "kube-apiserver",
            etcd_servers=store,
            **dict.fromkeys(["bind_address", "advertise_address"], HOST),
            secure_port=self.port,
            tls_cert_file=self.cert,
            **dict.fromkeys(["tls_private_key_file", "service_account_key_file"], key),
            service_account_signing_key_file=key,
            service_account_issuer=f"https://{HOST}",
            token_auth_file=folder / "tokens",
            endpoint_reconciler_type="none",
            # These wait for controllers, and none runs.
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            enable_priority_and_fairness="false",
            **dict.fromkeys(["max_requests_inflight", "max_mutating_requests_inflight"], 0),
        )
        for _ in range(600):
            server.check_alive()
            time.sleep(0.2)
            with suppress(OSError), closing(self.connect()) as connection:
                if self.ask(connection, "/api/v1/namespaces/default").status == 200:
                    return
        raise TimeoutError("the API server did not start")

    def start(self, name, **flags):
        command = [
            self._binaries / name,
            *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items()),
        ]
        child = Child(name, command, self._folder / f"{name}.log")
        self._stack.callback(child.kill)
        return child

    def connect(self):
        return http.client.HTTPSConnection(HOST, self.port, timeout=120, context=self._tls)

    def ask(self, connection, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse()

    def create(self, path, objects):
        def create_some(some):
            with closing(self.connect()) as connection:
                for body in some:
                    response = self.ask(connection, path, body)
                    said = response.read()
                    assert response.status == 201, said

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(create_some, (objects[start::4] for start in range(4))))


def measure(binaries, folder, nodes, tasks):
    """Bindings a second, and CPU seconds for each. It has no shares, so gets no cards."""

    def amounts(given):
        return {"cpu": f"{given.milliCPU}m", "memory": str(given.memory)}

    def as_node(node):
        room = {**amounts(node.allocatableResource), "pods": "110"}
        return {"metadata": {"name": node.name}, "status": {"capacity": room}}

    def as_pod(task):
        resources = {"requests": amounts(task.requestedResource)}
        container = {"name": "task", "image": "task", "resources": resources}
        return {"metadata": {"name": task.name}, "spec": {"containers": [container]}}

    with ExitStack() as stack:
        api = Api(binaries, folder, stack)
        api.create("/api/v1/nodes", list(map(as_node, nodes)))
        api.create(PODS, list(map(as_pod, tasks)))
        watching = stack.enter_context(closing(api.connect()))
        bound = api.ask(watching, f"{PODS}?watch=1&fieldSelector=spec.nodeName!%3D")
        scheduler = api.start("kube-scheduler", config=_config(api, folder), secure_port=0)
        process, marks = psutil.Process(scheduler.process.pid), []
        for count in 1, len(tasks) - 1:
            for _ in range(count):
                assert json.loads(bound.readline())["type"] == "ADDED"
            marks.append((time.perf_counter(), sum(process.cpu_times()[:2])))
    seconds, cpu_s = (after - before for before, after in zip(*marks, strict=True))
    return (len(tasks) - 1) / seconds, cpu_s / (len(tasks) - 1)


def _config(api, folder):
    server = {"server": f"https://{HOST}:{api.port}", "certificate-authority": str(api.cert)}
    access = {
        "clusters": [{"name": "bench", "cluster": server}],
        "users": [{"name": "bench", "user": {"token": api.token}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        "current-context": "bench",
    }
    (folder / "access").write_text(json.dumps(access))
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(folder / "access"), "qps": 10**5, "burst": 10**5},
    }
    (folder / "scheduler").write_text(json.dumps(config))
    return folder / "scheduler"
