"""Slurm's topology.conf, taints, and MIG as Kubernetes and nvidia-smi list it."""

import json

import pytest

from harness.events import World, brief
from rackfit.importers import import_files
from rackfit.importers.listing import Options
from rackfit_placer.core.placer import EDITION
from rackfit_proto import Event
from rackfit_proto.errors import InvalidInputError
from tests.client.importers.test_listings import GKE, GPU, kubernetes_node
from tests.support.listings import MIG_CARDS, TOPOLOGY_CONF

NODES = "NodeName=n[1-7] CPUs=4 RealMemory=1000\n"


@pytest.fixture
def load(tmp_path):
    def load(*texts):
        paths = [tmp_path / str(number) for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return import_files(paths, Options("n", "8", "1Gi"))

    return load


def paths(imported):
    levels = imported.events[0].topology.levels
    return list(levels), [" ".join(n.labels.get(k, "-") for k in levels) for n in imported.nodes]


@pytest.mark.parametrize("files", [(NODES, TOPOLOGY_CONF), (TOPOLOGY_CONF + NODES,)])
def test_switches_become_levels_and_twin_spines_are_one(load, files):
    imported = load(*files)
    assert paths(imported) == (
        ["switch-2", "switch-1", "switch-0"],
        [*["top spine-a s0"] * 2, *["top spine-a s1"] * 2, *["top s2 s2"] * 2, "- - -"],
    )
    said = "\n".join(imported.left_out)
    assert ("not among the nodes: gone" in said, "uses them: n7" in said) == (True, True)
    assert "parents that differ" not in said


def test_scontrols_listing_repeats_the_nodes_of_upper_switches(load):
    shown = "SwitchName=s Level=0 Nodes=n[1-7]\nSwitchName=t Level=1 Nodes=n[1-7] Switches=s\n"
    assert paths(load(NODES, shown)) == (["switch-1", "switch-0"], ["t s"] * 7)


def test_larger_blocks_join_neighbours(load):
    blocks = "".join(f"BlockName=b{n} Nodes=n[{2 * n + 1}-{2 * n + 2}]\n" for n in range(3))
    levels, found = paths(load(NODES, f"{blocks}BlockSizes=2,4\n"))
    assert (levels, found[::2]) == (["block-4", "block"], ["b0 b0", "b0 b1", "b2 b2", "- -"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "form a loop"),
        ("SwitchName=a Switches=b", "no SwitchName line"),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "line 2.*twice"),
        ("SwitchName=a", "needs Nodes or Switches"),
        ("SwitchName=a Nodes=n1\nBlockName=b Nodes=n1", "both switches and blocks"),
        ("BlockName=b Nodes=n1\nBlockSizes=2,5", "multiple"),
        ("SwitchName=a Nodes=n[1-99999999]", "65,?536"),
    ],
)
def test_a_faulty_topology_says_why(load, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        load(NODES, text)


def test_a_topology_alone_asks_for_its_nodes(load):
    with pytest.raises(InvalidInputError, match=r"Give slurm\.conf"):
        load(TOPOLOGY_CONF)


def test_kueues_topology_gives_the_levels(load):
    levels = [{"nodeLabel": each} for each in ("block", "rack", "kubernetes.io/hostname")]
    imported = load(json.dumps({"kind": "Topology", "spec": {"levels": levels}}))
    assert paths(imported) == (["block", "rack"], [])


def slices_given(imported, profile, **more):
    world = World()
    world.apply(Event(activated={}, edition=EDITION))
    imported.nodes[0].unschedulable = False
    world.apply(Event(node=imported.nodes[0]))
    assert brief(world.submit("whole", 0, gpu={"count": 2})) == "QUEUED NoNodeFits"
    gpu = {"profile": profile, "count": 1, **more}
    return [p for n in range(30) for p in world.submit(str(n), 0, gpu=gpu).placements]


MIXED, A100 = "nvidia.com/mig-1g.10gb", "NVIDIA-A100-SXM4-80GB"


@pytest.mark.parametrize(
    ("resources", "labels"),
    [
        ({MIXED: 7}, {f"{GPU}.product": A100}),
        ({f"{MIXED}.shared": 14}, {f"{GPU}.product": A100, f"{MIXED}.replicas": 2}),
        ({GPU: 7}, {f"{GPU}.product": f"{A100}-MIG-1g.10gb", f"{GPU}.count": 7}),
        ({GPU: 14}, {f"{GPU}.product": f"{A100}-MIG-1g.10gb-SHARED", f"{GPU}.replicas": 2}),
        (
            {GPU: 7},
            {f"{GKE}accelerator": "nvidia-tesla-a100", f"{GKE}gpu-partition-size": "1g.10gb"},
        ),
    ],
)
def test_each_strategy_gives_seven_slices_less_a_pods(load, resources, labels):
    limits = dict.fromkeys(resources, 2)
    spec = {"nodeName": "n", "containers": [{"resources": {"limits": limits}}]}
    pod = json.dumps({"kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
    imported = load(kubernetes_node(resources, labels), pod)
    assert len(slices_given(imported, "1g.10gb", models=["a100"])) == 5


def test_nvidia_smis_slices_keep_their_uuids(load):
    given = slices_given(load(MIG_CARDS), "1g.10gb")
    assert [(*each.gpus, *each.gpuSlices) for each in given] == [(0, "MIG-b"), (0, "MIG-c")]
    assert not slices_given(load(MIG_CARDS.replace("(UUID: GPU-0)", "(UUID: GPU-9)")), "1g.10gb")
    with pytest.raises(InvalidInputError, match="-L` alone"):
        load(MIG_CARDS[MIG_CARDS.index("GPU 0:") :])
