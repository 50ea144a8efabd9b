"""Listings that are easy to misread: shared cards, cards in use, slurm.conf and host lists."""

import json

import pytest

from rackfit.importers import import_files
from rackfit.importers.listing import Options
from rackfit_proto.errors import InvalidInputError
from tests.support.listings import HAMI, SLURM_CONF

MIB = 1 << 20


@pytest.fixture
def load(tmp_path):
    def load(text, name="listing", **options):
        (tmp_path / name).write_text(text)
        imported = import_files([tmp_path / name], Options(**options))
        return imported.nodes, "\n".join(imported.left_out)

    return load


def cards(node):
    """Each card as its model and its free thousandths."""
    free = [1000] * len(node.gpu.info)
    for use in node.cardsInUse:
        free[use.index] -= use.milli
    withheld = node.annotations.get("volcano.sh/gpu-unhealthy-ids", "").split(",")
    last = range(len(free) - int(node.gpu.quantity.allocated.string or 0), len(free))
    for index in *map(int, filter(None, withheld)), *last:
        free[index] = 0
    return " ".join(f"{card.name}:{milli}" for card, milli in zip(node.gpu.info, free, strict=True))


def kubernetes_node(resources, labels=(), annotations=(), capacity=()):
    allocatable = {"cpu": 8, "memory": "1Gi", **resources}
    metadata = {"name": "n", "labels": dict(labels), "annotations": dict(annotations)}
    status = {"allocatable": allocatable, "capacity": allocatable | dict(capacity)}
    return json.dumps({"kind": "Node", "metadata": metadata, "status": status})


GPU, GKE = "nvidia.com/gpu", "cloud.google.com/gke-"
T4 = {f"{GPU}.product": "Tesla-T4"}
TWO = "t4:1000 t4:1000"


@pytest.mark.parametrize(
    ("resources", "labels", "expected", "said"),
    [
        ({GPU: 8}, {f"{GPU}.product": "Tesla-T4-SHARED", f"{GPU}.replicas": 4}, TWO, "once each"),
        ({GPU: 0, f"{GPU}.shared": 8}, {**T4, f"{GPU}.replicas": 4}, TWO, "once each"),
        ({GPU: 1, f"{GPU}.shared": 4}, {**T4, f"{GPU}.replicas": 4}, TWO, "once each"),
        ({GPU: 20}, {**T4, f"{GPU}.replicas": 1, f"{GPU}.count": 2}, TWO, "once each"),
        (
            {GPU: 6},
            {f"{GKE}accelerator": "nvidia-tesla-t4", f"{GKE}max-shared-clients-per-gpu": 3},
            TWO,
            "once each",
        ),
        (
            {GPU: 10},
            {
                "karpenter.k8s.aws/instance-gpu-name": "t4",
                "karpenter.k8s.aws/instance-gpu-count": 2,
            },
            TWO,
            "once each",
        ),
        ({f"{GPU}.shared": 8}, T4, "", "none is offered"),
        ({GPU: 8}, {f"{GKE}gpu-sharing-strategy": "mps"}, "", "none is offered"),
        ({"volcano.sh/vgpu-number": 20}, {}, "", "none is offered"),
        ({GPU: 17}, {}, " ".join([":1000"] * 17), "If they are shared"),
        ({GPU: 1}, {f"{GPU}.product": "A100-SXM4-40GB-MIG-INVALID"}, "", "no slice is offered"),
        ({GPU: 2, "amd.com/gpu": 1}, T4, TWO, "amd.com/gpu is left out"),
        ({"aliyun.com/gpu-mem": 30}, {}, "", "aliyun.com/gpu-mem is kept as a counter"),
        ({}, T4, "", "no device plugin"),
    ],
)
def test_a_shared_card_counts_once(load, resources, labels, expected, said):
    (node,), notes = load(kubernetes_node(resources, labels))
    assert cards(node) == expected
    assert said in notes
    assert "kubectl get nodes,pods" in notes


@pytest.mark.parametrize(
    "register",
    [
        "a,10,16000,100,NVIDIA-Tesla T4,0,false:b,10,16000,100,NVIDIA-Tesla T4,1,true:",
        "a,10,16000,100,Tesla T4,0,true,0,mig:b,10,16000,100,Tesla T4,0,true,1,hami-core:",
        "a,10,16000,NVIDIA-Tesla T4,false:b,10,16000,NVIDIA-Tesla T4,true:",
        "a,10,16000,NVIDIA-Tesla T4,true,mig:b,10,16000,NVIDIA-Tesla T4,true,hami-core:",
        '[{"id": "a", "devmem": 16000, "type": "Tesla T4"},'
        ' {"id": "b", "devmem": 16000, "type": "Tesla T4", "health": true}]',
    ],
)
@pytest.mark.parametrize(
    ("resource", "key"),
    [
        (GPU, "hami.io/node-nvidia-register"),
        ("volcano.sh/vgpu-number", "volcano.sh/node-vgpu-register"),
    ],
)
def test_each_form_of_a_register_of_cards(load, register, resource, key):
    (node,), _ = load(kubernetes_node({resource: 20}, annotations={key: register}))
    assert (cards(node), node.gpu.info[1].memory_size) == ("t4:0 t4:1000", "16000Mi")


