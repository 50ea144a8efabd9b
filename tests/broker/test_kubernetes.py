"""One pool over two real API servers, under the chart's RBAC. The tests play the kubelets."""

import asyncio
import json
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import httpx
import pytest

import rackfit as library
from harness.events import brief
from harness.kubernetes import NODES, Api, find_binaries, node_object, pod_object
from harness.processes import RACKFIT, rackfit, serving, until, wait_for_line
from harness.tools import lacks
from rackfit.local.broker import free_port
from rackfit.local.child import Child
from rackfit.local.stack import wait_until_ready
from tests.support.commands import parse
from tests.support.kubelet import PODS, Kubelet, exited, now, status_of
from tests.support.sizes import sized

PREFIX = "pods"
SERVICES = "/api/v1/namespaces/rackfit-tasks/services"
GPU = {"nvidia.com/gpu": "4"}
State = library.State


@dataclass
class Site:
    api: Api
    kubelet: Kubelet
    chart: list
    command: list
    executor: Child
    probes: int


@pytest.fixture(scope="module")
def sites(cluster, tmp_path_factory):
    binaries = find_binaries() or lacks("kube-apiserver")
    folder, prefix = tmp_path_factory.mktemp("pods"), f"--topic-prefix={PREFIX}"
    with ExitStack() as stack:
        apis = {n: Api(binaries, tmp_path_factory.mktemp(n), stack) for n in ("east", "west")}
        for role in "qos", "placer":
            stack.enter_context(serving(role, cluster.bootstrap, folder, prefix))
        found = {}
        for name, api in apis.items():
            api.wait_until_ready()
            chart, kubelet = api.install_chart(f"kube.cluster={name}"), Kubelet(api, stack)
            nodes = [node_object(node, {}, kubelet.port, **GPU) for node in ("a", "b")]
            # These fill the first page of a list, and have room for nothing.
            nodes += [node_object(f"0-{n}", cpu="0") for n in range(510 * (name == "west"))]
            api.create(NODES, nodes)
            (template,) = (each["data"]["pod.yaml"] for each in chart if "data" in each)
            (api.folder / "pod.yaml").write_text(template)
            command = [
                *(
                    *RACKFIT,
                    "kube",
                    prefix,
                    f"--bootstrap={cluster.bootstrap}",
                    f"--cluster={name}",
                ),
                f"--kubeconfig={api.kubeconfig(api.executors_token())}",
                f"--template={api.folder / 'pod.yaml'}",
                *("--namespace=rackfit-tasks", "--keep-time=0"),
            ]
            probes = free_port()
            executor = Child(name, [*command, f"--probes={probes}"], api.folder / "executor.log")
            stack.callback(executor.kill)
            found[name] = Site(api, kubelet, chart, command, executor, probes)
        for site in found.values():
            asyncio.run(wait_until_ready(site.executor))
        yield found


@pytest.fixture
def east(sites):
    return sites["east"]


@pytest.fixture
def client(cluster, sites):
    with library.Client(bootstrap=cluster.bootstrap, topic_prefix=PREFIX) as client:
        yield client


def submit(client, name, cluster="east", **fields):
    fields = {"image": "trainer:1", "cpus": 1, "labels": {"cluster": cluster}, **fields}
    return client.submit(library.task(name, **fields))


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def test_the_charts_commands_parse_and_its_executor_answers_its_probes(east):
    deployments = [each for each in east.chart if each["kind"] == "Deployment"]
    assert len(deployments) == 4
    for each in deployments:
        parse(each["spec"]["template"]["spec"]["containers"][0]["args"])
    for path in "healthz", "readyz":
        assert httpx.get(f"http://127.0.0.1:{east.probes}/{path}", trust_env=False).is_success


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--namespace=default", "forbidden"), ("--template={}", "violates PodSecurity")],
)
def test_it_does_not_start_if_it_could_not_launch(east, tmp_path, flag, cause):
    (template := tmp_path / "pod.yaml").write_text("spec: {hostPID: true}")
    refused = rackfit(*east.command[len(RACKFIT) :], flag.format(template))
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr


