"""A researcher's hour: running a script through two agents, and finding what became of it."""

import csv
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

import rackfit as library
from harness.processes import RACKFIT, serving, until
from tests.broker.test_agent import Site

PREFIX = "training"
ALL_REDUCE = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
while True:
    dist.all_reduce(total := torch.tensor([dist.get_rank() + 1.0]))
    print("sum", int(total), "of", dist.get_world_size())
    if sys.argv[1] == "once":
        break
    time.sleep(0.2)
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("training"), f"--topic-prefix={PREFIX}"
    with ExitStack() as stack:
        stack.enter_context(serving("qos", cluster.bootstrap, folder, prefix, "--keep-history=30d"))
        stack.enter_context(
            serving("placer", cluster.bootstrap, folder, prefix, "--remember-tasks=3")
        )
        site = Site(stack, cluster.bootstrap, "default", folder, PREFIX)
        for name in "a", "b":
            site.start_agent(name, "--run-commands", "--max-output=4Mi")
        yield site


@pytest.fixture
def rackfit(site, cli):
    def run(command, *words):
        return cli(command, *site.where, *words)

    return run


@pytest.fixture
def client(cluster, site):
    with library.Client(bootstrap=cluster.bootstrap, topic_prefix=PREFIX) as client:
        yield client


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_script_runs_where_it_was_submitted_and_gives_its_exit_code(
    rackfit, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_text("epoch 1\n")
    (tmp_path / "train.sh").write_text('#!/bin/sh\ncat data\necho "$RATE" >&2\nexit 7\n')
    ran = rackfit("run", "seven", "--user=ann", "--env=RATE=0.1", "--", "sh", "train.sh")
    assert (ran.exit_code, ran.stdout) == (7, "epoch 1\n0.1\n")
    assert rackfit("logs", "seven").stdout == ran.stdout
    typo = rackfit("run", "typo", "--user=bob", "--", "pyhton3")
    assert (typo.exit_code, "no such program 'pyhton3'" in typo.stderr) == (127, True)
    assert rackfit("run", "killed", "--user=ann", "--", "sh", "-c", "kill -9 $$").exit_code == 137


def test_the_history_has_them_and_status_looks_there(rackfit, client):
    """It looks for the tasks of the test above."""
    for number in range(3):
        client.submit(library.task(f"later-{number}", user="=cmd"))
        client.finish(f"later-{number}")
    until(lambda: len(rows(rackfit("history", "--json"))) == 6)
    seven, killed = rows(rackfit("history", "--json", "--user=ann", "--state=failed", "--since=1h"))
    assert (seven["exit_code"], seven["signal"], killed["signal"]) == (7, None, 9)
    assert min(seven["peak_memory_bytes"], seven["run_seconds"], len(seven["nodes"])) > 0
    assert client.status("seven").revision == 0
    (status,) = rows(rackfit("status", "--json", "seven"))
    assert seven.items() <= status.items()
    assert rackfit("logs", "seven").stdout == "epoch 1\n0.1\n"
    table = list(csv.DictReader(io.StringIO(rackfit("history", "--csv", "later-*").stdout)))
    assert [(row["user"], list(row)) for row in table] == [("'=cmd", list(seven))] * 3
    assert not rackfit("history", "--json", "--until=2020-01-01").stdout


def test_the_member_that_failed_first_is_named_and_each_attempt_has_its_output(rackfit):
    script = "echo $RANK.$RACKFIT_ATTEMPT; [ $RANK = 1 ] && exit 3; sleep 100"
    flags = "--members=2", "--distinct-nodes", "--retries=1"
    ran = rackfit("run", "gang", *flags, "--", "sh", "-c", script)
    (status,) = rows(rackfit("status", "--json", "gang"))
    assert (ran.exit_code, status["exit_member"]) == (3, 1)
    assert status["exit_node"] == status["nodes"][1]
    until(lambda: len(rows(rackfit("history", "--json", "gang"))) == 2)
    assert rackfit("logs", "gang", "--member=1", "--attempt=1").stdout == "1.1\n"
    assert rackfit("logs", "gang", "--member=1").stdout == "1.2\n"
    assert "members 0 to 1" in rackfit("logs", "gang", "--member=2").stderr


def test_output_is_passed_on_byte_for_byte_and_only_its_ends_are_kept(client):
    program = "import os; [os.write(1, bytes(range(256)) * 256) for _ in range(800)]"
    client.submit(library.task("flood", command=[sys.executable, "-c", program]))
    client.wait_ended("flood", 60)
    head, note, tail = b"".join(client.logs("flood")).partition(b" bytes here were not kept]\n")
    assert head.startswith(bytes(range(256)) * 4096)
    assert note
    assert tail == bytes(range(256)) * (len(tail) // 256)
    assert 2 << 20 <= len(tail) <= 3 << 20


def test_a_notebook_is_reached_at_its_address_and_ctrl_c_cancels_it(site, rackfit):
    server = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $PORT"
    command = [*RACKFIT, "run", *site.where, "notebook", "--port", "--", "sh", "-c", server]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=site.folder) as run:
        assert "Serving HTTP" in run.stdout.readline()
        (queued,) = rows(rackfit("queue", "--json"))
        (status,) = rows(rackfit("status", "--json", "notebook"))
        assert queued["address"] == status["address"]
        host, port = status["address"].split(":")
        socket.create_connection((host, int(port))).close()
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert rows(rackfit("status", "--json", "notebook"))[0]["state"] == "CANCELLED"


def test_verify_whatif_and_a_restored_history_know_all_this(site, rackfit, cli, cluster):
    assert "No difference" in rackfit("verify").stdout
    assert rackfit("whatif", "--since=1h", "--policy=most-allocated").exit_code == 0
    assert "seven" in rackfit("audit").stdout
    before = rackfit("history", "--json").stdout
    here = f"--bootstrap={cluster.bootstrap}", f"--topic-prefix={PREFIX}"
    assert cli("backup", backup := site.folder / "backup.gz", *here).exit_code == 0
    elsewhere = f"--bootstrap={cluster.bootstrap}", "--topic-prefix=retrained"
    assert cli("restore", backup, *elsewhere).exit_code == 0
    assert cli("history", "--json", *elsewhere).stdout.startswith(before)


@pytest.mark.skipif(not shutil.which("torchrun"), reason="needs torchrun on PATH")
def test_torchrun_reduces_across_two_agents_and_a_cancel_leaves_no_process(site, rackfit, client):
    (script := site.folder / "all_reduce.py").write_text(ALL_REDUCE)
    gang = "--members=2", "--distinct-nodes", "--env=GLOO_SOCKET_IFNAME=lo"
    ran = rackfit("run", *gang, "--", "torchrun", script, "once")
    assert (ran.exit_code, "sum 3 of 2" in ran.stdout) == (0, True), ran.output

    workers = "--nproc-per-node=2"
    rackfit("submit", "endless", *gang, "--", "torchrun", workers, script, "forever")
    assert any(b"sum 10 of 4" in piece for piece in client.logs("endless", member=1, follow=True))

    def processes():
        lines = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
        return sum(os.fspath(script) in line for line in lines)

    assert processes() == 6
    client.cancel("endless")
    assert client.wait_ended("endless", 60).state == library.State.CANCELLED
    assert processes() == 0
