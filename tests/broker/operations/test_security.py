"""A real broker with SASL_SSL and ACLs, where each role has only what `rackfit acls` prints."""

import asyncio
import base64
import json
import os
import subprocess
import time
from contextlib import ExitStack

import grpc
import pytest
from aiokafka import conn
from aiokafka.errors import AuthenticationFailedError
from confluent_kafka import KafkaError
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from grpc_reflection.v1alpha import reflection_pb2

from harness.client import Client
from harness.events import add_qos, brief, node, request, task
from harness.processes import RACKFIT, rackfit, wait_for_line
from rackfit.live.connection import find_cluster
from rackfit.local.broker import HOST, Broker, free_port
from rackfit.local.child import Child
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.kafka.reader import read_table
from rackfit_proto import Event, scheduler_pb2_grpc, slurm_pb2, slurm_pb2_grpc

ROLES = "placer", "qos", "submitter", "executor", "operator", "viewer"
TOKENS = {access: f"{access}-token-of-the-test" for access in ("read", "submit", "admin")}
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
OAUTH_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
ACL_FLAGS = "--with-grpc", "--pool=default", "--pool=other"
OPERATIONS = {"DescribeConfigs": "DESCRIBE_CONFIGS", "AlterConfigs": "ALTER_CONFIGS"}


def password(role):
    return f"secret-of-{role}"


def viewers_token(age_s=60):
    """Unsigned, which is what a broker takes unless it is given a validator."""
    issued = int(time.time()) - age_s
    parts = {"alg": "none"}, {"sub": "viewer", "iat": issued, "exp": issued + 600}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return b".".join([*encoded, b""]).decode()


def expired_token():
    return viewers_token(age_s=3600)


class Secured:
    def __init__(self, folder, stack):
        self.folder, self.cert, self.key = folder, folder / "cert.pem", folder / "key.pem"
        self.bootstrap = f"{HOST}:{free_port()}"
        self._make_certificate()
        broker = self._start_broker()
        stack.callback(broker.kill)
        asyncio.run(broker.wait_until_ready())
        self.admin = AdminClient({"bootstrap.servers": broker.cluster.bootstrap})
        self._grant(self.admin)
        (folder / "tokens.yaml").write_text(json.dumps({k: [v] for k, v in TOKENS.items()}))
        self.services = {role: self._serve(role, stack) for role in ("qos", "placer")}

    def _make_certificate(self):
        make = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={HOST}".split()
        make += "-addext", f"subjectAltName=IP:{HOST}", "-keyout", self.key, "-out", self.cert
        subprocess.run(make, check=True, capture_output=True)
        (self.folder / "both.pem").write_text(self.key.read_text() + self.cert.read_text())

    def _start_broker(self):
        inner, controller = free_port(), f"{HOST}:{free_port()}"
        listeners = f"PLAINTEXT://{HOST}:{inner},SASL_SSL://{self.bootstrap}"
        jaas = "listener.name.sasl_ssl.%s.sasl.jaas.config"
        settings = {
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "both.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN,OAUTHBEARER",
            jaas % "plain": f'{PLAIN_MODULE} required user_operator="{password("operator")}";',
            jaas % "scram-sha-512": f"{SCRAM_MODULE} required;",
            jaas % "scram-sha-256": f"{SCRAM_MODULE} required;",
            jaas % "oauthbearer": f'{OAUTH_MODULE} required unsecuredLoginStringClaim_sub="b";',
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",  # The broker itself, and this setup.
        }
        return Broker(self.folder, inner, settings)

    def _grant(self, admin):
        for mechanism in ScramMechanism.SCRAM_SHA_512, ScramMechanism.SCRAM_SHA_256:
            how = ScramCredentialInfo(mechanism, 4096)
            users = [UserScramCredentialUpsertion(r, how, password(r).encode()) for r in ROLES]
            for done in admin.alter_user_scram_credentials(users).values():
                done.result()
        bindings = [
            AclBinding(
                acl["resource"].replace("-", "_").upper(),
                acl["name"],
                "PREFIXED" if acl["prefixed"] else "LITERAL",
                acl["principal"],
                "*",
                OPERATIONS.get(operation, operation.upper()),
                "ALLOW",
            )
            for role in ROLES
            for printed in [rackfit("acls", role, "--principal", role, "--json", *ACL_FLAGS)]
            for acl in map(json.loads, printed.stdout.splitlines())
            for operation in acl["operations"]
        ]
        for done in admin.create_acls(bindings).values():
            done.result()

    def config(self, role, **changes):
        settings = {"bootstrap": self.bootstrap, "tls-ca": str(self.cert), "sasl-user": role}
        settings |= {"sasl-password": password(role), **changes}
        path = self.folder / f"{role}-{len(changes)}.yaml"
        path.write_text(json.dumps(settings))
        return f"--config={path}"

    def _serve(self, role, stack):
        port = free_port()
        flags = [f"--grpc={port}", f"--grpc-cert={self.cert}", f"--grpc-key={self.key}"]
        flags += f"--grpc-tokens={self.folder / 'tokens.yaml'}", "--log-level=debug"
        mechanism = "SCRAM-SHA-256" if role == "qos" else "SCRAM-SHA-512"
        command = [*RACKFIT, "serve", role, self.config(role), f"--sasl-mechanism={mechanism}"]
        service = Child(role, [*command, *flags], self.folder / f"{role}.log")
        stack.callback(service.kill)
        wait_for_line(service, event="ready")
        service.grpc = f"{HOST}:{port}"
        return service

    def client(self, role):
        security = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(self.cert)}
        security |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": role}
        return Client(self.bootstrap, security={**security, "sasl.password": password(role)})

    def channel(self, role):
        trust = grpc.ssl_channel_credentials(self.cert.read_bytes())
        return grpc.secure_channel(self.services[role].grpc, trust)


