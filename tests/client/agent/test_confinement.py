"""Cgroups and containers.

Some tests need the real thing. RACKFIT_TEST_CGROUP names an empty cgroup that they may use, and
RACKFIT_TEST_IMAGE an image with a shell, for the first container engine that is installed.
"""

import json
import os
import sys
from pathlib import Path

import pytest

from harness.processes import until
from rackfit.agent.cgroups import Cgroup, NotDelegatedError, take_delegated
from rackfit.agent.containers import find_engine
from rackfit.agent.launching import Means
from rackfit_proto import Finish, State
from tests.support.agent import Task, states

MIB = 1 << 20


@pytest.fixture
def unit(tmp_path):
    """Plain files that look like a service's cgroup."""
    (unit := tmp_path / "sys" / "unit").mkdir(parents=True)
    files = {"controllers": "cpu io memory", "procs": os.getpid(), "type": "domain"}
    for name, text in files.items():
        (unit / f"cgroup.{name}").write_text(f"{text}\n")
    (tmp_path / "mountinfo").write_text(f"3 1 0:9 / {unit.parent} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "cgroup").write_text("0::/unit\n")
    return unit


@pytest.mark.parametrize("own", ["/unit", "/unit/agent"])
def test_the_agent_makes_room_in_a_cgroup_that_is_its_alone(tmp_path, unit, own):
    (tmp_path / "cgroup").write_text(f"1:name=systemd:/\n0::{own}\n")
    assert take_delegated(None, tmp_path) == unit
    assert (unit / "agent" / "cgroup.procs").read_text() == str(os.getpid())
    assert (unit / "cgroup.subtree_control").read_text() == "+cpu +memory"


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [("procs", "1", "other programs"), ("controllers", "cpu", "no memory controller")],
)
def test_it_leaves_any_other_alone(tmp_path, unit, file, text, cause):
    (unit / f"cgroup.{file}").write_text(text)
    with pytest.raises(NotDelegatedError, match=cause):
        take_delegated(None, tmp_path)
    assert not (unit / "cgroup.subtree_control").exists()


def test_limits_are_written_as_the_kernel_takes_them(tmp_path):
    Cgroup(tmp_path).create(2500, 64 * MIB)
    files = {each.name: each.read_text() for each in tmp_path.iterdir()}
    assert (files["cpu.max"], files["memory.max"]) == ("250000 100000", str(64 * MIB))


def test_a_task_that_cannot_be_confined_does_not_run(tmp_path):
    task = Task(tmp_path, "echo", "ran", means=Means(cgroup=tmp_path / "gone"))
    assert (task.run().result, "ran\n" in task.printed()) == (Finish.FAILED, False)


@pytest.fixture
def cgroup():
    if not (path := os.environ.get("RACKFIT_TEST_CGROUP")):
        pytest.skip("RACKFIT_TEST_CGROUP names no delegated cgroup")
    yield take_delegated(Path(path))
    assert not [each for each in Path(path).iterdir() if each.is_dir()]


def test_a_member_that_takes_too_much_memory_is_killed_whole(tmp_path, cgroup):
    script = "dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 100"
    task = Task(
        tmp_path,
        "sh",
        "-c",
        script,
        means=Means(cgroup=cgroup),
        requestedResource={"memory": 64 * MIB},
    )
    report = task.run()
    assert (report.exit.signal, report.exit.cause) == (9, "out of memory")
    assert 50 * MIB < report.peakMemory <= 65 * MIB


def test_a_member_is_held_to_its_cpus(tmp_path, cgroup):
    script = "timeout 2 sh -c 'while :; do :; done'; cat $1/*/cpu.stat"
    task = Task(
        tmp_path,
        "sh",
        "-c",
        script,
        "",
        str(cgroup),
        means=Means(cgroup=cgroup),
        requestedResource={"milliCPU": 50},
    )
    task.run()
    assert int(dict(map(str.split, task.printed().splitlines()))["nr_throttled"]) > 0


def test_the_whole_tree_is_frozen_and_dies_with_its_keeper(tmp_path, cgroup):
    # Nothing but its cgroup tells that this daemon is the task's.
    script = "(setsid env -i sleep 100 & echo $PPID $! > draft); mv draft started; sleep 100"
    task = Task(tmp_path, "sh", "-c", script, means=Means(cgroup=cgroup))
    keeper, daemon = task.processes()
    (events,) = cgroup.glob("*/cgroup.events")
    for state, frozen in (State.SUSPENDED, 1), (State.RUNNING, 0), (State.SUSPENDED, 1):
        task.become(state)
        until(lambda frozen=frozen: f"frozen {frozen}" in events.read_text())
    keeper.kill()
    assert task.result() == Finish.FAILED
    assert states([daemon]) == {"gone"}


