"""The daily commands, on a real broker."""

import json
import socket
import threading

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import rackfit
from tests.support.events import ROOT


@pytest.fixture
def run(cli, cluster, daily_pool):
    def command(*arguments, status=0, pool=daily_pool, **options):
        variables = {"RACKFIT_BOOTSTRAP": cluster.bootstrap, "RACKFIT_POOL": pool}
        result = cli(*arguments, env=variables | {"LOGNAME": "me"}, **options)
        assert result.exit_code == status, result.output
        return result

    return command


@pytest.fixture
def client(cluster, daily_pool):
    with rackfit.Client(daily_pool, bootstrap=cluster.bootstrap) as opened:
        yield opened


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_submit_queue_and_nodes(run, client, name):
    client.report_nodes(rackfit.node(name, cpus=8, memory="64Gi", gpus=2, gpu_model="L4"))
    client.add_qos(name, GrpTRES="gres/gpu=1")
    asks = "--node", name, "--qos", name, "--json"
    (placed,) = rows(run("submit", *asks, "--cpus=500m", "--gpus=0.25", "--", "ls", "-l", "--json"))
    assert placed["task"].startswith("task-")
    assert (placed["request"]["user"], placed["request"]["command"]) == (
        "me",
        ["ls", "-l", "--json"],
    )
    marked_up = f"[red]{name}\x1b[2J"
    run("submit", marked_up, *asks, "--gpus=1", "--user=other")
    run("submit", f"{name}-2", *asks, "--gpus=1", "--memory=1Gi")
    run("hold", marked_up)
    (tried,) = rows(run("submit", f"{name}-3", *asks, "--gpus=1", "--dry-run"))
    assert (tried["reason"], tried["sent"], bool(tried["fixes"])) == ("QOSGrpGRES", False, True)
    assert "would be REJECTED" in run("submit", "--qos=none", "--dry-run", status=3).stdout

    listed = rows(run("queue", "--qos", name.upper(), "--json"))
    assert [(row["task"], row["reason"] or row["where"]) for row in listed] == [
        (marked_up, "JobHeldUser"),
        (f"{name}-2", "QOSGrpGRES"),
        (placed["task"], f"{name} gpu 0"),
    ]
    assert listed[1]["position"] == listed[0]["position"] + 1
    assert listed[1]["asks"] == "1Gi, 1 gpu"
    for selection, chosen in ("--user=other", 0), (f"{name}-2", 1), (f"--node={name}", 2):
        assert [row["task"] for row in rows(run("queue", selection, "--json"))] == [
            listed[chosen]["task"]
        ]
    table = run("queue", name, "--only=waiting", "--limit=1").stdout
    assert f"[red]{name}\\x1b[2J" in table
    assert "and 1 more" in table

    run("cordon", name)
    run("status", marked_up)  # Once it is answered, the cordon has been decided.
    (node,) = rows(run("nodes", name, "l4", "--json"))
    assert (node["state"], node["milli_cpu_used"], node["card_milli_used"]) == (
        "cordoned",
        500,
        [250, 0],
    )
    assert "0.25/2 l4" in run("nodes", name).stdout
    assert "no pool elsewhere" in run("queue", pool="elsewhere", status=1).stderr


def test_waiting_and_exit_statuses(run, client, name):
    wanted = "submit", name, "--node", name
    late = run(*wanted, "--wait", "--wait-timeout=0.5", status=4)
    assert "QUEUED" in late.stdout
    assert f"'{name}' is still submitted" in late.stderr
    threading.Timer(0.5, client.report_nodes, [rackfit.node(name, cpus=1, memory="1Gi")]).start()
    assert rows(run(*wanted, "--wait", "--json"))[0]["state"] == "PLACED"
    assert "another name" in run(*wanted, "--cpus=1", "--wait", status=3).stderr
    assert "Put -- before" in run(*wanted, "python", "train.py", status=2).stderr
    assert "not UTF-8" in run("status", "caf\udce9", status=2).stderr
    assert "REJECTED" in run("submit", "--cpus=9999", "--no-queue", status=3).stdout
    assert "TIMEOUT" in run("submit", "--time-limit=1s", "--wait-end", status=3).stdout
    threading.Timer(1, client.finish, [name]).start()
    assert rows(run("status", name, "--watch", "--json"))[-1]["state"] == "FINISHED"
    assert "FINISHED" in run(*wanted, "--wait-end").stdout
    for flags in (), ("--watch",):
        run("status", "never-sent", *flags, status=2)


def test_a_file_of_tasks_can_be_sent_twice(run):
    sent = [
        rows(run("submit", "-f", ROOT / "examples/tasks.yaml", "--qos=normal", "--json"))
        for _ in "12"
    ]
    assert [[(row["task"], row["revision"]) for row in each] for each in sent] == [
        [("tokenize", 1), ("sweep", 1), ("pretrain-large", 1)]
    ] * 2


def findings(result):
    return {row["check"]: row for row in rows(result)}


def test_doctor_passes_a_sound_pool(run):
    assert {
        check: row["result"] for check, row in findings(run("doctor", "--json")).items()
    } == dict.fromkeys(
        ("broker", "topics", "permissions", "placer", "QoS service", "round trip"), "ok"
    )


def test_doctor_names_each_fault(run, cluster, placer, name, daily_pool):
    placer.stop()
    run("submit", "unheard", "--timeout=0.5", pool=name, status=4)
    found = findings(run("doctor", "--json", "--timeout=1", pool=name, status=1))
    assert (found["placer"]["result"], found["round trip"]["result"]) == ("failed", "failed")
    assert f"lag on rackfit.{name}.requests is 1." in found["placer"]["detail"]

    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    (created,) = admin.create_topics([NewTopic(f"rackfit.{name}x.requests", 2, 1)]).values()
    created.result()
    assert "has 2 partitions" in run("doctor", "--timeout=0", pool=f"{name}x", status=1).stdout
    found = findings(run("doctor", "--json", "--timeout=0", pool="misspelt", status=1))
    assert "There is no pool misspelt" in found["topics"]["detail"]


def test_doctor_names_a_broker_that_is_away(run):
    with socket.socket() as silent:  # Bound and not listening, so nobody else can have the port.
        silent.bind(("127.0.0.1", 0))
        away = f"--bootstrap=127.0.0.1:{silent.getsockname()[1]}"
        assert list(findings(run("doctor", away, "--json", status=1))) == ["broker"]
        assert "cannot be used" in run("submit", "t", away, status=1).stderr