@pytest.fixture(scope="module")
def secured(java, tmp_path_factory):
    with ExitStack() as stack:
        yield Secured(tmp_path_factory.mktemp("secured"), stack)


def test_each_role_can_do_its_work(secured, tmp_path):
    operator = secured.config("operator", **{"sasl-mechanism": "PLAIN"})
    with secured.client("executor") as executor, secured.client("submitter") as submitter:
        executor.put_nodes([node("n1")])
        assert rackfit("qos", "add", "team", "GrpJobs=1", operator).returncode == 0
        assert brief(submitter.decide(task("job", qos="team"))) == "PLACED n1"
        executor.report("finish", "job")
        assert brief(executor.take_replies(2)[1]) == "FINISHED"
    assert rackfit("dead-letters", "list", operator).returncode == 0
    assert rackfit("backup", tmp_path / "backup.gz", operator).returncode == 0
    assert "team" in rackfit("qos", "list", secured.config("viewer")).stdout
    deadline = time.monotonic() + 60
    while "team" not in (usage := rackfit("usage", secured.config("viewer"))).stdout:
        assert time.monotonic() < deadline, usage.stderr


@pytest.mark.parametrize(
    "topic", ["qos-changes", "qos", "default.state", "default.replies", "default.nodes"]
)
def test_a_submitter_cannot_write_changes_state_or_replies(secured, topic):
    errors = []
    with secured.client("submitter") as submitter:
        value = add_qos("mine").SerializeToString()
        submitter.producer.produce(
            f"rackfit.{topic}", value, "key", on_delivery=lambda error, _: errors.append(error)
        )
        submitter.flush()
    assert [error.code() for error in errors] == [KafkaError.TOPIC_AUTHORIZATION_FAILED]


def test_a_reply_topic_that_may_not_be_written_is_found_before_any_request(secured, tmp_path):
    secured.admin.create_topics([NewTopic("theirs", 1, 1)])["theirs"].result()
    seen = [
        AclBinding("TOPIC", "theirs", "LITERAL", "User:placer", "*", operation, "ALLOW")
        for operation in ("DESCRIBE", "DESCRIBE_CONFIGS")
    ]
    for done in secured.admin.create_acls(seen).values():
        done.result()
    command = [*RACKFIT, "serve", "placer", secured.config("placer"), "--pool=other"]
    placer = Child("placer", [*command, "--reply-topic=theirs"], tmp_path / "placer.log")
    try:
        line = wait_for_line(placer, level="warning", after={"phase": "taking-over"})
    finally:
        placer.kill()
    assert "TopicAuthorizationFailedError({'theirs'})" in line["error"]