def test_a_gang_stays_in_one_cluster_finds_its_peers_and_has_its_output_read(sites, client):
    assert "needs an image" in client.submit(library.task("bare", cpus=1)).error
    assert "no one cluster" in submit(client, "wide", labels={}, members=3, gpus=4).error
    assert brief(submit(client, "share", gpus=0.5)) == "QUEUED NoNodeFits"
    env = {"NVIDIA_VISIBLE_DEVICES": "all", "COST": "$(HOME)"}
    submit(client, "West's first", "west", gpus=1)
    placed = submit(client, "gang", labels={}, members=2, gpus=4, env=env, command=["torchrun"])
    assert [each.node for each in placed.placements] == ["east/a", "east/b"]

    kubelet = sites["east"].kubelet
    first, second = kubelet.await_pods("gang", 2)
    (container,), name = second["spec"]["containers"], first["metadata"]["name"]
    assert (second["spec"]["nodeName"], container["args"]) == ("b", ["torchrun"])
    assert container["resources"]["limits"] == {"cpu": "1", **GPU}
    assert second["metadata"]["annotations"]["volcano.sh/gpu-index"] == "0,1,2,3"
    assert not container["securityContext"]["allowPrivilegeEscalation"]
    assert [each["name"] for each in second["spec"]["volumes"]] == ["shm"]
    told = variables(second)
    assert (told["RANK"], told["COST"], "NVIDIA_VISIBLE_DEVICES" in told) == (
        "1",
        "$$(HOME)",
        False,
    )
    until(lambda: sites["east"].api.call("GET", SERVICES)["items"])
    (service,) = sites["east"].api.call("GET", SERVICES)["items"]
    assert told["MASTER_ADDR"] == f"{name}.{service['metadata']['name']}.rackfit-tasks.svc"
    assert service["spec"]["selector"].items() <= first["metadata"]["labels"].items()

    kubelet.logs[name] = b"epoch 1\xff\n"
    for pod in first, second:
        kubelet.run(pod)
    following = client.logs("gang", follow=True)
    assert next(following) == b"epoch 1\xff\n"
    kubelet.logs[name] += b"done\n"
    for pod in first, second:
        kubelet.write(pod, exited(0))
    assert b"".join(following) == b"done\n"
    assert client.wait_ended("gang", 60).state == State.FINISHED
    assert b"".join(client.logs("gang", tail=5)) == b"done\n"

    (other,) = sites["west"].kubelet.await_pods("West's first")
    client.cancel("West's first")
    assert 1 <= sites["west"].kubelet.confirm_deletion(other) <= 10
    assert client.wait_ended("West's first", 60).state == State.CANCELLED
    for each in "bare", "wide", "share":
        client.cancel(each)


@pytest.mark.parametrize(("mode", "reason"), [("requeue", "Preempted"), ("suspend", "Evicted")])
def test_a_preemptors_pod_comes_only_once_its_victims_has_stopped(east, client, mode, reason):
    client.add_qos(mode, PreemptMode=mode, GraceTime=100)
    client.add_qos(f"over-{mode}", Preempt=mode)
    submit(client, victim := f"victim-{mode}", qos=mode, cpus=8, node="east/a")
    (pod,) = east.kubelet.await_pods(victim)
    east.kubelet.run(pod)
    submit(client, urgent := f"urgent-{mode}", qos=f"over-{mode}", cpus=8, node="east/a")
    grace_s = east.kubelet.await_deletion(pod)
    assert 100 <= grace_s <= 110 if mode == "requeue" else grace_s == 10
    time.sleep(1)
    assert not east.kubelet.pods(urgent)
    east.kubelet.confirm_deletion(pod)
    (pod,) = east.kubelet.await_pods(urgent)
    until(lambda: [each.reason for each in client.history(tasks=[victim])] == [reason])
    assert brief(client.cancel(victim)) == "CANCELLED"
    east.kubelet.write(pod, exited(0))
    assert client.wait_ended(urgent, 60).state == State.FINISHED


def waiting(reason, message):
    return status_of("Pending", waiting={"reason": reason, "message": message})


