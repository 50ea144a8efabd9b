"""What a pod asks of each device plugin, and what a template may hold."""

import json

import pytest

from harness.events import World, brief
from harness.kubernetes import node_object
from rackfit import task
from rackfit.kube.api import tree_of
from rackfit.kube.fleet import Fleet
from rackfit.kube.manifests import Manifests
from rackfit.kube.template import Template
from rackfit_placer.core.placer import EDITION
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
VOLCANO = {"volcano.sh/gpu-number": "2", "volcano.sh/gpu-memory": "32000"}
REGISTER = "GPU-a,10,16000,NVIDIA-T4,true:GPU-b,10,16000,NVIDIA-T4,true:"
VGPU = {"volcano.sh/vgpu-number": "20"}, {"volcano.sh/node-vgpu-register": REGISTER}


def pod_on(amounts, notes={}, *, on_trust=False, template=None, **fields):  # noqa: B006
    """Gives the pod, or else why the task waits. `notes` are both labels and annotations."""
    item = node_object("n", notes, **amounts)
    item["metadata"]["annotations"], item["status"]["allocatable"] = (
        notes,
        item["status"]["capacity"],
    )
    fleet, world = Fleet("c", 60, shares_on_trust=on_trust), World()
    fleet.take_node("/n", tree_of(json.dumps(item)))
    world.apply(Event(activated={}, edition=EDITION))
    world.apply(Event(node=fleet.describe("c/n")))
    reply = world.answer("t", Event(submit={"spec": {"task": task("t", image="i", **fields)}}))
    manifests = Manifests(Template(template), "tasks")
    return manifests.pod("t", reply, 0, "n", fleet.plugin("c/n")) if reply.name else brief(reply)


@pytest.mark.parametrize(
    ("node", "fields", "limits"),
    [
        (({GPU: "2"},), {"gpus": 2}, {GPU: "2"}),
        (({"amd.com/gpu": "2"},), {"resources": {GPU: 1}}, {"amd.com/gpu": "1"}),
        (({"volcano.sh/gpu-number": "2"},), {"gpus": 2}, {"volcano.sh/gpu-number": "2"}),
        ((VOLCANO,), {"gpus": 1}, {"volcano.sh/gpu-memory": "16000"}),
        ((VOLCANO,), {"gpus": 0.25, "on_trust": True}, {"volcano.sh/gpu-memory": "4000"}),
        (VGPU, {"gpus": 0.25}, {"volcano.sh/vgpu-number": "1"}),
        (({MIG: "7"},), {"gpu_profile": "1g.10gb"}, {MIG: "1"}),
        (
            ({GPU: "7"}, {f"{GPU}.product": "A100-MIG-1g.10gb"}),
            {"gpu_profile": "1g.10gb"},
            {GPU: "1"},
        ),
        ((VOLCANO,), {"gpus": 0.25}, None),
        (({GPU: "2"},), {"gpus": 0.25, "on_trust": True}, None),
        (({GPU: "8"}, {f"{GPU}.replicas": "4"}), {"gpus": 1}, None),
        (({MIG: "14"}, {f"{MIG}.replicas": "2"}), {"gpu_profile": "1g.10gb"}, None),
        (({GPU: "20"}, {"hami.io/node-nvidia-register": REGISTER}), {"gpus": 1}, None),
    ],
)
def test_a_pod_asks_in_its_plugins_words_and_only_for_what_that_can_keep(node, fields, limits):
    pod = pod_on(*node, **fields)
    if limits:
        assert pod["spec"]["containers"][0]["resources"]["limits"] == limits
    else:
        assert pod == "QUEUED NoNodeFits"


def test_volcanos_vgpu_plugin_is_told_the_card_its_memory_and_its_cores():
    notes = pod_on(*VGPU, gpu_memory="4000Mi")["metadata"]["annotations"]
    assert notes["volcano.sh/devices-to-allocate"] == "GPU-a,NVIDIA,4000,25:"
    assert (notes["volcano.sh/vgpu-node"], notes["volcano.sh/bind-phase"]) == ("n", "allocating")


def test_the_template_wins_over_the_task_and_a_script_is_mounted(tmp_path):
    (script := tmp_path / "job.py").write_text("print('$(A)')")
    (template := tmp_path / "pod.yaml").write_text(
        "\ufeffspec:\r\n  serviceAccountName: lab\r\n"
        "  containers: [{env: [{name: A, value: x}]}]\r\n"
    )
    env = {"A": "mine", "NVIDIA_VISIBLE_DEVICES": "all"}
    pod = pod_on({}, template=template, script=script, env=env, annotations={"evil": "1"})
    (container,), notes = pod["spec"]["containers"], pod["metadata"]["annotations"]
    given = [(each["name"], each["value"]) for each in container["env"] if each["name"] in env]
    assert given == [("A", "x"), ("NVIDIA_VISIBLE_DEVICES", "void")]
    assert container["args"] == ["/usr/bin/env", "python3", "/rackfit/job.py"]
    assert (notes["rackfit/script"].endswith("print('$(A)')\n"), "evil" in notes) == (True, False)
    assert pod["spec"]["automountServiceAccountToken"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spec: {containers: [{}, {}]}", "several containers"),
        ("spec: {nodeSelector: {a: b}}", "spec.nodeSelector"),
        ("spec: {containers: 3}", "not laid out"),
        ("containers: []", "not a Pod"),
        ("spec: [", "not one YAML document"),
    ],
)
def test_a_template_that_cannot_work_says_why(tmp_path, text, cause):
    (template := tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        Template(template)
