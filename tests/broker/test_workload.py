"""A whole cluster's workload, from a separate client, against what a replay decides."""

import json
import signal
import socket
import subprocess
import sys

import pytest
from google.protobuf.json_format import ParseDict

from harness import workloads
from harness.auditor import Auditor
from harness.client import Client
from harness.events import ROOT, add_qos, brief, needs_shared, request
from harness.processes import rackfit, serving, up
from rackfit.formats.eventlog import json_line
from rackfit_proto import Event, Outcome, QosResult, State
from tests.support.sizes import only_thorough


@pytest.fixture(
    scope="module", params=["generated", pytest.param("openb", marks=[needs_shared, only_thorough])]
)
def workload(request):
    nodes, tasks = getattr(workloads, request.param)()
    return nodes, tasks, replayed(nodes, tasks)


def replayed(nodes, tasks):
    events = [
        *(Event(node=each) for each in nodes),
        *(Event(submit=request(each)) for each in tasks),
    ]
    run = rackfit("replay", "-", "--json", input="\n".join(map(json_line, events)))
    return [
        decided(ParseDict(json.loads(line), Outcome()).reply) for line in run.stdout.splitlines()
    ]


def decided(reply):
    return reply.task, brief(reply), [(seat.node, list(seat.gpus)) for seat in reply.placements]


def check(client, replies, workload):
    nodes, tasks, expected = workload
    auditor = Auditor()
    auditor.nodes = {each.name: each for each in nodes}
    assert sum(map(auditor.see_reply, replies)) > len(tasks) / 2
    assert [reply.task for reply in replies] == [each.name for each in tasks]
    assert list(map(decided, replies)) == expected
    # The next reply answers this, so none came twice at the end.
    client.report("status", "no such task")
    assert client.take_replies(1)[0].state == State.UNKNOWN


def test_each_task_gets_one_answer_and_it_is_replays(workload, tmp_path):
    nodes, tasks, _ = workload
    with up(tmp_path) as (_, bootstrap, _), Client(bootstrap) as client:
        client.put_nodes(nodes)
        for each in tasks:
            client.submit(each)
        check(client, client.take_replies(len(tasks)), workload)


@only_thorough  # The short chaos run kills both services too.
def test_killing_each_service_midway_loses_and_doubles_nothing(workload, own_broker, tmp_path):
    nodes, tasks, _ = workload
    bootstrap, changes = own_broker.cluster.bootstrap, 3000
    with (
        serving("qos", bootstrap, tmp_path) as qos,
        serving("placer", bootstrap, tmp_path) as placer,
        Client(bootstrap) as client,
    ):
        client.put_nodes(nodes)
        for each in tasks:
            client.submit(each)
        replies = []
        for _ in range(2):
            replies += client.take_replies(len(tasks) // 4)
            placer.kill()
            assert placer.output().count('"reply"') < len(tasks)
            placer.start()

        # An add that was applied twice would be refused the second time.
        results = client.reader("rackfit.qos-results")
        for number in range(changes):
            client.producer.produce(
                "rackfit.qos-changes", add_qos(f"q{number}").SerializeToString()
            )
        answered = results.take(1)
        qos.kill()
        qos.start()
        answered += results.take(changes - 1)
        assert [QosResult.FromString(each.value()) for each in answered] == [
            QosResult(names=[f"q{number}"]) for number in range(changes)
        ]
        check(client, replies + client.take_replies(len(tasks) - len(replies)), workload)


def test_up_serves_the_example_stops_cleanly_and_keeps_its_state(tmp_path):
    example = ROOT / "examples" / "small-cluster.jsonl"
    with up(tmp_path) as (process, bootstrap, grpc):
        assert (
            rackfit("send", example, "--bootstrap", bootstrap).stdout
            == rackfit("replay", example).stdout
        )
        assert rackfit("health", "--grpc", grpc).returncode == 0
        assert "Another `rackfit up`" in rackfit("up", "--dir", tmp_path, "--grpc-port", 0).stderr
        assert (
            "no topic rackfit.typo."
            in rackfit("send", example, "--bootstrap", bootstrap, "--pool", "typo").stderr
        )
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    host, port = bootstrap.split(":")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))

    with up(tmp_path) as (_, bootstrap, _):
        status = json_line(Event(status={"task": "train"}))
        answer = rackfit("send", "-", "--json", "--bootstrap", bootstrap, input=status)
        assert json.loads(answer.stdout)["reply"]["name"] == "big-1"


def test_the_client_in_the_docs_gets_a_placement(own_broker, tmp_path):
    bootstrap = own_broker.cluster.bootstrap
    code = (ROOT / "docs" / "topics.md").read_text().split("```python")[1].split("```")[0]
    with serving("placer", bootstrap, tmp_path):
        command = [sys.executable, "-c", code.replace("127.0.0.1:9092", bootstrap)]
        assert subprocess.check_output(command, text=True, timeout=60) == "n1\n"
