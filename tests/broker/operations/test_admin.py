"""Dead letters, backups and the largest transactions."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.client import Client
from harness.events import add_qos, brief, modify_qos, node, request, task
from harness.processes import log_lines, rackfit, serving
from rackfit_proto import State
from tests.support.sizes import sized


@pytest.fixture
def client(cluster, placer, name):
    with Client(cluster.bootstrap, name) as client:
        yield client


def test_dead_letters_are_listed_with_their_causes_and_sent_again(cluster, client, name):
    where = f"--bootstrap={cluster.bootstrap}", f"--pool={name}"
    client.producer.produce(f"{client.prefix}.nodes", node("n1", cpus=-1).SerializeToString(), "n1")
    client.put_nodes([node("n1")])
    value = request(task("typed")).SerializeToString()
    client.producer.produce(
        f"{client.prefix}.requests", value, "\x1b[2J", headers={"rackfit-type": "json"}
    )
    letters = client.reader(f"{client.prefix}.dead-letters")
    stale, typed = letters.take(2)

    assert "\\x1b[2J" in rackfit("dead-letters", "list", *where).stdout
    listed = map(json.loads, rackfit("dead-letters", "list", "--json", *where).stdout.splitlines())
    assert [(each["letter"], each["source"], each["cause"].split()[0]) for each in listed] == [
        (stale.offset(), f"{client.prefix}.nodes@0", "allocatableResource.milliCPU"),
        (typed.offset(), f"{client.prefix}.requests@0", "The"),
    ]
    run = rackfit("dead-letters", "resend", "--all", *where)
    assert run.returncode == 1
    assert "was not sent. It would replace a later record" in run.stdout
    again = client.reader(f"{client.prefix}.requests").take(2)[1]
    assert (again.key(), again.value()) == (b"\x1b[2J", value)
    assert again.headers() == [("rackfit-type", b"json")]
    assert "holds no letter 99" in rackfit("dead-letters", "resend", 99, *where).stderr


def test_a_restored_backup_has_the_bookings_the_catalogue_and_the_undecided(
    cluster, name, tmp_path
):
    bootstrap, file = cluster.bootstrap, tmp_path / "backup.jsonl.gz"
    old, new = (f"--topic-prefix={name}{suffix}" for suffix in "ab")
    with (
        serving("qos", bootstrap, tmp_path, old),
        serving("placer", bootstrap, tmp_path, old) as placer,
        Client(bootstrap, topic_prefix=f"{name}a") as client,
    ):
        client.change_qos(add_qos("team", Grp_cpus=10))
        client.put_nodes([node("n1"), node("n2")])
        running = client.decide(task("running", 8, qos="team"))
        placer.stop()
        client.producer.produce(f"{client.prefix}.nodes", None, "n2")
        client.submit(task("undecided", 2, qos="team"))
        client.flush()
        assert rackfit("backup", file, "--bootstrap", bootstrap, old).returncode == 0
    assert "holds records already" in rackfit("restore", file, "--bootstrap", bootstrap, old).stderr

    assert rackfit("restore", file, "--bootstrap", bootstrap, new).returncode == 0
    with (
        serving("qos", bootstrap, tmp_path, new),
        serving("placer", bootstrap, tmp_path, new),
        Client(bootstrap, topic_prefix=f"{name}b") as client,
    ):
        assert brief(client.take_replies(1)[0]) == "QUEUED Resources"
        assert client.decide(task("running", 8, qos="team")) == running
        assert brief(client.decide(task("large", 4, qos="team"))) == "QUEUED QOSGrpCpuLimit"
        assert client.change_qos(modify_qos("team", Grp_cpus=20)).error == ""


def test_a_busy_pools_journal_goes_on_from_its_backup(cluster, name, tmp_path):
    bootstrap, file = cluster.bootstrap, tmp_path / "backup.jsonl.gz"
    old, new = (f"--topic-prefix={name}{suffix}" for suffix in "ab")
    with (
        serving("qos", bootstrap, tmp_path, old),
        serving("placer", bootstrap, tmp_path, old),
        Client(bootstrap, topic_prefix=f"{name}a") as client,
        ThreadPoolExecutor() as threads,
    ):
        client.decide(task("first"))
        saving = threads.submit(
            rackfit, "backup", file, "--with-journal", "--bootstrap", bootstrap, old
        )
        while not saving.done():
            client.decide(task("first"))
        assert saving.result().returncode == 0
    assert rackfit("restore", file, "--bootstrap", bootstrap, new).returncode == 0
    with (
        serving("placer", bootstrap, tmp_path, new),
        Client(bootstrap, topic_prefix=f"{name}b") as client,
    ):
        client.submit(task("later"))
        while client.take_replies(1)[0].task != "later":
            pass
    journal = rackfit("journal", "--bootstrap", bootstrap, new)
    assert journal.returncode == 0, journal.stderr
    assert '"first"' in journal.stdout
    assert '"later"' in journal.stdout


def test_one_event_can_set_off_a_flood_of_replies(client, placer, name):
    count = sized(20_000, 100_000)
    client.change_qos(add_qos(name, Grp_jobs=0))
    client.put_nodes([node("n1", cpus=count)])
    for number in range(count):
        client.submit(task(f"t{number}", qos=name))
        if number % 10_000 == 0:
            client.flush()
    client.replies.take(count)
    client.change_qos(modify_qos(name, Grp_jobs=count))
    assert {reply.state for reply in client.take_replies(count)} == {State.PLACED}
    assert [line["term"] for line in log_lines(placer) if line["event"] == "ready"] == [1]
