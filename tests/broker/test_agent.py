"""Two agents that run real processes, on a real broker."""

import asyncio
import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from harness.client import Client
from harness.events import add_qos, brief, node, task
from harness.processes import RACKFIT, serving, until, wait_for_line
from rackfit.local.child import Child
from rackfit.local.stack import wait_until_ready
from rackfit_proto import Node, ServerReply
from tests.broker.test_refusals import small_records_only

# Notes each launch, and runs until the test makes the file that it waits for.
WORKER = """
import os, pathlib, signal, sys, time
folder, on_term, status = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
me = "{RACKFIT_TASK}.{RACKFIT_ATTEMPT}.{RANK}".format(**os.environ)
def stop(*_):
    (folder / f"{me}.term").touch()
    if on_term == "obey":
        sys.exit(0)
signal.signal(signal.SIGTERM, stop)
print("cards", os.environ["CUDA_VISIBLE_DEVICES"], sys.argv[4:], flush=True)
with (folder / f"{me}.launches").open("a") as launches:
    print(os.getpid(), file=launches)
ends = time.time() + 120
while not (folder / f"{me}.go").exists() and time.time() < ends:
    time.sleep(0.02)
sys.exit(status)
"""
NVIDIA_SMI = """#!/bin/sh
echo 'index, name, memory.total [MiB]'
echo '0, T4, 15360 MiB'
echo '1, T4, 15360 MiB'
"""


class Site:
    def __init__(self, stack, bootstrap, pool, folder, prefix="rackfit"):
        self.client, self.folder = stack.enter_context(Client(bootstrap, pool, prefix)), folder
        self.where = f"--bootstrap={bootstrap}", f"--pool={pool}", f"--topic-prefix={prefix}"
        self._stack = stack
        self._latest = {}

    def start_agent(self, name, *flags, program=RACKFIT):
        command = [
            *program,
            "agent",
            *self.where,
            f"--node={name}",
            "--cpus=4",
            f"--dir={self.folder / name}",
            *flags,
        ]
        agent = Child(name, command, self.folder / f"{name}.log")
        self._stack.callback(agent.stop)
        asyncio.run(wait_until_ready(agent))
        return agent

    def submit(self, name, on_term="obey", status=0, extra=(), **fields):
        command = [sys.executable, "-c", WORKER, str(self.folder), on_term, str(status), *extra]
        self.client.submit(task(name, command=command, **fields))

    def wait_for(self, name, expected):
        while brief(self._latest.get(name, ServerReply())) != expected:
            (reply,) = self.client.take_replies(1)
            self._latest[reply.task] = reply
        return self._latest[name]

    def process(self, member):
        launches = self.folder / f"{member}.launches"
        until(lambda: launches.exists() and launches.read_text())
        return psutil.Process(int(launches.read_text()))

    def let_end(self, member):
        self.process(member)
        (self.folder / f"{member}.go").touch()


