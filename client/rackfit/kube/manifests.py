"""A member's pod, and the service by which members find each other."""

import hashlib
import re
import secrets
from pathlib import PurePosixPath
from typing import Final

from rackfit.executing.variables import USUAL_PORTS, interpreter_of, member_variables
from rackfit.kube.plugins import Plugin, card_request
from rackfit.kube.pods import ACCOUNT, ATTEMPT, FINALIZER, OWNER, RUN, TASK, USER
from rackfit.kube.template import Json, Template
from rackfit_proto import ServerReply, Task, mig
from rackfit_proto.scheduler_pb2 import Endpoint

_SCRIPT: Final = "rackfit/script"
_SCRIPT_FOLDER: Final = "/rackfit"
_PORT: Final = 8888
_TOLERATION_PARTS: Final = ("key", "operator", "value", "effect")
# With these, a container could take cards that are not its own.
_OF_DEVICES: Final = re.compile(
    r"(NVIDIA|CUDA|AMD)_VISIBLE_DEVICES|NVIDIA_MIG_.*|CUDA_DEVICE_\w+_LIMIT.*|CUDA_DISABLE_CONTROL"
)


class Manifests:
    def __init__(self, template: Template, namespace: str, *belonging: str) -> None:
        """`belonging` tells this executor's pods from those of another pool's."""
        self._template, self.namespace = template, namespace
        self.owner = hashlib.sha256(repr((namespace, *belonging)).encode()).hexdigest()[:8]
        self._host = re.compile(rf"([a-z0-9-]+-{self.owner}[0-9a-f]{{10}})-0(\..*)?")
        self.pods_path = f"/api/v1/namespaces/{namespace}/pods"
        self.services_path = f"/api/v1/namespaces/{namespace}/services"

    def new_run_name(self, task: str) -> str:
        stem = re.sub(r"[^a-z0-9]+", "-", task.lower()).lstrip("0123456789-")[:30].rstrip("-")
        return f"{stem or 'task'}-{self.owner}{secrets.token_hex(5)}"

    def endpoint(self, run: str, task: Task) -> Endpoint:
        """Each pod has a network of its own, so any port is free."""
        domain = f".{run}.{self.namespace}.svc" if needs_service(task) else ""
        return Endpoint(host=f"{run}-0{domain}", masterPort=USUAL_PORTS[0], port=_PORT * task.port)

    def run_name_in(self, reply: ServerReply) -> str:
        found = self._host.fullmatch(reply.endpoint.host)
        return found[1] if found else ""

    def pod(self, run: str, reply: ServerReply, rank: int, node: str, plugin: Plugin) -> Json:
        template, task = self._template, reply.request
        cards, annotations = card_request(plugin, task, reply.placements[rank], node)
        has_cards = bool(reply.placements[rank].gpus or task.gpu.profile) or any(
            map(mig.profile_of, task.extendedResources)
        )
        container = self._container(reply, rank, cards, has_cards=has_cards)
        annotations = {
            **template.metadata.get("annotations", {}),
            **annotations,
            TASK: reply.task,
            ATTEMPT: str(reply.attempt),
            USER: task.user,
            ACCOUNT: task.account.lower(),
        }
        tolerations = [
            {key: getattr(each, key) for key in _TOLERATION_PARTS} for each in task.tolerations
        ]
        spec = template.spec | {
            "nodeName": node,
            "restartPolicy": "Never",
            "hostname": f"{run}-{rank}",
            "subdomain": run,
            "containers": [container],
            "tolerations": [*template.spec.get("tolerations", ()), *tolerations],
        }
        if task.script:
            annotations[_SCRIPT] = task.script
            _mount_script(task, spec, container)
        labels = {**template.metadata.get("labels", {}), OWNER: self.owner, RUN: run}
        metadata = {"name": f"{run}-{rank}", "labels": labels, "annotations": annotations}
        return {"metadata": metadata | {"finalizers": [FINALIZER]}, "spec": spec}

    def service(self, run: str, first_pod_uid: str) -> Json:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": f"{run}-0", "uid": first_pod_uid}
        labels = {OWNER: self.owner, RUN: run}
        return {
            "metadata": {"name": run, "labels": labels, "ownerReferences": [owner]},
            "spec": {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True},
        }

    def _container(
        self, reply: ServerReply, rank: int, cards: dict[str, str], *, has_cards: bool
    ) -> Json:
        template, task = self._template, reply.request
        given = member_variables(reply, rank).items()
        env = {name: value for name, value in given if not _OF_DEVICES.fullmatch(name)}
        if not has_cards:  # CUDA's images ask for every card, and NVIDIA's runtime would obey.
            env["NVIDIA_VISIBLE_DEVICES"] = "void"
        variables = (
            {"name": name, "value": _literal(value)}
            for name, value in env.items()
            if name not in template.own_variables
        )
        asked = task.requestedResource
        amounts = {
            "cpu": asked.milliCPU and f"{asked.milliCPU}m",
            "memory": asked.memory,
            "ephemeral-storage": asked.storage,
        }
        limits = {key: str(amount) for key, amount in amounts.items() if amount} | cards
        return template.container | {
            "image": task.image,
            "args": list(map(_literal, task.command)),
            "env": [*template.container.get("env", ()), *variables],
            "resources": {"requests": limits, "limits": limits},
            "workingDir": task.workDir or template.container.get("workingDir", ""),
        }


def needs_service(task: Task) -> bool:
    return task.members > 1 or task.port


def _literal(text: str) -> str:
    """The kubelet would put a variable's value for `$(NAME)`."""
    return text.replace("$", "$$")


def _mount_script(task: Task, spec: Json, container: Json) -> None:
    name = (
        re.sub(r"[^\w.-]", "_", PurePosixPath(task.command[0]).name[-50:]).lstrip(".") or "script"
    )
    source = {"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['{_SCRIPT}']"}}
    volume = {"name": "rackfit-script", "downwardAPI": {"items": [source]}}
    mount = {"name": volume["name"], "mountPath": _SCRIPT_FOLDER, "readOnly": True}
    spec["volumes"] = [*spec.get("volumes", ()), volume]
    container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]
    container["args"][:1] = *map(_literal, interpreter_of(task.script)), f"{_SCRIPT_FOLDER}/{name}"
