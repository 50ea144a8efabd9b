"""Elections, failover and outages, with real processes on a real broker."""

import asyncio
import resource
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.client import Client
from harness.events import add_qos, brief, node, request, task
from harness.processes import log_lines, rackfit, serving, wait_for_line
from rackfit.local.broker import free_port
from rackfit.local.child import Child
from rackfit.local.stack import start_service
from rackfit_proto import QosResult

# It takes twice as long over one task as a dead leader is waited for.
SLOW = """
import time
from rackfit.cli import app
from rackfit_placer.service import PlacerMachine

handle = PlacerMachine.handle

def slowly(machine, record, *more):
    time.sleep(4.5 * (b"slow" in record.value))
    handle(machine, record, *more)

PlacerMachine.handle = slowly
app()
"""


@pytest.fixture
def client(cluster, placer, name):
    with Client(cluster.bootstrap, name) as client:
        client.put_nodes([node("n1", cpus=8)])
        yield client


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(role, bootstrap, *flags):
            grpc = str(free_port())
            log = tmp_path / f"{grpc}.log"
            service = start_service(role, bootstrap, log, [f"--grpc={grpc}", *flags])
            service.grpc = grpc
            stack.callback(service.kill)
            return service

        yield start


@pytest.fixture
def standby(cluster, client, name, start):
    assert brief(client.decide(task("before", 4))) == "PLACED n1"
    standby = start("placer", cluster.bootstrap, f"--pool={name}")
    wait_for_line(standby, phase="standby")
    assert brief(client.decide(task("meanwhile", 4))) == "PLACED n1"
    return standby


def health(service, *flags):
    run = rackfit("health", "--grpc", service.grpc, *flags)
    return run.stdout.strip(), run.returncode


