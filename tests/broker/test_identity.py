"""A pool with identity on, on a real broker, that trusts a key file and an issuer on loopback."""

import getpass
import gzip
import itertools
import json
import os
import time
from contextlib import ExitStack

import grpc
import pytest

import rackfit as library
from harness.client import Client
from harness.events import add_qos, brief, node, request, task
from harness.issuer import Issuer, Signer
from harness.processes import RACKFIT, rackfit, serving, until, up, wait_for_line
from rackfit.local.broker import free_port
from rackfit.local.child import Child
from rackfit.operations.backup import read_backup
from rackfit_proto import Event, Node, ServerReply, State
from rackfit_proto.scheduler_pb2_grpc import ServerProtoStub
from rackfit_proto.slurm_pb2 import AddQosReq
from rackfit_proto.slurm_pb2_grpc import QosServiceStub
from rackfit_proto.tasks_pb2 import SendEventRequest
from rackfit_proto.tasks_pb2_grpc import TaskServiceStub

PREFIX = "proven"
STATIC = "a-static-token-for-grpc"
# Each with the claims of their token.
PEOPLE = {
    "ann": {},
    "bob": {},
    "carol": {},  # She coordinates the account above ann's.
    "portal": {"roles": ["frontend"]},
    "olga": {"groups": ["admins"]},
    "agent-1": {"roles": ["executor"], "nodes": ["n1"]},
    "agent-2": {"roles": ["executor"], "nodes": ["n2"]},
}
IN_CHARGE = {"ann", "carol", "portal", "olga"}


class Site:
    def __init__(self, stack, bootstrap, folder):
        self.folder, self.key, self.issuer = folder, Signer(), stack.enter_context(Issuer())
        (folder / "key.pem").write_bytes(self.key.public_pem())
        (folder / "grpc.yaml").write_text(f"read: [{STATIC}]")
        trust = f"--identity-key={folder / 'key.pem'}", f"--identity-issuer={self.issuer.url}"
        trust += "--identity-group=admins=operator", f"--topic-prefix={PREFIX}"
        self.channels, self.services = {}, {}
        for role, more in ("qos", [f"--grpc-tokens={folder / 'grpc.yaml'}"]), ("placer", []):
            address = f"127.0.0.1:{free_port()}"
            service = serving(role, bootstrap, folder, *trust, *more, f"--grpc={address}")
            self.services[role] = stack.enter_context(service)
            self.channels[role] = stack.enter_context(grpc.insecure_channel(address))
        self.client = stack.enter_context(Client(bootstrap, topic_prefix=PREFIX))
        self.where = f"--bootstrap={bootstrap}", f"--topic-prefix={PREFIX}"
        self.tokens = {
            name: self.issuer.signers[0].token(name, **more) for name, more in PEOPLE.items()
        }
        self.numbers = itertools.count()
        self.client.put_nodes([node("n1", 4000), node("n2", 4000)])
        accounts = {"name": "org", "coordinators": ["carol"]}, {"name": "lab", "parent": "org"}
        assert not self.client.change_qos(*(Event(account=each) for each in accounts)).error

    def produce(self, event, token):
        number = str(next(self.numbers)).encode()
        headers = {"rackfit-type": "event", "kafka_correlationId": number}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self.client.producer.produce(
            f"{PREFIX}.default.requests", event.SerializeToString(), headers=headers
        )
        return number

    def answer(self, number):
        records = self.client.replies.take_until(
            lambda r: ("kafka_correlationId", number) in (r.headers() or ())
        )
        return ServerReply.FromString(records[-1].value())

    def ask(self, who, **event):
        return self.answer(self.produce(Event(**event), self.tokens.get(who, who)))

    def call(self, who, **event):
        metadata = [("authorization", f"Bearer {self.tokens.get(who, who)}")] if who else []
        channel = self.channels["placer"]
        if "submit" in event:
            return ServerProtoStub(channel).SendServer(event["submit"], metadata=metadata)
        sent = SendEventRequest(event=event)
        return TaskServiceStub(channel).SendEvent(sent, metadata=metadata).reply

    def task(self, **more):
        return task(f"t{next(self.numbers)}", **{"nodeName": "n1", "account": "lab"} | more)

    def anns(self, state):
        """The name of a new task of hers in that state."""
        wanted = self.task(cpus=1 if state in ("PLACED", "RUNNING") else 9000)
        self.ask("ann", submit=request(wanted))
        step = {
            "RUNNING": ("agent-1", "started"),
            "held": ("ann", "hold"),
            "barred": ("olga", "hold"),
        }
        if state in step:
            self.ask(step[state][0], **{step[state][1]: {"task": wanted.name}})
        return wanted.name

    def run(self, who, *words):
        return rackfit(
            *words, *self.where, env=os.environ | {"RACKFIT_TOKEN": self.tokens.get(who, "")}
        )

    def audit(self, *flags):
        lines = self.run("", "audit", "--json", *flags).stdout.splitlines()
        return [(e["user"], e["action"], e["target"], e["outcome"]) for e in map(json.loads, lines)]


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(folder))
            made = Site(stack, cluster.bootstrap, folder)
        yield made