def test_each_way_to_fail_has_its_sentence(east, client):
    ways = {
        "exited with code 7 on": exited(7),
        "(SIGKILL) on 'east/a': out of memory": exited(137, "OOMKilled"),
        "cannot be pulled (ErrImagePull: not found)": waiting("ErrImagePull", "not found"),
        "ended its pod (Evicted: too much": {
            "phase": "Failed",
            "reason": "Evicted",
            "message": "too much",
        },
        "its pod was deleted": None,
    }
    for number, (sentence, status) in enumerate(ways.items()):
        submit(client, name := f"fails-{number}", node="east/a")
        (pod,) = east.kubelet.await_pods(name)
        if status:
            east.kubelet.write(pod, status)
        else:
            east.api.call("DELETE", f"{PODS}/{pod['metadata']['name']}")
        if not status or status["phase"] == "Pending":
            east.kubelet.confirm_deletion(pod)
        ended = client.wait_ended(name, 60)
        assert (ended.state, sentence in ended.error) == (State.FAILED, True), ended.error
    submit(client, "invalid", env={"a\nb": ""})
    assert "Kubernetes refused its pod" in client.wait_ended("invalid", 60).error

    submit(client, "pair", members=2)
    first, second = east.kubelet.await_pods("pair", 2)
    east.kubelet.write(second, exited(3))
    east.kubelet.confirm_deletion(first)
    assert client.wait_ended("pair", 60).error.startswith("Member 1 exited with code 3")


def test_what_is_not_the_tasks_fault_queues_it_again(east, client):
    east.api.create(NODES, [node_object("c", {"only": "c"})])
    submit(client, "unlucky", labels={"only": "c"})
    (pod,) = east.kubelet.await_pods("unlucky")
    east.kubelet.write(pod, {"phase": "Failed", "reason": "OutOfcpu", "message": "No room."})
    (pod,) = east.kubelet.await_pods("unlucky", attempt=2)
    east.kubelet.run(pod)
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod["metadata"]["name"]},
    }
    east.api.call("POST", f"{PODS}/{pod['metadata']['name']}/eviction", eviction)
    east.kubelet.confirm_deletion(pod)
    (pod,) = east.kubelet.await_pods("unlucky", attempt=3)
    east.api.call("DELETE", f"{NODES}/c")
    assert east.kubelet.await_deletion(pod) == 0
    until(lambda: len(list(client.history(tasks=["unlucky"]))) == 3)
    refused, evicted, lost = client.history(tasks=["unlucky"])
    assert refused.message.endswith("since the kubelet refused its pod (OutOfcpu: No room).")
    assert ("EvictionByEvictionAPI" in evicted.message, lost.reason) == (True, "NodeRemoved")
    assert brief(client.cancel("unlucky")) == "CANCELLED"


def test_another_schedulers_cards_count_beside_ours_until_its_pod_ends(east, client):
    foreign = "/api/v1/namespaces/default/pods"
    for name in "lower", "upper":
        submit(client, name, gpus=2, node="east/b")
    east.kubelet.write(*east.kubelet.await_pods("lower"), exited(0))
    client.wait_ended("lower", 60)
    east.api.create(foreign, [pod_object("theirs", "b", **{"nvidia.com/gpu": "2"})])
    time.sleep(1)
    assert brief(submit(client, "third", gpus=2, node="east/b")) == "QUEUED Resources"
    east.api.call("PATCH", f"{foreign}/theirs/status", {"status": {"phase": "Succeeded"}})
    for name in "third", "upper":
        east.kubelet.write(*east.kubelet.await_pods(name), exited(0))
        client.wait_ended(name, 60)