# It notes how it was called, and stays for a while if that was to run a container.
ENGINE = """#!{python}
import json, os, sys, time
with open("{calls}", "a") as calls:
    print(json.dumps([sys.argv[1:], dict(os.environ)]), file=calls)
time.sleep(100 * (sys.argv[1] in ("run", "exec")))
"""


def through(engine, tmp_path):
    (program := tmp_path / engine).write_text(
        ENGINE.format(python=sys.executable, calls=tmp_path / "calls")
    )
    program.chmod(0o755)
    (tmp_path / "calls").touch()
    task = Task(
        tmp_path / "agent",
        "train",
        "--fast",
        env={"PATH": str(tmp_path), "HF_TOKEN": "s3cret"},
        means=Means(engine=engine),
        image="lab/torch:2",
        requestedResource={"milliCPU": 1500, "memory": 64 * MIB},
    )
    task._request["env"] = {"DOCKER_HOST": "elsewhere", "NVIDIA_VISIBLE_DEVICES": "all"}

    def calls():
        return list(map(json.loads, (tmp_path / "calls").read_text().splitlines()))

    task.become(State.RUNNING)
    until(calls)
    return task, calls


@pytest.mark.parametrize(
    ("engine", "wanted", "visible"),
    [
        ("podman", {"--device=nvidia.com/gpu=0", "--device=nvidia.com/gpu=2"}, "void"),
        ("docker", {'--gpus="device=0,2"', "--cpus=1.5", f"--memory={64 * MIB}"}, "0,2"),
    ],
)
def test_a_container_gets_only_its_cards_and_is_removed(tmp_path, engine, wanted, visible):
    task, calls = through(engine, tmp_path)
    ((words, env),) = calls()
    assert words[-3:] == ["lab/torch:2", "train", "--fast"]
    assert {*wanted, "--env=CUDA_VISIBLE_DEVICES=0,1", "--env=HF_TOKEN"} <= set(words)
    assert [each for each in words if "NVIDIA_VISIBLE" in each][-1].endswith(f"={visible}")
    assert ("s3cret" in str(words), "DOCKER_HOST" in env) == (False, False)
    if engine == "docker":
        task.become(State.SUSPENDED)
        task.until(lambda: calls()[-1][0][0] == "pause")
    task.become(State.STOPPING)
    assert task.result() == Finish.STOPPED
    (name,) = (each.removeprefix("--name=") for each in words if each.startswith("--name="))
    assert calls()[-1][0] == ["rm", "--force", name]


def test_apptainer_takes_its_variables_from_the_environment(tmp_path):
    task, calls = through("apptainer", tmp_path)
    ((words, env),) = calls()
    assert words[-4:] == ["--nv", "docker://lab/torch:2", "train", "--fast"]
    assert (env["APPTAINERENV_CUDA_VISIBLE_DEVICES"], "DOCKER_HOST" in env) == ("0,2", False)
    task.become(State.STOPPING)
    assert task.result() == Finish.STOPPED


@pytest.fixture
def in_image(tmp_path):
    if not (image := os.environ.get("RACKFIT_TEST_IMAGE")):
        pytest.skip("RACKFIT_TEST_IMAGE names no image")

    def task(script, image=image, cgroup=None, **fields):
        means = Means(engine=find_engine(), cgroup=cgroup)
        return Task(
            tmp_path,
            "job",
            script=f"#!/bin/sh\n{script}\n",
            image=image,
            means=means,
            gpus=[],
            env=os.environ,
            **fields,
        )

    return task


def test_a_real_container_runs_a_script_in_its_directory(in_image, tmp_path):
    task = in_image("echo $RANK > made; echo done; exit 7", workDir=str(tmp_path))
    assert (task.run().exit.code, (tmp_path / "made").read_text()) == (7, "0\n")
    assert task.printed().endswith("done\n")


def test_a_real_container_is_stopped_gently(in_image):
    task = in_image("trap 'echo bye; exit' TERM; echo ready; sleep 100 & wait")
    task.become(State.RUNNING)
    task.until(lambda: "ready" in task.printed())
    task.become(State.STOPPING)
    assert (task.result(), "bye" in task.printed()) == (Finish.STOPPED, True)


def test_a_missing_image_is_the_engines_failure(in_image):
    assert "failed to start" in in_image("true", image="localhost/NOT-VALID").run().exit.cause


def test_a_real_container_stays_within_its_members_memory(in_image, cgroup):
    script = "dd if=/dev/zero of=/dev/null bs=300M count=1"
    task = in_image(script, cgroup=cgroup, requestedResource={"memory": 128 * MIB})
    assert task.run().exit.cause == "out of memory"