def test_a_register_does_not_hide_a_failed_card_or_inflate_memory(load):
    register = {
        "hami.io/node-nvidia-register": "a,10,32000,100,T4,0,true:b,10,32000,100,T4,0,true:"
    }
    (node,), _ = load(kubernetes_node({GPU: 10}, {f"{GPU}.memory": 16000}, register, {GPU: 20}))
    assert (cards(node), node.gpu.info[0].memory_size) == ("t4:1000 t4:0", "16000Mi")


def test_a_pod_holds_its_share_of_the_card_that_hami_names_or_else_a_whole_one(load):
    assert cards(load(HAMI)[0][0]) == "t4:450 t4:1000"
    assert cards(load(HAMI.replace("GPU-a,NVIDIA", "GPU-z,NVIDIA"))[0][0]) == "t4:1000 t4:0"


@pytest.mark.parametrize(
    ("rename", "name"), [({}, "t4"), ({"tesla-t4": "x"}, "x"), ({"t4": "y"}, "y")]
)
def test_a_card_keeps_its_sources_name_and_is_renamed_by_either(load, rename, name):
    (node,), _ = load(kubernetes_node({GPU: 1}, T4), models=rename)
    assert (node.gpu.info[0].name, node.gpu.info[0].product) == (name, "Tesla-T4")


def slurm_node(more):
    return f"NodeName=n {more} CPUAlloc=2 CPUTot=32 RealMemory=1000 State=MIXED\n"


@pytest.mark.parametrize(
    ("more", "expected", "said"),
    [
        ("Gres=gpu:t4:2 GresUsed=gpu:1", "t4:1000 t4:0", "not named"),
        ("Gres=gpu:t4:2 GresUsed=gpu:t4:1(IDX:7)", "t4:1000 t4:0", "not named"),
        ("Gres=gpu:t4:2 GresUsed=gpu:(null):0(IDX:N/A)", TWO, ""),
        ("Gres=gpu:t4:2,scratch:3T CfgTRES=gres/gpu=2 AllocTRES=cpu=2", TWO, "Gres scratch"),
        ("Gres=gpu:t4:2 CfgTRES=cpu=32 AllocTRES=cpu=2", "t4:0 t4:0", "scontrol -d"),
        ("Gres=gpu:t4:2,shard:8 GresUsed=gpu:0,shard:1(1/4,0/4)", "t4:750 t4:1000", ""),
        ("Gres=gpu:t4:2,mps:200 GresUsed=gpu:t4:1(IDX:0),mps:30(-/100,30/100)", "t4:0 t4:700", ""),
        (
            "Gres=gpu:t4:2,shard:8 CfgTRES=gres/gpu=2 AllocTRES=gres/shard=1",
            "t4:1000 t4:0",
            "named",
        ),
        ("Gres=gpu:t4:2,shard:8 CfgTRES=gres/gpu=2", TWO, "does not count shards"),
        ("Gres=gpu:l4:1,gpu:t4:1 GresUsed=gpu:l4:1,gpu:t4:0", "l4:0 t4:1000", "not named"),
        ("Gres=gpu:l4:1,gpu:t4:2 AllocTRES=gres/gpu=2,gres/gpu:l4=1", "l4:0 t4:1000 t4:0", "named"),
        (
            "Gres=gpu:l4:2,gpu:t4:2 GresUsed=gpu:l4:1(IDX:2),gpu:t4:1(IDX:1)",
            "l4:1000 t4:0 l4:0 t4:1000",
            "",
        ),
    ],
)
def test_cards_that_slurm_has_given_out_are_not_free(load, more, expected, said):
    (node,), notes = load(slurm_node(more))
    assert cards(node) == expected
    assert said in notes


