"""Racks, taints, slices and defragmenting on a live stack, as an operator meets them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import rackfit as library
from harness.processes import serving, until
from tests.broker.test_agent import Site
from tests.support.listings import MIG_CARDS

PREFIX = "racks"
FLEET = """
topology: [block, rack]
nodes:
  a[1-2]: {cpus: 8, memory: 8Gi, gpus: 4, gpu-model: t4, labels: {block: x, rack: a}}
  b1:
    {cpus: 8, memory: 8Gi, gpus: 1, gpu-slices: [2g.20gb, 2g.20gb], taints: ['spot=yes:NoSchedule']}
"""


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("racks"), f"--topic-prefix={PREFIX}"
    with ExitStack() as stack:
        stack.enter_context(serving("qos", cluster.bootstrap, folder, prefix))
        stack.enter_context(serving("placer", cluster.bootstrap, folder, prefix))
        yield Site(stack, cluster.bootstrap, "default", folder, PREFIX)


@pytest.fixture
def rackfit(site, cli):
    return lambda command, *words: cli(*command.split(), *site.where, *words)


def test_a_fleet_file_a_gang_and_a_defrag_that_waits_for_its_mover(site, rackfit, cluster, cli):
    (fleet := site.folder / "fleet.yaml").write_text(FLEET)
    assert "levels: none -> block, rack" in rackfit("nodes apply", fleet).stdout
    rackfit("submit", "slice", "--gpu-profile=2g.20gb", "--toleration=spot")
    assert "1/2 2g.20gb" in rackfit("nodes", "b1").stdout
    fleet.write_text(rackfit("nodes list").stdout)
    assert "other" not in fleet.read_text()
    assert rackfit("nodes apply", fleet, "--check").exit_code == 0
    assert json.loads(rackfit("topology", "--json").stdout.splitlines()[-1])["path"] == ["x", "a"]

    with library.Client(bootstrap=cluster.bootstrap, topic_prefix=PREFIX) as client:
        client.add_qos("movable", PreemptMode="requeue")
        for name, cards in ("old", 2), ("filler", 2), ("young", 1):
            client.submit(library.task(name, gpus=cards, gpu_models="t4", qos="movable"))
            client.started(name, 1)
        client.finish("filler")
        rackfit("submit", "big", "--members=2", "--gpus=2", "--required-topology=rack", "--cpus=8")
        assert client.status("big").state == library.State.PLACED
        client.finish("big")
        client.submit(library.task("whole", gpus=4))
        assert [move.task for step in client.defragment() for move in step.moves] == ["young"]
        assert client.status("young").state == library.State.RUNNING

        with ThreadPoolExecutor() as threads:
            applying = threads.submit(client.defragment, "whole", apply=True)
            until(lambda: client.status("young").state == library.State.STOPPING)
            assert [each.reason for each in client.list_reservations()] == ["defragmenting"]
            client.finish("young", 1, "STOPPED")
            (step,) = applying.result(60)
        assert client.status("whole").name == step.nodes[0]
        assert client.status("young").name == client.status("old").name
        assert not client.list_reservations()

    assert "No difference" in rackfit("verify").stdout
    (change := site.folder / "change.jsonl").write_text('{"topology": {"levels": ["rack"]}}')
    assert rackfit("whatif", "--since=1h", "--change", change).exit_code == 0
    here = f"--bootstrap={cluster.bootstrap}", f"--topic-prefix={PREFIX}"
    assert cli("backup", backup := site.folder / "backup.gz", *here).exit_code == 0
    elsewhere = f"--bootstrap={cluster.bootstrap}", "--topic-prefix=reracked"
    assert cli("restore", backup, *elsewhere).exit_code == 0
    for command in "topology", "nodes":
        assert cli(command, *elsewhere).stdout == rackfit(command).stdout


def test_the_agent_finds_slices_and_hands_one_over(site, rackfit, monkeypatch):
    cards, listed = MIG_CARDS.split("GPU 0:")
    (program := site.folder / "nvidia-smi").write_text(
        f"#!/bin/sh\n[ $1 = -L ] && echo 'GPU 0:{listed}' || echo '{cards}'\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{site.folder}:{os.environ['PATH']}")
    site.start_agent("host", "--run-commands", "--taint=mig:noschedule")
    echo = "--node=host", "--toleration=*", "--", "printenv", "CUDA_VISIBLE_DEVICES"
    assert rackfit("run", "--gpu-profile=1g.10gb", "--gpus=2", *echo).stdout == "MIG-b,MIG-c\n"
    assert rackfit("run", "--gpus=1", *echo).stdout == "GPU-1\n"
    assert "taints" in rackfit("submit", "--gpu-profile=1g.10gb").stdout