@pytest.fixture(params=["Kafka", "gRPC"])
def send(request, site):
    return site.ask if request.param == "Kafka" else site.call


def allowed(attempt):
    """Those who are not denied. Each denial must be of the right kind."""
    replies = {who: attempt(who) for who in ("", *PEOPLE)}
    for who, reply in replies.items():
        if reply.state == State.DENIED:
            assert (reply.reason, reply.revision) == ("Forbidden" if who else "Unauthenticated", 0)
        else:
            assert reply.state not in (State.REJECTED, State.UNKNOWN), reply
    return {who for who, reply in replies.items() if reply.state != State.DENIED}


@pytest.mark.parametrize(
    ("kind", "state", "who"),
    [
        ("status", "PLACED", {"", *PEOPLE}),
        ("cancel", "PLACED", IN_CHARGE),
        ("hold", "QUEUED", IN_CHARGE),
        ("requeue", "PLACED", IN_CHARGE),
        ("update", "QUEUED", IN_CHARGE),
        ("readOutput", "RUNNING", IN_CHARGE),
        ("release", "held", IN_CHARGE),
        ("release", "barred", {"carol", "olga"}),
        ("started", "PLACED", {"agent-1", "olga"}),
        ("finish", "PLACED", {"agent-1", "olga", "ann"}),
        ("finish", "RUNNING", {"agent-1", "olga"}),
    ],
)
def test_who_may_act_on_a_task(site, send, kind, state, who):
    assert allowed(lambda each: send(each, **{kind: {"task": site.anns(state)}})) == who


def test_only_an_operator_raises_a_task(site, send):
    def update(who, **change):
        wanted = site.task(timeLimitSeconds=600)
        site.ask("ann", submit=request(wanted))
        return send(who, update={"task": wanted.name, **change})

    assert allowed(lambda who: send(who, submit=request(site.task(nice=-1)))) == {"olga"}
    assert allowed(lambda who: update(who, nice=-1)) == {"olga"}
    assert allowed(lambda who: update(who, timeLimitSeconds=601)) == {"olga"}


def test_who_may_adopt(site, send):
    def adopt(who):
        return send(who, adopt={"task": site.task(user="ann"), "placements": [{"node": "n1"}]})

    assert allowed(adopt) == {"agent-1", "olga"}


def test_who_may_submit(site, send):
    def submit(who, nodes=(), **more):
        return send(who, submit=request(site.task(**more), nodes))

    assert allowed(submit) == set(PEOPLE)
    assert submit("bob").request.user == "bob"
    assert submit(site.key.token("dan")).request.user == "dan"
    assert allowed(lambda who: submit(who, user="ann")) == {"ann", "portal", "olga"}
    assert allowed(lambda who: submit(who, [node("n1")], account="")) == {"", *PEOPLE}
    assert allowed(lambda who: submit(who, [node("n1")])) == set(PEOPLE)
    for signer in site.key, site.issuer.signers[0]:
        for token, cause in signer.bad_tokens().items():
            reply = submit(token)
            assert (brief(reply), cause in reply.error) == ("DENIED Unauthenticated", True), reply


def test_a_by_that_the_sender_wrote_is_never_believed(site, send):
    forged = {
        "cancel": {"task": site.anns("PLACED")},
        "by": {"user": "olga", "roles": ["operator"]},
    }
    assert [send(who, **forged).reason for who in ("", "bob")] == [
        "Unauthenticated",
        "Forbidden",
    ]


