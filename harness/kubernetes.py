"""A real Kubernetes API server with its etcd, on loopback. No controller or kubelet runs."""

import http.client
import json
import secrets
import shutil
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import yaml

from harness.events import ROOT
from rackfit.local.broker import HOST, free_port
from rackfit.local.child import Child

NODES = "/api/v1/nodes"
UNTHROTTLED = {
    "enable_priority_and_fairness": "false",
    **dict.fromkeys(["max_requests_inflight", "max_mutating_requests_inflight"], 0),
}
_CLUSTER_WIDE = "Namespace", "ClusterRole", "ClusterRoleBinding", "Node"


def find_binaries():
    """The folder of kube-apiserver, etcd and helm, or None."""
    found = shutil.which("kube-apiserver") or shutil.which(ROOT / ".tools/kube/bin/kube-apiserver")
    return found and Path(found).parent


class Api:
    def __init__(self, binaries, folder, stack, **flags):
        self._binaries, self.folder, self._stack = binaries, folder, stack
        self.port, self.token = free_port(), secrets.token_hex()
        self.cert, self.key = folder / "cert.pem", folder / "key.pem"
        make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST}".split()
        make += "-addext", f"subjectAltName=IP:{HOST}", "-keyout", self.key, "-out", self.cert
        subprocess.run(make, check=True, capture_output=True)
        self._tls = ssl.create_default_context(cafile=self.cert)
        (folder / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        store, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
        self.start(
            "etcd",
            data_dir=folder / "etcd",
            unsafe_no_fsync="true",  # Kafka does not wait for the disk either.
            **dict.fromkeys(["listen_client_urls", "advertise_client_urls"], store),
            **dict.fromkeys(["listen_peer_urls", "initial_advertise_peer_urls"], peer),
            initial_cluster=f"default={peer}",
        )
        self.server = self.start(
            "kube-apiserver",
            etcd_servers=store,
            **dict.fromkeys(["bind_address", "advertise_address"], HOST),
            secure_port=self.port,
            tls_cert_file=self.cert,
            **dict.fromkeys(["tls_private_key_file", "service_account_key_file"], self.key),
            service_account_signing_key_file=self.key,
            service_account_issuer=f"https://{HOST}",
            token_auth_file=folder / "tokens",
            authorization_mode="RBAC",
            endpoint_reconciler_type="none",
            kubelet_preferred_address_types="InternalIP",
            # These wait for controllers, and none runs.
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            **flags,
        )

    def wait_until_ready(self):
        for _ in range(600):
            self.server.check_alive()
            with suppress(OSError, AssertionError):
                self.call("GET", "/readyz")
                return self.call("GET", "/api/v1/namespaces/default")
            time.sleep(0.2)
        raise TimeoutError("the API server did not start")

    def start(self, name, **flags):
        words = (f"--{key.replace('_', '-')}={value}" for key, value in flags.items())
        child = Child(name, [self._binaries / name, *words], self.folder / f"{name}.log")
        self._stack.callback(child.kill)
        return child

    def connect(self):
        return http.client.HTTPSConnection(HOST, self.port, timeout=120, context=self._tls)

    def ask(self, connection, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        connection.request(method, path, body and json.dumps(body), headers)
        return connection.getresponse()

    def call(self, method, path, body=None):
        with closing(self.connect()) as connection:
            response = self.ask(connection, method, path, body)
            said = response.read()
        assert response.status < 300, said
        assert "PodSecurity" not in response.getheader("Warning", "")
        return json.loads(said) if said.startswith(b"{") else said

    def create(self, path, objects):
        def create_some(some):
            with closing(self.connect()) as connection:
                for body in some:
                    response = self.ask(connection, "POST", path, body)
                    said = response.read()
                    assert response.status == 201, said

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(create_some, (objects[start::8] for start in range(8))))

    def install_chart(self, *settings):
        """In the namespace `rackfit`, which warns of any pod that is not `restricted`."""
        chosen = ",".join(["image=rackfit", "bootstrap=kafka:9092", *settings])
        helm = self._binaries / "helm", "template", "main", ROOT / "deploy/helm/rackfit"
        text = subprocess.check_output([*helm, "--namespace=rackfit", f"--set={chosen}"])
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": "rackfit", "labels": labels}})
        objects = list(filter(None, yaml.safe_load_all(text)))
        for each in objects:
            kind, version = each["kind"], each["apiVersion"]
            within = "" if kind in _CLUSTER_WIDE else f"namespaces/{each['metadata']['namespace']}/"
            path = f"/api{'s' * ('/' in version)}/{version}/{within}{kind.lower()}s"
            self.call("POST", f"{path}?fieldValidation=Strict", each)
        return objects

    def executors_token(self):
        path = "/api/v1/namespaces/rackfit/serviceaccounts/main-kube/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, token):
        server = {"server": f"https://{HOST}:{self.port}", "certificate-authority": str(self.cert)}
        access = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (path := self.folder / f"access-{secrets.token_hex(4)}").write_text(json.dumps(access))
        return path

    def start_scheduler(self):
        unlimited = {"qps": 10**5, "burst": 10**5}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig(self.token)), **unlimited},
        }
        (path := self.folder / "scheduler").write_text(json.dumps(config))
        return self.start("kube-scheduler", config=path, secure_port=0)


def node_object(name, labels=(), kubelet_port=0, **amounts):
    status = {
        "capacity": {"cpu": "8", "memory": "64Gi", "pods": "110", **amounts},
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": HOST}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
    }
    return {"metadata": {"name": name, "labels": dict(labels)}, "status": status}


def pod_object(name, node="", **amounts):
    container = {"name": "task", "image": "task", "resources": {"limits": amounts}}
    return {"metadata": {"name": name}, "spec": {"containers": [container], "nodeName": node}}