def terms(service):
    return [line["term"] for line in log_lines(service) if line["event"] == "ready"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
def test_a_standby_waits_its_turn_and_takes_over_without_a_restore(client, placer, standby, how):
    assert health(standby) == ("standby", 1)
    assert health(standby, "--standby-ok") == ("standby", 0)
    assert health(placer) == ("active", 0)
    assert terms(placer) == [1]

    placer.process.send_signal(how)
    placer.process.wait(30)
    assert brief(client.decide(task("after", 4))) == "QUEUED Resources"
    assert wait_for_line(standby, event="taking over")["hot"]
    assert wait_for_line(standby, event="ready")["term"] == 2


def test_a_paused_leader_that_wakes_publishes_nothing_and_stands_by(client, placer, standby):
    placer.process.send_signal(signal.SIGSTOP)
    client.report("finish", "before")
    assert brief(client.take_replies(1)[0]) == "FINISHED"
    assert brief(client.decide(task("once", 4))) == "PLACED n1"
    placer.process.send_signal(signal.SIGCONT)
    wait_for_line(placer, phase="standby", after={"event": "ready"})

    assert brief(client.decide(task("last", 4))) == "QUEUED Resources"
    assert (terms(placer), terms(standby)) == ([1], [2])


def test_a_leader_in_a_long_decision_answers_the_roll_call_and_stays(
    cluster, name, start, tmp_path
):
    flags = "serve", "placer", "--config=/dev/null", f"--bootstrap={cluster.bootstrap}"
    slow = Child("placer", [sys.executable, "-c", SLOW, *flags, f"--pool={name}"], tmp_path / "log")
    try:
        wait_for_line(slow, event="ready")
        standby = start("placer", cluster.bootstrap, f"--pool={name}")
        wait_for_line(standby, phase="standby")
        with Client(cluster.bootstrap, name) as client:
            assert brief(client.decide(task("slow"))) == "QUEUED NoNodeFits"
            assert brief(client.decide(task("next"))) == "QUEUED NoNodeFits"
        assert (terms(slow), terms(standby)) == ([1], [])
    finally:
        slow.kill()


def test_a_placer_whose_log_is_on_a_full_disk_goes_on(client, placer):
    room = resource.prlimit(placer.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(placer.process.pid, resource.RLIMIT_FSIZE, (0, room[1]))
    assert [brief(client.decide(task(name))) for name in "abc"] == ["PLACED n1"] * 3
    resource.prlimit(placer.process.pid, resource.RLIMIT_FSIZE, room)
    assert terms(placer) == [1]


def test_a_report_behind_a_burst_is_in_time(cluster, name, tmp_path):
    flags = f"--pool={name}", "--start-seconds=2", "--max-user-tasks=100"
    with (
        serving("placer", cluster.bootstrap, tmp_path, *flags) as placer,
        Client(cluster.bootstrap, name) as client,
    ):
        client.put_nodes([node("n1", cpus=8)])
        client.decide(task("leased", user="ann"))
        placer.process.send_signal(signal.SIGSTOP)  # For less than would renew every lease.
        for number in range(3000):
            client.submit(task(f"t{number}", cpus=9, user="script"))
        client.report("started", "leased")
        client.flush()
        time.sleep(2.5)
        placer.process.send_signal(signal.SIGCONT)
        told = Counter(map(brief, client.take_replies(3001)))
    assert told == {"QUEUED NoNodeFits": 100, "REJECTED UserFull": 2900, "RUNNING n1": 1}


def test_the_qos_service_has_a_standby_too(cluster, name, start):
    flag = f"--topic-prefix={name}"
    first = start("qos", cluster.bootstrap, flag)
    wait_for_line(first, event="ready")
    second = start("qos", cluster.bootstrap, flag)
    wait_for_line(second, phase="standby")
    with Client(cluster.bootstrap, topic_prefix=name) as client:
        assert client.change_qos(add_qos("kept")) == QosResult(names=["kept"])
        first.kill()
        assert client.change_qos(add_qos("kept")).refusal == QosResult.ALREADY_EXISTS


def test_a_requesters_open_transaction_is_a_named_stall(cluster, client, placer, name):
    holder = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": name})
    holder.init_transactions(30)
    holder.begin_transaction()
    holder.produce(f"{client.prefix}.requests", request(task("aborted")).SerializeToString())
    holder.flush(30)
    client.submit(task("behind"))

    stall = wait_for_line(placer, event="stalled")
    assert (stall["topic"], stall["offset"]) == (f"{client.prefix}.requests", 0)
    assert health(placer) == ("stalled", 1)
    holder.abort_transaction(30)
    assert client.take_replies(1)[0].task == "behind"
    assert health(placer) == ("active", 0)


def test_lost_input_stops_the_service_until_the_operator_skips_it(
    cluster, client, placer, name, tmp_path
):
    client.decide(task("answered"))
    placer.stop()
    for lost_or_not in "lost", "kept":
        client.submit(task(lost_or_not))
    client.flush()
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    (deleted,) = admin.delete_records([TopicPartition(f"{client.prefix}.requests", 0, 2)]).values()
    deleted.result()

    run = rackfit("serve", "placer", "--bootstrap", cluster.bootstrap, "--pool", name)
    assert run.returncode == 1
    assert "no longer holds offset 1" in run.stderr
    assert "--skip-lost-input" in run.stderr
    with serving("placer", cluster.bootstrap, tmp_path, "--pool", name, "--skip-lost-input") as new:
        assert client.take_replies(1)[0].task == "kept"
        assert wait_for_line(new, event="skipping lost input")["offsets"] == 1


def test_a_placer_waits_for_the_broker_at_its_start_and_later(own_broker, start):
    bootstrap = own_broker.cluster.bootstrap
    own_broker.kill()
    placer = start("placer", bootstrap)
    wait_for_line(placer, level="warning")
    assert health(placer) == ("waiting", 1)
    own_broker.start()
    wait_for_line(placer, event="ready")
    with Client(bootstrap) as client:
        client.put_nodes([node("n1", cpus=8)])
        assert brief(client.decide(task("before", 8))) == "PLACED n1"
        own_broker.kill()
        own_broker.start()
        asyncio.run(own_broker.wait_until_ready())
        assert brief(client.decide(task("after", 8))) == "QUEUED Resources"
