"""The operator's pod template: all of a pod that a task has no say in."""

import json
from pathlib import Path
from typing import Any, Final

import yaml

from rackfit.plumbing.files import MAX_DOCUMENT_CHARS, read_lines
from rackfit_proto.errors import InvalidInputError

Json = dict[str, Any]
_SAFE_CONTAINER: Final = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# The kubelet would refuse a pod for these on nodes that the placer thinks good.
_PLACING: Final = ("nodeName", "nodeSelector", "affinity", "schedulingGates", "resources")


class Template:
    def __init__(self, path: Path | None) -> None:
        pod = _read(path) if path else {}
        try:
            self.metadata: Json = dict(pod.get("metadata") or {})
            spec: Json = dict(pod.get("spec") or {})
            container, *others = spec.pop("containers", None) or [{}]
            self.container: Json = {"name": "task", "securityContext": _SAFE_CONTAINER, **container}
            self.own_variables = {each["name"] for each in self.container.get("env", ())}
        except (TypeError, ValueError, KeyError):
            raise InvalidInputError(f"{path} is not laid out as a Pod is.") from None
        if others:
            raise InvalidInputError(
                f"{path} has several containers, so its pod would outlive the task. Make the "
                "others initContainers with `restartPolicy: Always`."
            )
        for field in spec.keys() & set(_PLACING):
            raise InvalidInputError(f"{path} has spec.{field}, and it is rackfit that places pods.")
        wants_token = "serviceAccountName" in spec
        self.spec = {
            "automountServiceAccountToken": wants_token,
            "enableServiceLinks": False,
            **spec,
        }


def _read(path: Path) -> Json:
    try:
        pod = yaml.safe_load("\n".join(read_lines(path, MAX_DOCUMENT_CHARS)) + "\n")
        pod = json.loads(json.dumps(pod, default=str))  # YAML has dates, and JSON has none.
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not one YAML document: {error}") from None
    if isinstance(pod, dict) and pod.get("kind") == "PodTemplate":
        pod = pod.get("template")
    if not isinstance(pod, dict) or pod.keys() - {
        "apiVersion",
        "kind",
        "metadata",
        "spec",
        "status",
    }:
        raise InvalidInputError(f"{path} is not a Pod: it must hold only `metadata` and `spec`.")
    return pod
