"""The node that the agent reports, and nvidia-smi's listings as `rackfit import` reads them."""

import os
import subprocess
import sys

import pytest
import structlog
from google.protobuf.json_format import Parse
from structlog.testing import capture_logs

from rackfit.agent import cards as cards_module
from rackfit.agent import health
from rackfit.agent.host import Host
from rackfit_placer.core.model.description import describe
from rackfit_proto import Event

HEADER = "index, uuid, name, memory.total [MiB], mig.mode.current\n"
LOST = "Unable to determine the device handle for GPU{}0000:41:00.0: Unknown Error\n"


def row(index, memory="81559 MiB", mig="Disabled"):
    return f"{index}, GPU-{index}, NVIDIA H100 80GB HBM3, {memory}, {mig}\n"


def offered(node):
    return [index for index, card in enumerate(describe(node).cards) if card]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Gives the host and its warnings, once it has twice run this script as nvidia-smi."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    async def run(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        host = Host("n", {}, None, None)
        # An earlier test's command may have set a level, which a logger keeps from its first use.
        logger = structlog.wrap_logger(None, wrapper_class=structlog.BoundLogger)
        monkeypatch.setattr(cards_module, "log", logger)
        with capture_logs() as lines:
            await host.cards.read()
            await host.cards.read()
        return host, [line["problem"] for line in lines]

    return run


async def test_a_card_has_its_short_name_and_keeps_its_long_one(read):
    host, warnings = await read(f"printf '{HEADER}{row(0)}{row(1, '[N/A]', '[N/A]')}'")
    first = host.describe().gpu.info[0]
    assert (first.name, first.product) == ("h100", "NVIDIA H100 80GB HBM3")
    assert (offered(host.describe()), host.cards.cuda_names, warnings) == ([0, 1], {}, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (row(1, mig="Enabled"), "MIG is enabled"),
        (row(1, "[GPU is lost]"), "GPU is lost"),
        (row(1, mig="[GPU requires reset]"), "requires reset"),
        (row(1, "[Insufficient Permissions]"), "Insufficient Permissions"),
        (row(1, "lots"), "'lots'"),
        (LOST.format("1: "), "Unknown Error"),
        (LOST.format(" "), "not listed"),
        ("1, GPU-1, NVIDIA H1\n", "not listed"),
        ("\\377\\376 noise\n", "not listed"),
    ],
)
async def test_a_bad_card_is_withheld_and_the_others_keep_their_indexes(read, line, cause):
    host, warnings = await read(f"printf '{HEADER}{row(0)}{line}{row(2)}'; exit 15")
    assert offered(host.describe()) == [0, 2]
    assert host.cards.cuda_names[2] == "GPU-2"
    assert sum("Card 1" in warning and cause in warning for warning in warnings) == 1


async def test_a_lost_card_may_be_named_before_the_header(read):
    host, _ = await read(f"printf '{LOST.format('1: ')}' >&2; printf '{HEADER}{row(0)}'")
    assert (len(host.describe().gpu.info), offered(host.describe())) == (2, [0])


