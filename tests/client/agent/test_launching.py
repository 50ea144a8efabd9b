"""What a task gets, and each way in which it can fail."""

import os
import pwd
import signal
import socket

import psutil
import pytest

from harness.processes import until
from rackfit.agent import member
from rackfit.agent.launching import Means
from rackfit.executing.variables import member_variables
from rackfit_proto import Finish, ServerReply, State
from tests.support.agent import Task, states

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.mark.parametrize(
    ("command", "fields", "told", "cause"),
    [
        (["sh", "-c", "exit 7"], {}, {"code": 7}, ""),
        (["sh", "-c", "kill -SEGV $$"], {}, {"signal": 11}, ""),
        (["sh", "-c", "kill -KILL $$"], {}, {"signal": 9}, "may have run out of memory"),
        (["pyhton"], {}, {"code": 127}, "no such program 'pyhton'"),
        (["/etc/passwd"], {}, {"code": 126}, "Permission denied"),
        (["echo", "a\0b"], {}, {"code": 126}, "null byte"),
        (["true"], {"workDir": "/no/such"}, {"code": 126}, "'/no/such' cannot be entered"),
        (["job"], {"script": "#!/no/perl -w\n"}, {"code": 127}, "no such program '/no/perl'"),
        (["true"], {"image": "alpine"}, {"code": 126}, "no podman, apptainer or docker"),
    ],
    ids=range(9),
)
def test_each_failure_has_its_code_or_signal_and_its_cause(tmp_path, command, fields, told, cause):
    report = Task(tmp_path, *command, **fields).run()
    assert report.result == Finish.FAILED
    assert {name: getattr(report.exit, name) for name in told} == told
    assert cause in report.exit.cause
    assert bool(cause) == bool(report.exit.cause)


def test_a_killed_keeper_and_a_restarted_host_are_told_apart(tmp_path):
    task = Task(tmp_path, "sh", "-c", "echo $PPID > draft; mv draft started; sleep 100")
    (keeper,) = task.processes()
    keeper.kill()
    assert "watched over it was killed" in task.report().exit.cause
    os.utime(task.folder / "lock", (0, 0))
    assert member.Member(task.folder).ending.cause == "its host was restarted"


def test_the_use_of_its_children_counts(tmp_path):
    busy = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"
    report = Task(
        tmp_path, "sh", "-c", f"sh -c '{busy}'; dd if=/dev/zero of=/dev/null bs=90M count=1"
    ).run()
    assert report.peakMemory > 90 << 20
    assert report.cpuMilliseconds > 0


def test_it_runs_in_the_submitters_directory_only_where_the_host_has_that(tmp_path):
    there = Task(tmp_path / "a", "pwd", submitDir=str(tmp_path))
    elsewhere = Task(tmp_path / "b", "pwd", submitDir="/no/such")
    assert (there.run().result, elsewhere.run().result) == (Finish.SUCCEEDED, Finish.SUCCEEDED)
    assert there.printed() == f"{tmp_path}\n"
    note, directory = elsewhere.printed().splitlines()
    assert ("'/no/such' cannot be entered" in note, directory) == (True, f"{elsewhere.folder}/work")


def test_a_script_gets_its_arguments_and_cannot_name_a_place_for_itself(tmp_path):
    task = Task(tmp_path, "../../exit", "a b", script='#!/bin/sh -e\necho "$0" "$1" $-\n')
    task.run()
    assert task.printed() == f"{task.folder}/script/exit a b e\n"


def test_a_task_sets_any_variable_but_its_cards(tmp_path):
    own = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "MASTER_PORT": "1", "LD_PRELOAD": "/no/such.so"}
    task = Task(
        tmp_path, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $MASTER_PORT; cat /proc/$PPID/environ"
    )
    task._request["env"] = own
    task.run()
    assert "\n0,2 1\n" in task.printed()
    assert "LD_PRELOAD=" not in task.printed()


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [([], ["0 2 0 2", "1 2 0 2", "0 1 1 2"]), ([3], ["0 1 0 3", "0 1 1 3", "0 1 2 3"])],
)
def test_the_local_rank_is_a_card_that_the_member_can_see(gpus, expected):
    reply = ServerReply(name="a", placements=[{"node": node, "gpus": gpus} for node in "aab"])
    given = [member_variables(reply, rank) for rank in range(3)]
    names = "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "NNODES"
    assert [" ".join(each[name] for name in names) for each in given] == expected
    assert len({(each["MASTER_ADDR"], each["MASTER_PORT"]) for each in given}) == 1
    assert given[0]["RACKFIT_NODES"] == "a,b"


