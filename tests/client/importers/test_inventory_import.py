import json

import pytest
import yaml
from google.protobuf.json_format import Parse

from harness.events import SHARED, World, needs_shared
from rackfit_proto import Event
from tests.support.listings import KUBERNETES, OPENB_TASKS, SCONTROL

SAMPLES = SHARED / "samples" / "inventory"
MIB = 1 << 20


@pytest.fixture
def load(cli):
    """Imports into a placer. Each node is free CPU, free MiB, and its cards' free thousandths."""

    def run(*arguments, world=None, **options):
        result = cli("import", *arguments, **options)
        assert result.exit_code == 0, result.stderr
        world = world or World()
        for line in result.stdout.splitlines():
            assert not any(
                each.refused or each.reply.error for each in world.apply(Parse(line, Event()))
            )
        world.nodes, world.said = world.engine.placer.pool.bookings.fleet.by_name, result.stderr
        world.free = {
            n.name: (max(n.free[0], 0), n.free[1] // MIB, n.cards.free_milli)
            for n in world.nodes.values()
        }
        world.closed = [name for name, n in world.nodes.items() if n.description.unschedulable]
        return world

    return run


def kinds(world, name):
    return [
        kind and (kind.model, kind.memory // MIB, kind.interface)
        for kind in world.nodes[name].cards.kinds
    ]


@needs_shared
@pytest.mark.parametrize("sample", ["kubectl-nodes.json", "kubectl-nodes.yaml"])
def test_kubectls_nodes(load, sample):
    world = load(SAMPLES / sample)
    assert world.free == {
        "a100-1": (63500, 512000, [1000] * 8),
        "l4-1": (47000, 192512, [1000] * 3),
        "share-1": (32000, 122880, [1000, 1000, 0, 1000]),
        "cpu-1": (15800, 61440, []),
        "cpu-2": (16000, 65536, []),
        "cpu-3": (8000, 32768, []),
    }
    assert [kinds(world, name)[0] for name in ("a100-1", "l4-1", "share-1")] == [
        ("a100", 81920, "sxm4"),
        ("l4", 23034, ""),
        ("", 16000, ""),
    ]
    assert (world.closed, world.nodes["cpu-1"].lendable()) == (
        ["cpu-2", "cpu-3"],
        (4000, 8192 * MIB),
    )
    assert world.nodes["a100-1"].description.taints == (
        ("nvidia.com/gpu", "present", "NoSchedule"),
    )
    assert "tolerate the taint nvidia.com/gpu=present:NoSchedule will go to: a100-1" in world.said


@needs_shared
@pytest.mark.parametrize("together", [True, False])
def test_kubectls_pods_beside_their_nodes_or_adopted_after_them(load, together):
    nodes, pods = SAMPLES / "kubectl-nodes.json", SAMPLES / "kubectl-pods.json"
    world = load(pods, nodes) if together else load(pods, world=load(nodes))
    assert {
        name: (cpu, mib, cards.count(1000)) for name, (cpu, mib, cards) in world.free.items()
    } == {
        "a100-1": (39500, 380416, 4),
        "l4-1": (37750, 170880, 1),
        "share-1": (22000, 81920, 0),
        "cpu-1": (12800, 55296, 0)
        if together
        else (15800, 61440, 0),  # Adopted, it takes what is lent.
        "cpu-2": (15000, 64000, 0),
        "cpu-3": (8000, 32768, 0),
    }
    assert world.nodes["share-1"].cards.free_memory == [0, 10000 * MIB, 0, 0]


@needs_shared
@pytest.mark.parametrize("form", ["grpcurl", "go", "status"])
def test_akashs_three_forms(load, form):
    world = load(SAMPLES / f"akash-{form}.json")
    assert world.free == {
        "node1": (43250, 380928, [1000] * 3),
        "node2": (28000, 106496, [1000] * 3),
        "node3": (0, 28672, []),
        "node4": (16000, 65536, [1000] * 2),
    }
    assert world.nodes["node3"].free[0] == -300
    if form != "status":
        assert kinds(world, "node2") == [("rtx4090", 24576, "pcie")] * 2 + [("t4", 16384, "pcie")]


@needs_shared
def test_nvidia_smis_and_scontrols_samples(load):
    h100 = "h100", 81559, ""
    assert kinds(load(SAMPLES / "nvidia-smi.csv", "--node=h"), "h") == [
        h100,
        h100,
        ("l4", 23034, ""),
    ]
    assert (
        kinds(load(SAMPLES / "nvidia-smi-noheader.csv", "--node=h"), "h") == [("t4", 15360, "")] * 2
    )
    world = load(SAMPLES / "scontrol-show-nodes.txt")
    assert world.free == {
        "gpu01": (46000, 372736, [1000] * 2),
        "gpu02": (32000, 192000, [1000] * 3),
        "gpu03": (32000, 128000, [1000] * 2),
        "cpu01": (0, 51200, []),
        "cpu02": (48000, 256000, []),
    }
    assert ([model for model, _, _ in kinds(world, "gpu02")], world.closed) == (
        ["v100", "v100", "t4"],
        ["gpu03", "cpu02"],
    )


@pytest.mark.parametrize(
    "text",
    [
        KUBERNETES,
        "$ kubectl get\r\n" + "\r\n".join(map(json.dumps, yaml.safe_load_all(KUBERNETES))),
    ],
)
def test_several_documents_in_one_listing_and_the_flags(load, text):
    world = load("-", "--cordon-tainted", "--model=tesla-t4=t4", input=text)
    assert (world.free, world.closed, kinds(world, "n")) == (
        {"n": (4500, 1536, [1000])},
        ["n"],
        [("t4", 15360, "")],
    )
    assert world.nodes["n"].description.counters == {"example.com/fpga": 1000}


@pytest.mark.parametrize(
    ("used", "cards"),
    [
        ("", [1000, 0, 1000, 1000]),
        ("GresUsed=gpu:a100:1(IDX:0),gpu:t4:0(IDX:N/A)", [0, 1000, 1000, 1000]),
    ],
)
def test_scontrol_on_one_line_with_mixed_cards(load, used, cards):
    world = load("-", input=SCONTROL % used)
    assert (world.free, world.closed) == ({"n": (6000, 1000, cards)}, [])
    assert "Gres shard is not carried over" in world.said


def test_flags_supply_what_nvidia_smi_lacks(load):
    flags = "--node=h", "--cpus=8", "--memory=2Gi", "--columns=memory.free,memory.total,index,name"
    world = load("-", *flags, input="9000, 15360, 1, Tesla T4\n")
    assert (world.free, kinds(world, "h")[1]) == (
        {"h": (8000, 2048, [0, 1000])},
        ("t4", 15360, ""),
    )


def test_openbs_tasks_come_and_go(cli):
    events = [
        Parse(line, Event())
        for line in cli("import", "-", "--departures", input=OPENB_TASKS).stdout.splitlines()
    ]
    assert [(e.time.seconds, e.WhichOneof("kind")) for e in events] == [
        (5, "submit"),
        (7, "submit"),
        (90, "cancel"),
    ]
    share, whole = (event.submit.spec.task.gpu for event in events[:2])
    assert (share.milli, share.models, whole.count) == (460, ["T4", "P100"], 8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (KUBERNETES.replace("1.5Gi", "1.5GB"), "status.allocatable.memory is '1.5GB'"),
        (KUBERNETES * 2, "line 18"),
        ('{"items": [{"kind": "Node",\n', "cut short"),
        ('{"items": [{"kind": "Node", "status": 5}]}', "items[0].status should be a mapping"),
        ('{"hello": 1}', "not a listing"),
        ("0, Tesla T4, 15360, 9000\n", "ambiguous"),
        ("index, name\n0, Tesla T4\n0, Tesla T4\n", "Card 0 is there twice"),
        ("index, name\n0, Tesla T4\n", "--node"),
        (SCONTROL % "" * 2, "listed twice"),
        (SCONTROL % "" + "NodeName=m CPUTot=4\n", "no RealMemory"),
        ("sn,cpu_milli,memory_mib,gpu\nn,many,1,0\n", "line 2: cpu_milli is 'many'"),
    ],
    ids=range(11),
)
def test_a_faulty_or_ambiguous_listing_names_the_cause_and_gives_no_output(cli, text, cause):
    result = cli("import", "-", input=text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