async def test_a_driver_older_than_mig_is_asked_without_it(read):
    host, _ = await read(
        "case $1 in *mig*) exit 2;; esac; printf 'index, name, memory.total\\n0, Tesla K80, 11441'"
    )
    assert offered(host.describe()) == [0]


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo Failed to initialize NVML; exit 18", "NVML"), ("exec sleep 60", "did not answer")],
)
async def test_a_failed_nvidia_smi_leaves_a_node_with_no_cards(read, monkeypatch, script, cause):
    monkeypatch.setattr(cards_module, "_QUERY_TIMEOUT_S", 0.1 if "sleep" in script else 60)
    host, (warning,) = await read(script)
    assert (offered(host.describe()), cause in warning) == ([], True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity and cgroups")
@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        ("0::/a/b", "cgroup2 x rw", {"cpu.max": "max 100000", "memory.current": 1}, "1000"),
        (
            "0::/a/b",
            "cgroup2 x rw",
            {"cpu.max": "50000 100000", "memory.max": 1 << 28, "memory.current": 1},
            f"500 {1 << 28}",
        ),
        (
            "1:cpu,memory:/a/b",
            "cgroup x rw,cpu,memory",
            {
                "cpu.cfs_quota_us": 25000,
                "cpu.cfs_period_us": 100000,
                "memory.limit_in_bytes": 1 << 28,
                "memory.usage_in_bytes": 1,
            },
            f"250 {1 << 28}",
        ),
    ],
    ids=["affinity", "v2", "v1"],
)
def test_it_offers_what_its_affinity_and_the_cgroup_above_it_allow(
    tmp_path, membership, mount, files, expected
):
    (tmp_path / "a" / "b").mkdir(parents=True)
    for name, value in {**files, "memory.stat": "inactive_file 0\ntotal_inactive_file 0"}.items():
        (tmp_path / "a" / name).write_text(f"{value}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(f"2 1 0:9 / {tmp_path} rw - {mount}\n")
    code = """if True:
        import os, pathlib, proclimits._cgroup as files
        from rackfit.agent.host import Host
        files._PROC_SELF_CGROUP = pathlib.Path("cgroup")
        files._PROC_SELF_MOUNTINFO = pathlib.Path("mountinfo")
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        offered = Host("n", {}, None, None).describe().allocatableResource
        print(offered.milliCPU, offered.memory)
    """
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split()[: len(expected.split())] == expected.split()


@pytest.mark.parametrize(
    ("text", "cards", "said"),
    [
        (f"$ nvidia-smi\n{HEADER}{row(0, mig='Enabled')}{row(1)}$\n", [1], "MIG is enabled"),
        ("index, name, memory.total\n0, NVIDIA A30, [N/A]\n", [], "mig.mode.current"),
        ("index;name;compute_mode\n0;Tesla T4;Prohibited\n1;Tesla T4;Default\n", [1], "Prohibited"),
        ("name, memory.total, memory.used\nTesla T4, 15360, 9000\n", [0], "in use"),
        ("name, memory.total, memory.free\nTesla T4, 15360, 100\n", [0], "in use"),
        ("Tesla T4\nTesla T4\n", [0, 1], "no memory.total"),
        (f"Tesla T4, 15360\n{LOST.format('1: ')}Tesla T4, 15360\n", [0, 2], "Card 1"),
        ("0, Tesla T4, 15360\n1, Tesla T4, [GPU is lost]\n", [0], "GPU is lost"),
    ],
    ids=range(8),
)
def test_an_import_gives_the_usable_cards_and_says_why_not_more(cli, text, cards, said):
    result = cli("import", "-", "--node=n", input=text)
    assert said in " ".join(result.stderr.split())
    assert offered(Parse(result.stdout, Event()).node) == cards


@pytest.mark.parametrize(
    "text",
    [
        "nvidia.com/gpu.count=2\nnvidia.com/gpu.product=NVIDIA-L40\n",
        "NVIDIA_VISIBLE_DEVICES=all\nNVIDIA DRIVER=535\n",
        "NVIDIA Driver Version 535\n",
        "nvidia-driver-535\nnvidia-utils-535\n",
        "a100-1\na100-2\n",
        "index,name\n0,first\n1,second\n",
        "pid, gpu_name, gpu_uuid\n71, Tesla T4, GPU-0\n",
        "GPU 0: NVIDIA L40S (UUID: GPU-0)\n",
        "name, memory.total\nTesla T4, 15360\n" * 2,
        f"name, memory.total\nTesla T4, 15360\n{LOST.format(' ')}Tesla T4, 15360\n",
        f"{HEADER}No devices were found\n",
    ],
    ids=range(11),
)
def test_other_text_is_refused_with_the_command_to_run(cli, text):
    result = cli("import", "-", "--node=n", input=text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--query-gpu" in result.stderr


async def readings(read, tmp_path, *listings, header=HEADER):
    """What the host offers after each, and the reasons that it gives."""
    host, _ = await read(f"cat {tmp_path}/listing")
    for listing in listings:
        (tmp_path / "listing").write_text(header + listing)
        await host.cards.read()
        node = host.describe()
        yield offered(node), node.annotations.get("rackfit/health"), host.cards.cuda_names


async def test_a_card_that_vanishes_keeps_its_index_though_the_others_move_up(read, tmp_path):
    whole, moved_up = row(0) + row(1) + row(2), row(0) + row(2).replace("2, ", "1, ", 1)
    replaced = whole.replace("GPU-1", "GPU-new")
    seen = [each async for each in readings(read, tmp_path, whole, moved_up, row(0), replaced)]
    assert seen[1] == ([0, 2], "card 1: it has vanished", {0: "GPU-0", 1: "GPU-1", 2: "GPU-2"})
    assert seen[2][0] == [0]
    assert seen[0] == seen[3] == ([0, 1, 2], None, {})


async def test_a_card_with_memory_errors_is_out_of_use_until_its_reset(read, tmp_path):
    header = HEADER.replace("\n", ", ecc.errors.uncorrected.volatile.total\n")
    listings = (row(0).replace("\n", f", {errors}\n") for errors in ("2", "0", "[N/A]"))
    broken, *sound = [each[:2] async for each in readings(read, tmp_path, *listings, header=header)]
    assert broken == ([], "card 0: it has had 2 uncorrected memory errors since its last reset")
    assert sound == [([0], None)] * 2


@pytest.mark.parametrize(
    ("script", "closed", "cards", "reason"),
    [
        ("echo gpu 0: fine", False, [0, 1], None),
        ("echo GPU1: too hot; exit 1", False, [0], "card 1: too hot"),
        (
            "echo checking; echo /data is not mounted >&2; exit 1",
            True,
            [0, 1],
            "/data is not mounted",
        ),
        ("exit 3", True, [0, 1], "the health check ended with status 3"),
        ("sleep 60", True, [0, 1], "the health check did not end in 0.2 seconds"),
    ],
    ids=range(5),
)
async def test_the_operators_check_closes_the_node_or_a_card_until_it_passes(
    read, tmp_path, monkeypatch, script, closed, cards, reason
):
    host, _ = await read(f"printf '{HEADER}{row(0)}{row(1)}'")
    (check := tmp_path / "check").touch(0o755)
    host.health = health.HealthCheck(check)
    assert host.describe().unschedulable
    for text, expected in (script, (closed, cards, reason)), ("", (False, [0, 1], None)):
        monkeypatch.setattr(health, "_TIMEOUT_S", 0.2 if "sleep" in text else 60)
        check.write_text(f"#!/bin/sh\n{text}\n")
        await host.health.run()
        node = host.describe()
        assert (
            node.unschedulable,
            offered(node),
            node.annotations.get("rackfit/health"),
        ) == expected