def test_a_port_that_is_taken_is_not_offered(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        task = Task(tmp_path, "true", means=Means(ports=range(port, port + 1)))
        assert task.events == []
    task.until(lambda: task.events)
    assert task.events[0].started.endpoint.masterPort == port


STEPS = "placed", "running", "ordered", "launched", "ended", "reported"


@pytest.mark.parametrize("step", STEPS)
def test_after_a_restart_at_any_step_it_has_run_at_most_once_and_is_reported(tmp_path, step):
    def reached(name):
        if name == step:
            task.restart_agent()
            task.tell(State.PLACED if name == "placed" else State.RUNNING)

    def die(*_):
        raise KeyboardInterrupt

    script = "echo once; while [ ! -e go ]; do sleep 0.01; done; exit 7"
    task = Task(tmp_path, "sh", "-c", script)
    reached("placed")
    task.tell(State.RUNNING)
    reached("running")
    if step == "ordered":
        task.executor.spawner.spawn = die
        with pytest.raises(KeyboardInterrupt):
            task.until(lambda: True)
        reached(step)
        assert "interrupted while it launched" in task.report().exit.cause
        return
    task.until(task.printed)
    reached("launched")
    (task.folder / "work" / "go").touch()
    until((task.folder / "exit").exists)
    reached("ended")
    task.report()
    reached("reported")
    task.events[:] = task.events[:1]
    task.executor.report_again()
    assert (task.report().exit.code, task.printed()) == (7, "once\n")


def test_a_killed_spawner_is_replaced(tmp_path):
    task = Task(tmp_path, "true")
    task.executor.spawner.start()
    (spawner := psutil.Process(task.executor.spawner._process.pid)).send_signal(signal.SIGKILL)
    until(lambda: states([spawner]) == {"gone"})
    assert task.run().result == Finish.SUCCEEDED


@as_root
def test_a_folder_that_its_user_cannot_reach_is_named_with_the_cure(open_folder):
    (folder := open_folder / "agent").mkdir()
    open_folder.chmod(0o700)
    report = Task(folder, "true", user="nobody", identity=True).run()
    assert "--dir must lie in folders" in report.exit.cause


@as_root
def test_with_identity_root_runs_a_task_as_its_user_who_reads_nothing_else(open_folder):
    folder = open_folder / "agent"
    (earlier := folder / "tasks" / "5-earlier").mkdir(parents=True)
    (earlier / "output").write_text("another's")
    folder.chmod(0o700)
    others = "../output ../order.json ../../../../runs.json ../../../5-earlier/output"
    script = f"#!/bin/sh\nid -u; id -G; echo $HOME >/dev/stdout; touch mine; cat {others}\n"
    task = Task(folder, "job", script=script, user="nobody", identity=True)
    task.run()
    nobody, lines = pwd.getpwnam("nobody"), task.printed().splitlines()
    assert lines[:3] == [str(nobody.pw_uid), str(nobody.pw_gid), nobody.pw_dir]
    assert [line.endswith("Permission denied") for line in lines[3:]] == [True] * 4
    assert (task.folder / "work" / "mine").exists()


@as_root
@pytest.mark.parametrize(
    ("user", "cause"), [("root", "no task runs as"), ("", "no user ''"), ("0", "no user '0'")]
)
def test_with_identity_root_runs_nothing_as_root(tmp_path, user, cause):
    report = Task(tmp_path, "touch", str(tmp_path / "ran"), user=user, identity=True).run()
    assert (cause in report.exit.cause, (tmp_path / "ran").exists()) == (True, False)


def test_without_identity_a_claimed_name_gets_nobodys_account(tmp_path):
    task = Task(tmp_path, "id", "-u", user="nobody")
    task.run()
    assert task.printed() == f"{os.geteuid()}\n"
