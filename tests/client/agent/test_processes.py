"""The executor with real processes, given the replies that a placer would send."""

import os
import signal
import subprocess
import sys

import pytest

from harness.processes import until
from rackfit.agent.executor import Executor
from rackfit_proto import Finish, ServerReply, State
from rackfit_proto.errors import RackfitError
from tests.support.agent import Task, states

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux follows daemons")

# It starts a worker in a session of its own, as torchrun does, and a daemon. Then it waits.
LAUNCHER = """
import os, pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN if sys.argv[1] == "ignore" else lambda *_: None)
worker = subprocess.Popen(["sleep", "100"], start_new_session=True, env={})
script = "sleep 100 >/dev/null & echo $!"
daemon = subprocess.check_output(script, shell=True, start_new_session=True)
pathlib.Path("draft").write_text(f"{os.getpid()} {worker.pid} {daemon.decode()}")
os.rename("draft", "started")
for _ in range(5000):
    if not os.path.exists("go"):
        time.sleep(0.02)
"""


@pytest.fixture
def stubborn(tmp_path):
    return Task(tmp_path, sys.executable, "-c", LAUNCHER, "ignore")


def test_workers_in_other_sessions_are_suspended_resumed_and_killed(stubborn):
    processes = stubborn.processes()
    stubborn.become(State.SUSPENDED)
    stubborn.until(lambda: states(processes) == {"stopped"})
    stubborn.become(State.RUNNING)
    stubborn.until(lambda: states(processes) == {"sleeping"})
    stubborn.become(State.STOPPING, deadline_s=0)
    assert (stubborn.result(), states(processes)) == (Finish.STOPPED, {"gone"})


def test_suspended_workers_get_sigterm_and_act_on_it(tmp_path):
    task = Task(tmp_path, sys.executable, "-c", LAUNCHER, "catch")
    launcher, *workers = task.processes()
    task.become(State.SUSPENDED)
    task.until(lambda: states(workers) == {"stopped"})
    task.become(State.STOPPING)
    task.until(lambda: states(workers) == {"gone"} and states([launcher]) == {"sleeping"})
    (task.folder / "work" / "go").touch()
    assert task.result() == Finish.STOPPED


def test_workers_end_with_their_command_while_no_agent_looks(stubborn):
    processes = stubborn.processes()
    (stubborn.folder / "work" / "go").touch()
    until((stubborn.folder / "exit").exists)
    assert (states(processes), stubborn.result()) == ({"gone"}, Finish.SUCCEEDED)


@pytest.mark.parametrize("state", [State.RUNNING, State.QUEUED])
def test_workers_do_not_outlive_a_killed_keeper(stubborn, state):
    processes = stubborn.processes()
    (keeper := processes[0].parent()).send_signal(signal.SIGKILL)
    until(lambda: states([keeper]) == {"gone"})
    stubborn.become(state)
    stubborn.until(lambda: states(processes) == {"gone"})
    assert state == State.QUEUED or stubborn.result() == Finish.FAILED


def test_a_task_that_cannot_be_recorded_is_neither_started_nor_lost(tmp_path):
    (tmp_path / "runs.json.new").symlink_to("/dev/full")
    task = Task(tmp_path, "true")
    assert (task.events, task.executor.fault) == ([], "No space left on device")
    (tmp_path / "runs.json.new").unlink()
    task.until(lambda: task.events)
    (tmp_path / "tasks").touch()  # Now the launch fails.
    task.become(State.RUNNING)
    assert task.executor.fault == "File exists"
    (tmp_path / "tasks").unlink()
    assert (task.result(), task.executor.fault) == (Finish.SUCCEEDED, None)


def test_a_task_gets_only_the_variables_that_were_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKFIT_SASL_PASSWORD", "hunter2")
    script = "env; cat /proc/$PPID/environ"
    task = Task(tmp_path, "sh", "-c", script, env={"TOKEN": "s3"}, cuda_names={2: "GPU-c"})
    task.become(State.RUNNING)
    assert task.result() == Finish.SUCCEEDED
    output = (task.folder / "output").read_text()
    assert {"TOKEN=s3", "CUDA_VISIBLE_DEVICES=0,GPU-c", "RANK=0"} <= set(output.splitlines())
    assert "hunter2" not in output
    assert "TOKEN" not in (task.folder / "order.json").read_text()


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ([], "HOME LC_ALL"),
        (["NCCL_*,AWS_KEY"], "AWS_KEY HOME LC_ALL NCCL_DEBUG"),
        (["*"], "AWS_KEY HOME LC_ALL NCCL_DEBUG"),
    ],
)
def test_no_pattern_passes_a_kafka_password(patterns, names):
    given = "HOME AWS_KEY NCCL_DEBUG RACKFIT_SASL_PASSWORD RACKFIT_TLS_KEY_PASSWORD"
    env = dict.fromkeys(given.split(), "x") | {"LC_ALL": "C"}
    code = (
        f"from rackfit.agent.environment import *; print(*sorted(inherited_variables({patterns})))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"{names}\n"


@pytest.mark.parametrize("name", ["RACKFIT_SASL_PASSWORD", "TOKEN=hunter2"])
def test_pass_env_refuses_a_password_or_a_value(cli, name):
    result = cli("agent", "--pass-env", name)
    assert result.exit_code == 2
    assert "--pass-env" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("text", ["", "{}", "[]", '{"format": 3}'])
def test_records_that_cannot_be_read_are_refused_and_kept(tmp_path, text):
    (tmp_path / "runs.json").write_text(text)
    with pytest.raises(RackfitError, match=str(tmp_path)):
        Executor("n", tmp_path, "pool")
    assert (tmp_path / "runs.json").read_text() == text


def test_a_card_of_a_gang_that_is_still_stopping_is_not_handed_on(tmp_path):
    """The placer gives it out when the node has been lost, and has come back."""
    executor = Executor("n", tmp_path, "pool", {"PATH": os.environ["PATH"]})
    script = f"trap '' TERM; touch {tmp_path}/$0; until [ -e {tmp_path}/go ]; do sleep 0.02; done"

    def tell(name, state, *seats):
        reply = ServerReply(task=name, state=state, attempt=1, revision=1)
        reply.request.command[:], reply.deadline.seconds = ["sh", "-c", script, name], 2**32
        for node, card in seats:
            reply.placements.add(node=node, gpus=[card])
        executor.see(reply, 0)

    def runs(name):
        list(executor.step({}))
        return (tmp_path / name).exists()

    for state in State.PLACED, State.RUNNING:
        tell("gang", state, ("n", 0), ("far", 0))
    until(lambda: runs("gang"))
    tell("gang", State.STOPPING, ("n", 0), ("far", 0))
    for state in State.PLACED, State.RUNNING:
        tell("same", state, ("n", 0))
        tell("other", state, ("n", 1))
    until(lambda: runs("other"))
    assert not (tmp_path / "tasks" / "0-same").exists()
    (tmp_path / "go").touch()
    until(lambda: runs("same"))