@pytest.fixture
def site(cluster, placer, name, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with ExitStack() as stack:
        site = Site(stack, cluster.bootstrap, name, tmp_path)
        site.agents = {each: site.start_agent(each, "--run-commands") for each in ("a", "b")}
        yield site
    launches = [path.read_text().split() for path in tmp_path.glob("*.launches")]
    assert all(len(pids) == 1 for pids in launches), "an attempt was launched twice"


def test_success_failure_timeout_and_cancel(site):
    site.submit("gang", members=2, distinctNodes=True, gpu={"count": 2}, extra=["$(id); *"])
    site.submit("fails", status=3)
    site.submit("slow", timeLimitSeconds=5)
    site.submit("stubborn", on_term="ignore")
    site.client.submit(task("missing", command=["/no/such/program"]))
    stubborn = site.process("stubborn.1.0")
    site.client.report("cancel", "stubborn")
    site.let_end("fails.1.0")
    site.let_end("gang.1.0")
    for name, ending in (
        ("fails", "FAILED"),
        ("missing", "FAILED"),
        ("slow", "TIMEOUT"),
        ("stubborn", "CANCELLED"),
    ):
        site.wait_for(name, ending)
    assert (site.folder / "stubborn.1.0.term").exists()
    assert not stubborn.is_running()

    site.wait_for("gang", "RUNNING a")  # Its other member still holds cards.
    site.let_end("gang.1.1")
    site.wait_for("gang", "FINISHED")
    (output,) = site.folder.glob("b/tasks/*-gang/member-1/output")
    assert output.read_text() == "cards 0,1 ['$(id); *']\n"


def test_a_gang_that_waited_for_a_new_agent_runs_there(site):
    for number in range(5000):  # A history that takes the new agent a while to read.
        site.client.report("status", f"unknown-{number}")
    site.submit("gang", members=3, distinctNodes=True)
    site.wait_for("gang", "QUEUED NoNodeFits")
    site.start_agent("c", "--run-commands")
    for rank in range(3):
        site.let_end(f"gang.1.{rank}")
    site.wait_for("gang", "FINISHED")


def test_preemption_with_grace_and_by_suspension(site, name):
    requeued, paused = f"{name}-requeued", f"{name}-paused"
    site.client.change_qos(
        add_qos(requeued, preempt_mode=2, Grace_time=60),
        add_qos(paused, preempt_mode=1),
        add_qos(name, preempt_list=[requeued, paused]),
    )
    site.submit("victim", cpus=4, qos=requeued, nodeName="a")
    site.submit("sleeper", cpus=4, qos=paused, nodeName="b")
    victim, sleeper = site.process("victim.1.0"), site.process("sleeper.1.0")
    site.submit("urgent", cpus=4, qos=name, members=2)
    site.process("urgent.1.0")
    assert not victim.is_running()
    until(lambda: sleeper.status() == psutil.STATUS_STOPPED)
    for member in "urgent.1.0", "urgent.1.1", "sleeper.1.0", "victim.2.0":
        site.let_end(member)
    assert [site.wait_for(each, "FINISHED").attempt for each in ("sleeper", "victim")] == [1, 2]


def test_an_agent_that_was_killed_finds_its_tasks_and_launches_none_twice(site):
    for name in "ends-meanwhile", "lasts", "cancelled":
        site.submit(name, nodeName="a")
        site.process(f"{name}.1.0")
    site.agents["a"].kill()
    site.let_end("ends-meanwhile.1.0")
    site.client.report("cancel", "cancelled")
    site.submit("placed-meanwhile", nodeName="a")
    site.wait_for("placed-meanwhile", "PLACED a")
    site.agents["a"].start()
    for name in "lasts", "placed-meanwhile":
        site.let_end(f"{name}.1.0")
    for name in "ends-meanwhile", "lasts", "placed-meanwhile":
        site.wait_for(name, "FINISHED")
    site.wait_for("cancelled", "CANCELLED")


def test_a_refused_report_is_logged_and_sent_again(site, cluster, name):
    pool, long_name = cluster.pool(name), "t" * 120
    labels = [f"--label=key{number}={'v' * 60}" for number in range(30)]
    agent = site.start_agent("c", "--run-commands", "--interval=0.2", *labels)
    site.submit(long_name, nodeName="c")
    site.process(f"{long_name}.1.0")
    refused = {"event": "Kafka refused a write; trying again"}
    with small_records_only(cluster, pool.nodes), small_records_only(cluster, pool.requests, 100):
        wait_for_line(agent, **refused, topic=pool.nodes.name)
        site.let_end(f"{long_name}.1.0")
        assert "TooLarge" in wait_for_line(agent, **refused, topic=pool.requests.name)["error"]
    site.wait_for(long_name, "FINISHED")
    wait_for_line(agent, event="Kafka takes writes again", topic=pool.nodes.name)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_with_a_full_disk_it_stops_tasks_and_takes_new_ones_only_afterwards(site):
    agent = site.start_agent("c", "--run-commands", "--interval=0.2")
    nodes = site.client.reader(f"{site.client.prefix}.nodes")
    site.submit("cancelled", nodeName="c")
    site.process("cancelled.1.0")
    (draft := site.folder / "c" / "runs.json.new").symlink_to("/dev/full")
    site.client.report("cancel", "cancelled")
    site.wait_for("cancelled", "CANCELLED")
    assert (site.folder / "cancelled.1.0.term").exists()
    assert wait_for_line(agent, level="error")["error"] == "No space left on device"
    assert "Kafka" not in agent.output()

    nodes.take_until(lambda record: Node.FromString(record.value()).unschedulable)
    site.submit("later", nodeName="c")
    site.wait_for("later", "QUEUED NoNodeFits")
    draft.unlink()
    site.let_end("later.1.0")
    site.wait_for("later", "FINISHED")


def test_it_promises_to_report_and_does_so_while_nvidia_smi_hangs(site):
    site.start_agent("c", "--interval=0.2")
    site.start_agent("d", "--no-leases")
    nodes = site.client.reader(f"{site.client.prefix}.nodes")
    reports = (Node.FromString(record.value()) for record in nodes.take_all())
    assert {n.name: n.reportSeconds for n in reports} == {"a": 10, "b": 10, "c": 1, "d": 0}

    hanging = site.folder / "hanging"
    hanging.write_text(f"#!/bin/sh\necho $PPID >> {site.folder}/asked\nexec sleep 15\n")
    hanging.chmod(0o755)
    hanging.replace(site.folder / "nvidia-smi")
    until((site.folder / "asked").exists)
    for _ in range(10):
        nodes.take_until(lambda record: record.key() == b"c")
    askers = (site.folder / "asked").read_text().split()
    assert len(askers) == len(set(askers))


def test_the_released_agents_folder_opens_and_its_tasks_are_taken_over(site, released):
    agent = site.start_agent("c", "--run-commands", program=(*released, *RACKFIT))
    for name in "lasts", "ends-meanwhile", "cancelled":
        site.submit(name, nodeName="c", status=3 if name == "ends-meanwhile" else 0)
        assert "/released" in site.process(f"{name}.1.0").parent().cmdline()[-1]
    agent.stop()
    site.let_end("ends-meanwhile.1.0")
    site.start_agent("c", "--run-commands")
    site.wait_for("ends-meanwhile", "FAILED")
    site.client.report("cancel", "cancelled")
    site.wait_for("cancelled", "CANCELLED")
    assert (site.folder / "cancelled.1.0.term").exists()
    site.let_end("lasts.1.0")
    site.wait_for("lasts", "FINISHED")


def test_leases_outlast_the_placers_pause_but_not_an_agents_silence(cluster, name, tmp_path, cli):
    leases = "--node-silent-seconds=4", "--node-lost-seconds=1"
    with (
        serving("placer", cluster.bootstrap, tmp_path, f"--pool={name}", *leases) as placer,
        ExitStack() as stack,
    ):
        site = Site(stack, cluster.bootstrap, name, tmp_path)
        agent = site.start_agent("a", "--interval=0.3")
        site.submit("t")
        site.wait_for("t", "PLACED a")
        placer.process.send_signal(signal.SIGSTOP)
        time.sleep(6)
        placer.process.send_signal(signal.SIGCONT)
        site.client.report("status", "t")
        assert brief(site.client.take_replies(1)[0]) == "PLACED a"  # And without the flag, not run.
        agent.kill()
        assert site.wait_for("t", "QUEUED NoNodeFits").attempt == 2

        assert cli("cordon", "b", *site.where).stdout == "b: CORDON\n"
        site.client.put_nodes([node("b")])
        assert "JobHeldUser" in cli("hold", "t", *site.where).stdout
        assert "NoNodeFits" in cli("release", "t", *site.where).stdout
        cli("uncordon", "b", *site.where)
        site.client.put_nodes([node("b")])
        assert "PLACED" in cli("status", "t", *site.where).stdout
