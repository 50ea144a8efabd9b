"""The services as processes, on a real broker, seen by a separate client."""

import time

import pytest

from harness.client import Client
from harness.events import add_qos, brief, modify_qos, node, request, task
from harness.processes import log_lines, rackfit
from rackfit.replay.engine import Engine
from rackfit_proto import Event, QosResult, State
from rackfit_proto.units import to_ns
from tests.support.sizes import sized


@pytest.fixture
def client(cluster, placer, name):
    with Client(cluster.bootstrap, name) as client:
        client.put_nodes([node("n1", cpus=8)])
        yield client


def test_a_qos_change_holds_a_task_and_raising_the_limit_starts_it(client, name):
    assert client.change_qos(add_qos(name, Grp_cpus=2)) == QosResult(names=[name])
    assert brief(client.decide(task("first", 2, qos=name))) == "PLACED n1"
    assert brief(client.decide(task("second", 2, qos=name))) == "QUEUED QOSGrpCpuLimit"
    client.change_qos(modify_qos(name, Grp_cpus=4))
    (reply,) = client.take_replies(1)
    assert (reply.task, brief(reply)) == ("second", "PLACED n1")


def test_a_request_sees_the_qos_change_acknowledged_just_before_it(client, name):
    client.change_qos(add_qos(name, Flags=0x40))
    for limit in range(sized(150, 1000)):
        client.change_qos(modify_qos(name, Max_cpus_pj=limit))
        reply = client.decide(task("too-large", 1000, qos=name))
        assert f"MaxTRESPerJob cpu={limit}," in reply.error


def test_a_request_sees_the_node_acknowledged_just_before_it(client):
    for number in range(100):
        client.put_nodes([node(f"fresh-{number}")])
        reply = client.decide(task(f"t{number}", nodeName=f"fresh-{number}", noWait=True))
        assert reply.state == State.PLACED


def test_only_the_direct_answer_echoes_the_headers(client, placer, name):
    client.decide(task("running", 8))
    client.decide(task("waiting", 8))
    headers = [
        ("rackfit-type", b"event"),
        ("kafka_correlationId", b"\xff7"),
        ("traceparent", b"00-a"),
    ]
    finish = Event(finish={"task": "running"}).SerializeToString()
    client.producer.produce(f"{client.prefix}.requests", finish, headers=headers)
    answer, consequence = client.replies.take(2)
    echoed = [header for header in answer.headers() if header[0] != "rackfit-event"]
    assert (answer.key(), echoed) == (b"running", headers[1:])
    assert (consequence.key(), consequence.headers()) == (b"waiting", None)

    placer.stop()
    assert placer.process.returncode == 0
    logged = next(line for line in log_lines(placer) if line.get("state") == "FINISHED")
    assert (logged["pool"], logged["task"], logged["correlation_id"]) == (name, "running", "\\xff7")


def test_a_time_limit_ends_a_task_with_no_event_and_the_journal_replays_it(client):
    stamped = Event(time={"seconds": 1}, submit=request(task("short", 8, timeLimitSeconds=1)))
    client.producer.produce(
        f"{client.prefix}.requests", stamped.SerializeToString(), headers={"rackfit-type": "event"}
    )
    placed, ended = replies = client.take_replies(2)
    assert abs(placed.time.seconds - time.time()) < 60
    assert (ended.state, to_ns(ended.time)) == (State.TIMEOUT, to_ns(placed.time) + 10**9)

    journal = client.reader(f"{client.prefix}.journal")
    records = journal.take_until(lambda record: Event.FromString(record.value()).HasField("tick"))
    engine = Engine()
    outcomes = [
        each for record in records for each in engine.apply(Event.FromString(record.value()))
    ]
    assert [outcome.reply for outcome in outcomes] == replies


def test_a_tombstone_removes_the_node_and_queues_its_task_again(client):
    client.decide(task("moved"))
    client.producer.produce(f"{client.prefix}.nodes", None, "n1")
    (reply,) = client.take_replies(1)
    assert (brief(reply), reply.attempt) == ("QUEUED NoNodeFits", 2)


def test_bad_records_become_dead_letters_once_and_the_next_is_served(client, placer):
    as_event = {"rackfit-type": "event"}
    good = request(task("good")).SerializeToString()
    negative = node("n2", cpus=-1).SerializeToString()
    bad = [
        ("nodes", "n2", negative, {}, "allocatableResource.milliCPU"),
        ("nodes", "other", node("n2").SerializeToString(), {}, "is not the value's name"),
        ("nodes", b"\xff", negative, {}, "not UTF-8"),
        ("requests", "k", b"\xff\xff\xff", {}, "not a protobuf ServerRequest"),
        ("requests", "k", None, {}, "no value"),
        ("requests", "k", add_qos("x").SerializeToString(), as_event, "this is addQos"),
        ("requests", "k", good, {"rackfit-type": "json"}, "'json'"),
        ("requests", "k", good, {"kafka_correlationId": "x" * 2000}, "longer than the limit"),
    ]
    for topic, key, value, headers, _ in bad:
        client.producer.produce(f"{client.prefix}.{topic}", value, key, headers=headers)
        client.flush()
    assert brief(client.decide(task("good"))) == "PLACED n1"
    letters = client.reader(f"{client.prefix}.dead-letters")
    for letter, (_, _, value, _, cause) in zip(letters.take(len(bad)), bad, strict=True):
        assert letter.value() == value
        assert cause in dict(letter.headers())["rackfit-cause"].decode()

    placer.kill()
    placer.start()
    client.producer.produce(f"{client.prefix}.requests", b"\xfflast")
    assert letters.take(1)[0].value() == b"\xfflast"


def test_a_bad_qos_change_is_answered_and_kept(client):
    letters = client.reader("rackfit.qos-dead-letters", from_end=True)
    assert "this is status" in client.change_qos(Event(status={"task": "t"})).error
    assert Event.FromString(letters.take(1)[0].value()).status.task == "t"


def test_the_largest_task_is_answered_and_restored(client, placer):
    cards = [{"name": "m" * 128}] * 1024
    zones = [{"id": 1000 + z, "milliCPU": 10**6, "gpus": range(z, 1024, 4)} for z in range(4)]
    client.put_nodes([node(f"{n:x}" * 253, 4000, cards=cards, numa=zones) for n in range(8)])
    wanted = task("x" * 1024, members=1024, gpu={"count": 8}, command=["c" * 129_000])
    client.submit(wanted)
    (reply,) = client.take_replies(1)
    assert len(reply.placements) == 1024
    placer.kill()
    placer.start()
    assert client.decide(wanted) == reply


def test_state_of_a_newer_format_stops_the_service(cluster, client, placer, name):
    placer.stop()
    client.producer.produce(f"{client.prefix}.state", b"", "new", headers={"rackfit-format": "99"})
    client.flush()
    run = rackfit("serve", "placer", "--bootstrap", cluster.bootstrap, "--pool", name)
    assert run.returncode == 1
    assert "format '99'" in run.stderr