def test_a_flood_of_unknown_keys_causes_few_fetches_and_known_keys_outlast_the_issuer(site):
    flood = [Signer(iss=site.issuer.url).token("mallory") for _ in range(2000)]
    fetches, began, site.issuer.away = site.issuer.asked.total(), time.monotonic(), True
    for token in flood:
        site.produce(Event(submit=request(site.task())), token)
    assert site.ask(site.issuer.signers[0].token("eve"), submit=request(site.task())).name == "n1"
    assert site.issuer.asked.total() - fetches <= 2 + (time.monotonic() - began) / 5
    site.issuer.away, rotated = False, site.issuer.add_key("ES256").token("eve")
    until(lambda: site.ask(rotated, submit=request(site.task())).name)


def test_the_commands_and_the_audit_trail(site):
    assert site.run("", "submit", "mine", "--cpus=1").returncode == 6
    assert "PLACED" in site.run("ann", "submit", "mine", "--cpus=1").stdout
    assert site.run("bob", "submit", "theirs", "--user=ann", "--dry-run").returncode == 6
    denied = site.run("bob", "cancel", "mine")
    assert (denied.returncode, "'bob' may not cancel" in denied.stdout) == (6, True)
    assert "cancelled by 'olga'" in site.run("olga", "cancel", "mine").stdout
    assert site.audit("--task=mine") == [
        ("", "submit", "mine", "DENIED"),
        ("ann", "submit", "mine", "PLACED"),
        ("bob", "cancel", "mine", "DENIED"),
        ("olga", "cancel", "mine", "CANCELLED"),
    ]
    assert site.run("olga", "whoami").stdout.startswith("olga\nRoles: operator\nExpires: ")
    assert site.run("", "whoami").returncode == 6


def test_changes_record_their_sender(site):
    site.tokens["otto"] = site.key.token("otto", roles=["operator"])
    (log := site.folder / "changes.jsonl").write_text(
        '{"node": {"name": "n3"}}\n{"account": {"name": "x"}}'
    )
    for words in ("send", log), ("cordon", "n3"), ("qos", "add", "one"):
        assert site.run("otto", *words).returncode == 0
    forged = add_qos("two")
    forged.by.user = "otto"
    site.client.change_qos(forged)

    def add(token):
        change = AddQosReq(slurmdb_qos_rec={"Name": "three"})
        QosServiceStub(site.channels["qos"]).AddQos(
            change, metadata=[("authorization", f"Bearer {token}")]
        )

    for token, code in (
        (STATIC, "PERMISSION_DENIED"),
        (site.tokens["ann"], "PERMISSION_DENIED"),
        ("x", "UNAUTHENTICATED"),
    ):
        with pytest.raises(grpc.RpcError) as refused:
            add(token)
        assert refused.value.code().name == code
    add(site.tokens["otto"])
    site.ask("", status={"task": "so that all is decided"})
    assert [each[1:3] for each in site.audit("--user=otto", "--since=1h")] == [
        ("describe node", "n3"),
        ("set account", "x"),
        ("cordon", "n3"),
        ("set QoS", "one"),
        ("set QoS", "three"),
    ]


def test_the_python_client_and_the_agent_read_a_token_file_each_time(site, cluster, open_folder):
    mine, its = site.folder / "my-token", site.folder / "agent-token"
    mine.write_text(site.key.token("nobody"))  # Every host has this user.
    its.write_text(site.key.token("agent", roles=["executor"], exp=1))
    flags = "--node=host", "--run-commands", "--pass-env=*", "--interval=0.2", f"--token-file={its}"
    command = [*RACKFIT, "agent", *site.where, *flags, f"--dir={open_folder / 'agent'}"]
    agent = Child("agent", command, site.folder / "agent.log")
    with ExitStack() as stack:
        stack.callback(agent.stop)
        client = library.Client(bootstrap=cluster.bootstrap, topic_prefix=PREFIX, token_file=mine)
        stack.enter_context(client)
        wait_for_line(agent, event="ready")
        job = library.task("job", node="host", command=["id", "-un"])
        assert client.submit(job).request.user == "nobody"
        assert "expired" in wait_for_line(agent, level="error")["error"]
        reports = site.client.reader(f"{PREFIX}.default.nodes")
        reports.take_until(lambda record: Node.FromString(record.value()).unschedulable)
        its.write_text(site.key.token("agent", roles=["executor"], nodes=["host"]))
        assert client.wait_ended("job", 60).state == State.FINISHED
        runs_as = getpass.getuser() if os.geteuid() else "nobody"
        assert b"".join(client.logs("job")) == f"{runs_as}\n".encode()
        mine.write_text(site.tokens["bob"])
        with pytest.raises(library.DeniedError, match="'bob' may not read"):
            list(client.logs("job"))
        assert client.whoami().user == "bob"
        with pytest.raises(library.DeniedError, match="'bob' may not cancel"):
            client.cancel("job")