async def test_oauthbearer_goes_through_a_provider(secured):
    provider = "tests.broker.operations.test_security:viewers_token"
    cluster = Cluster(secured.bootstrap, tls_ca=secured.cert, oauth_provider=provider)
    assert b"normal" in await read_table(cluster, "rackfit.qos")


@pytest.mark.parametrize(
    "extensions",
    ["logicalCluster=lkc-1, identityPoolId=p", {"logicalCluster": "lkc-1", "identityPoolId": "p"}],
)
async def test_oauth_extensions_reach_the_broker(secured, extensions):
    provider = "tests.broker.operations.test_security:viewers_token"
    cluster = find_cluster(
        bootstrap=secured.bootstrap,
        tls_ca=secured.cert,
        oauth_provider=provider,
        oauth_extensions=extensions,
    )
    assert b"normal" in await read_table(cluster, "rackfit.qos")
    exchange = conn.OAuthAuthenticator(
        sasl_oauth_token_provider=cluster.client_options["sasl_oauth_token_provider"]
    )
    sent, _ = await exchange.step(None)
    assert sent.endswith(b"\x01logicalCluster=lkc-1\x01identityPoolId=p\x01\x01")


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_needs_only_a_read_token(secured, version):
    asking = reflection_pb2.ServerReflectionRequest(list_services="")
    token = [("authorization", f"Bearer {TOKENS['read']}")]
    with secured.channel("qos") as channel:
        call = channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            reflection_pb2.ServerReflectionRequest.SerializeToString,
            reflection_pb2.ServerReflectionResponse.FromString,
        )
        (answer,) = call(iter([asking]), metadata=token)
        assert "slurm.QosService" in [each.name for each in answer.list_services_response.service]
        assert call(iter([asking])).code() == grpc.StatusCode.UNAUTHENTICATED
        missing = channel.unary_unary("/slurm.QosService/NoSuchMethod").future(b"", metadata=token)
        assert missing.code() == grpc.StatusCode.UNIMPLEMENTED


async def test_a_refused_oauth_token_is_named(secured):
    provider = "tests.broker.operations.test_security:expired_token"
    cluster = Cluster(secured.bootstrap, tls_ca=secured.cert, oauth_provider=provider)
    with pytest.raises(AuthenticationFailedError, match="refused the OAuth token"):
        await read_table(cluster, "rackfit.qos")


def test_a_wrong_password_or_authority_is_named_and_no_secret_is_shown(secured):
    wrong = {**os.environ, "RACKFIT_SASL_PASSWORD": "secret-but-wrong"}
    run = rackfit("qos", "list", secured.config("viewer"), env=wrong)
    assert run.returncode == 1
    assert "Authentication failed" in run.stderr
    untrusting = rackfit("qos", "list", secured.config("viewer", **{"tls-ca": "", "tls": "true"}))
    assert "certificate verify failed" in untrusting.stderr
    for text in run.stderr, *(service.output() for service in secured.services.values()):
        assert "secret-" not in text
        assert "token-of" not in text


def test_grpc_needs_a_token_and_a_change_needs_more_than_a_read(secured):
    def outcomes(call, message):
        for token in "none", *TOKENS.values():
            try:
                call(message, metadata=[("authorization", f"Bearer {token}")], timeout=60)
                yield "OK"
            except grpc.RpcError as error:
                yield error.code().name

    unknown, denied = "UNAUTHENTICATED", "PERMISSION_DENIED"
    with secured.channel("qos") as to_qos, secured.channel("placer") as to_placer:
        qos = slurm_pb2_grpc.QosServiceStub(to_qos)
        send = scheduler_pb2_grpc.ServerProtoStub(to_placer).SendServer
        assert list(outcomes(qos.ListQos, slurm_pb2.QosReq())) == [unknown, "OK", "OK", "OK"]
        assert list(outcomes(send, request(task("grpc")))) == [unknown, denied, "OK", "OK"]
        change = Event(addQos={"slurmdb_qos_rec": {"Name": "by-grpc"}}).addQos
        assert list(outcomes(qos.AddQos, change)) == [unknown, denied, denied, "OK"]
    address = secured.services["qos"].grpc
    assert rackfit("health", "--grpc", address, "--grpc-ca", secured.cert).stdout == "active\n"
    assert rackfit("health", "--grpc", address).returncode == 1