def test_it_outlasts_throttling_a_restart_and_an_expired_watch(east, client):
    flow = "/apis/flowcontrol.apiserver.k8s.io/v1"
    none = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    jail = {"type": "Limited", "limited": {**none, "limitResponse": {"type": "Reject"}}}
    account = {"kind": "ServiceAccount", "serviceAccount": {"name": "*", "namespace": "rackfit"}}
    every = {key: ["*"] for key in ("verbs", "apiGroups", "resources", "namespaces")}
    rules = [{"subjects": [account], "resourceRules": [every]}]
    schema = {"priorityLevelConfiguration": {"name": "jail"}, "rules": rules}
    for kind, spec in ("prioritylevelconfigurations", jail), ("flowschemas", schema):
        east.api.call("POST", f"{flow}/{kind}", {"metadata": {"name": "jail"}, "spec": spec})
    until(lambda: east.api.call("GET", f"{flow}/flowschemas/jail")["status"].get("conditions"))
    # Even a level with no share serves one call at a time, so it takes many at once.
    crowd = [library.task(f"crowd-{n}", image="i", node="east/a") for n in range(30)]
    client.submit_many(crowd)
    wait_for_line(east.executor, error="Too many requests, please try again later.")
    east.api.call("DELETE", f"{flow}/flowschemas/jail")
    pods = [pod for each in crowd for pod in east.kubelet.await_pods(each.name)]

    east.executor.process.send_signal(signal.SIGSTOP)
    for restart in True, False:  # A server that starts has no versions from before that.
        east.api.server.kill()
        east.api.server.start()
        east.api.wait_until_ready()
        if restart:
            for pod in pods:
                east.kubelet.write(pod, exited(0))
    east.executor.process.send_signal(signal.SIGCONT)
    assert {client.wait_ended(each.name, 60).state for each in crowd} == {State.FINISHED}
    wait_for_line(
        east.executor, event="the version has expired; listing again", path="/api/v1/pods"
    )


def test_two_copies_killed_at_random_end_in_agreement_with_the_pool(sites, client):
    site, rng, launches = sites["west"], random.Random(1), Counter()
    names = [f"chaos-{number}" for number in range(sized(20, 40))]
    codes = {name: rng.choice([0, 0, 9, None]) for name in names}  # None: it runs until cancelled.

    def play_the_kubelet(events):
        with suppress(OSError, ValueError):
            for event in map(json.loads, events):
                pod, metadata = event["object"], event["object"]["metadata"]
                task = metadata["annotations"]["rackfit/task"]
                with suppress(AssertionError):  # It may have gone.
                    if event["type"] == "ADDED" and task in codes:
                        launches[
                            task, metadata["annotations"]["rackfit/attempt"], metadata["name"][-1]
                        ] += 1
                        running = status_of("Running", running={"startedAt": now()})
                        site.kubelet.write(
                            pod, running if codes[task] is None else exited(codes[task])
                        )
                    elif metadata.get("deletionGracePeriodSeconds") and event["type"] == "MODIFIED":
                        site.api.call("DELETE", f"{PODS}/{metadata['name']}?gracePeriodSeconds=0")

    with ExitStack() as stack:
        events = site.api.ask(
            stack.enter_context(closing(site.api.connect())),
            "GET",
            f"{PODS}?watch=1&resourceVersion=0",
        )
        threading.Thread(target=play_the_kubelet, args=[events], daemon=True).start()
        stack.callback(site.api.server.kill)  # This ends the watch, and it is the last test.
        copies = site.executor, Child("copy", site.command, site.api.folder / "copy.log")
        stack.callback(copies[1].kill)
        for number, name in enumerate(names):
            submit(client, name, "west", cpus="100m", members=rng.choice([1, 2, 3]), retries=1)
            time.sleep(rng.random() * 0.05)
            if number % 5 == 0:
                (copy := rng.choice(copies)).kill()
                copy.start()
                asyncio.run(wait_until_ready(copy))
            if number > 5 and codes[names[number - 5]] is None:
                client.cancel(names[number - 5])
        for name in names:
            if codes[name] is None:
                client.cancel(name)
        expected = {0: State.FINISHED, 9: State.FAILED, None: State.CANCELLED}
        ends = {name: client.wait_ended(name, 60) for name in names}
        assert {name: end.state for name, end in ends.items()} == {
            n: expected[codes[n]] for n in names
        }
        assert all(end.attempt == 1 + (codes[name] == 9) for name, end in ends.items())
        until(lambda: not site.kubelet.pods() and not site.api.call("GET", SERVICES)["items"])
    assert set(launches.values()) == {1}
    assert {task for task, _, _ in launches} >= {name for name in names if codes[name] is not None}