@pytest.mark.parametrize(
    ("state", "closed"),
    [
        *(
            (s, False)
            for s in ("IDLE+DYNAMIC_FUTURE", "IDLE+CLOUD+POWERED_DOWN", "ALLOCATED+", "IDLE~")
        ),
        *((s, True) for s in ("IDLE+RESERVED", "FUTURE", "IDLE*", "IDLE$", "MIXED+BLOCKED", "NEW")),
    ],
)
def test_only_a_state_that_is_known_to_take_work_leaves_a_node_open(load, state, closed):
    (node,), notes = load(slurm_node(f"State={state}"))
    assert (node.unschedulable, "unschedulable" in notes) == (closed, closed)


def test_an_old_scontrol_does_not_offer_the_systems_cores(load):
    (node,), _ = load(slurm_node("ThreadsPerCore=2 CoreSpecCount=2 CPUSpecList=28-31"))
    assert node.allocatableResource.milliCPU == 28000


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_slurm_conf(load, newline):
    nodes, notes = load(SLURM_CONF.replace("\n", newline) + "Include more.conf\n")
    assert {
        node.name: (
            node.allocatableResource.milliCPU // 1000,
            node.allocatableResource.memory // MIB,
            [card.name for card in node.gpu.info],
            " ".join(sorted(label.partition("/")[2] for label in node.labels)),
        )
        for node in nodes
    } == {
        "h100-09": (28, 64000, ["h100"] * 4, "all big ib"),
        "h100-10": (28, 64000, ["h100"] * 4, "all ib"),
        "a": (15, 63000, ["t4"], "all big fat x"),
        "b": (15, 63000, ["t4"], "all big fat x"),
        "r1": (28, 64000, [], "all ib"),
        "r2": (28, 64000, [], "all ib"),
        "d": (64, 64000, ["t4"], "all big ib"),
    }
    assert [node.name for node in nodes if node.unschedulable] == ["r2", "d"]
    assert [node.host for node in nodes[:2]] == ["10.0.0.9", "10.0.0.10"]
    assert all(part in notes for part in ("more.conf", "setting weight", "what is in use"))


SMI = "index, name\n0, Tesla T4\n"


@pytest.mark.parametrize(
    ("text", "options", "names"),
    [
        (slurm_node("").replace("=n ", "=g[09-10] "), {}, ["g09", "g10"]),
        ("sn,cpu_milli,memory_mib,gpu\ng[09-10],1,1,0\n", {}, ["g09", "g10"]),
        (SMI, {"node": "g[09-10]"}, ["g09", "g10"]),
        (SMI, {"name": "rack 1, top.csv"}, ["rack 1, top"]),
    ],
)
def test_a_host_list_stands_for_each_of_its_nodes(load, text, options, names):
    assert [node.name for node in load(text, **options)[0]] == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Name:     n\nRoles:    <none>\n", "kubectl describe.* -o json"),
        ("NAME     STATUS   ROLES\na100-1   Ready    <none>\n", "kubectl's table.* -o json"),
        ("a100-1   Ready    <none>\n", "'a100-1 .* not a listing"),
        ("PARTITION AVAIL NODES STATE NODELIST\ngpu up 1 idle n\n", "sinfo.*scontrol show nodes"),
        ("NodeName=n Name=gpu File=/dev/nvidia0\n", "gres.conf"),
        ("NodeName=n Type=t4 File=/dev/nvidia0 Name=gpu\n", "gres.conf"),
        ("nvidia.com/gpu.count=2\nnvidia.com/gpu.product=Tesla-T4\n", "not a listing"),
        ("NVIDIA_VISIBLE_DEVICES=all\nTesla=1\n", "not a listing"),
        ("h100-[01-04]\n", "not a listing"),
        ("Type|Name|ID\ncpu||1\ngres|gpu|1001\n", "not a listing"),
        ("Include nodes.conf\nPartitionName=p Nodes=ALL\n", "no NodeName lines"),
        ("NodeName=n Arch=x86_64\n", "cut short"),
        ("\nNodeName=n CPUs=4 \\\n  RealMemory 9\n", "line 2: 'RealMemory 9' is not like Key="),
        ("NodeName=n RealMemory=64G\n", "RealMemory is '64G'"),
        ("NodeName=n Gres=gpu:2x\n", "Gres is 'gpu:2x'"),
        ("NodeName=n Gres=gpu:2K\n", "limit of 1024 cards"),
        ("NodeName=n[1-3] NodeAddr=a,b\n", "3 nodes, but has 2 addresses"),
        ("NodeName=n[1-2]\nNodeName=n2\n", "listed twice"),
        ("NodeName=n[3-1]\n", "runs backwards"),
        ("NodeName=n[1-60000] Gres=gpu:1000\n", "past the limit"),
        (HAMI.replace("10,16000", "ten"), "node-nvidia-register is"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_what_was_not_understood(load, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        load(text, node="n")