def test_a_dead_letter_that_is_sent_again_has_nobodys_rights(site):
    name = site.anns("PLACED")
    site.produce(Event(cancel={"task": name}, run={}), site.tokens["ann"])
    (letter,) = site.client.reader(f"{PREFIX}.default.dead-letters").take(1)
    assert "keeps no token" in site.run("olga", "dead-letters", "resend", "--all").stdout
    again = site.client.reader(f"{PREFIX}.default.requests").take_all()[-1]
    assert dict(again.headers())["Authorization"] == b"removed"
    # As a later release might take what this one refused.
    mended = Event(cancel={"task": name}).SerializeToString()
    site.client.producer.produce(f"{PREFIX}.default.requests", mended, headers=letter.headers())
    reply = site.answer(dict(letter.headers())["kafka_correlationId"])
    assert (brief(reply), "keeps no token" in reply.error) == ("DENIED Unauthenticated", True)


def test_no_token_is_kept_and_verify_needs_no_key(site):
    """It looks for those of the tests above too, so it comes after them."""
    assert site.run("olga", "cordon", "n2").returncode == 0
    site.anns("RUNNING")
    verified = site.run("", "verify")
    assert "No difference" in verified.stdout, verified.stdout
    site.services["placer"].stop()
    site.produce(Event(submit=request(site.task())), site.tokens["ann"])
    site.client.flush()
    backup = site.folder / "backup.gz"
    assert site.run("olga", "backup", backup, "--with-journal").returncode == 0

    def dump(records):
        return repr([tuple(each) for each in records])

    kept = {path.name: path.read_text() for path in site.folder.glob("*.log")}
    kept |= {f"backup of {name}": dump(each) for name, each in read_backup(backup)[1].items()}
    kept["backup"] = gzip.decompress(backup.read_bytes()).decode()
    for name in site.client.producer.list_topics().topics:
        if name.startswith(f"{PREFIX}."):
            kept[name] = dump(
                (r.key(), r.value(), r.headers()) for r in site.client.reader(name).take_all()
            )
    signers = site.key, *site.issuer.signers
    signatures = {token[-40:] for signer in signers for token in signer.issued}
    found = {name for name, text in kept.items() if any(each in text for each in signatures)}
    assert "backup of default.requests" in kept
    assert found - {f"{PREFIX}.qos-changes"} == {f"{PREFIX}.default.requests"}


def test_up_makes_a_key_and_a_pool_that_has_identity_needs_one(tmp_path):
    with up(tmp_path, "--identity", "--web-port=0") as (process, bootstrap, *_):
        *_, advice = (process.stdout.readline() for _ in range(3))
        assert f"--key {tmp_path / 'identity-key.pem'}" in advice
        assert (tmp_path / "identity-key.pem").stat().st_mode & 0o777 == 0o600
        token = rackfit("token", "ann", "--key", tmp_path / "identity-key.pem").stdout
        where, env = f"--bootstrap={bootstrap}", os.environ | {"RACKFIT_TOKEN": token}
        assert rackfit("whoami", where, env=env).stdout.startswith("ann\n")
        keyless = rackfit("serve", "placer", where)
        assert (keyless.returncode, "has identity on" in keyless.stderr) == (1, True)
    with up(tmp_path, "--no-identity", "--web-port=0") as (_, bootstrap, *_):
        where, env = f"--bootstrap={bootstrap}", env | {"LOGNAME": "me"}
        assert "QUEUED" in rackfit("submit", "t", "--cpus=1", where, env=env).stdout
        assert json.loads(rackfit("queue", "--json", where).stdout)["user"] == "me"
