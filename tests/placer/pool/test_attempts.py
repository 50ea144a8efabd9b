"""What the pool says of an attempt: how it ended, where it ran, and who may read its output."""

import pytest

from rackfit import State
from rackfit.testing import Simulation
from rackfit_placer.core.tasks import register
from rackfit_proto import Event, Finish, Task

KEY = bytes(range(32))


@pytest.fixture
def pool():
    pool = Simulation()
    for name in "a", "b":
        pool.add_node(name, cpus=4, gpus=2)
    return pool


def finish(pool, name, result=Finish.FAILED, **fields):
    replies = pool.apply(Event(finish=Finish(task=name, result=result, **fields)))
    return next(reply for reply in replies if reply.task == name)


@pytest.mark.parametrize(
    ("told", "sentence"),
    [
        ({"code": 7}, "The task exited with code 7 on 'a'."),
        ({"signal": 11}, "The task was killed by signal 11 (SIGSEGV) on 'a'."),
        ({"signal": 40}, "The task was killed by signal 40 on 'a'."),
        ({"code": 127, "cause": "no such program"}, "code 127 on 'a': no such program."),
        ({"cause": "the host restarted."}, "The task failed on 'a': the host restarted."),
        ({"cause": "é" * 9999, "member": 5, "node": "b"}, f"failed on 'a': {'é' * 512}."),
        (None, "The executor reported that the task failed."),
    ],
    ids=range(7),
)
def test_the_sentence_says_how_it_failed(pool, told, sentence):
    pool.submit("t", cpus=1)
    assert finish(pool, "t", exit=told).error.endswith(sentence)
    assert pool.status("t").record.message.endswith(sentence)


def test_the_member_that_failed_first_is_named_though_its_report_comes_second(pool):
    pool.submit("gang", cpus=4, members=2)
    pool.start("gang")
    follower, first = ({"code": code, "time": {"seconds": at}} for code, at in ((1, 9), (7, 8)))
    told = finish(pool, "gang", node="a", exit=follower, peakMemory=5, cpuMilliseconds=10)
    assert (told.state, told.reason) == (State.STOPPING, "MemberFailed")
    ended = finish(pool, "gang", node="b", exit=first, peakMemory=3, cpuMilliseconds=20)
    assert ended.error == "Member 1 exited with code 7 on 'b'."
    assert (ended.record.peakMemory, ended.record.cpuMilliseconds) == (5, 30)


def test_a_member_that_was_stopped_is_not_blamed(pool):
    pool.submit("gang", cpus=4, members=2)
    pool.start("gang")
    finish(pool, "gang", node="b", exit={"code": 7, "time": {"seconds": 9}})
    stopped = {"signal": 15, "time": {"seconds": 1}}
    ended = finish(pool, "gang", Finish.STOPPED, node="a", exit=stopped)
    assert (ended.record.exit.member, ended.record.exit.code) == (1, 7)


def test_each_attempt_has_its_own_wait_run_and_nodes(pool):
    pool.submit("before", cpus=4, members=2)
    pool.submit("t", user="ann", cpus=1, gpus=2, retries=1, retry_delay="5s")
    pool.advance(30)
    pool.finish("before")
    pool.advance(100)
    first = finish(pool, "t", exit={"code": 3}).record
    assert pool.status("t").record.number == 2
    pool.advance(12)
    second = finish(pool, "t", Finish.SUCCEEDED, exit={"code": 0}).record
    assert [
        (r.number, r.state, r.placed.seconds - r.queued.seconds, r.runMilliseconds, r.exit.code)
        for r in (first, second)
    ] == [(1, State.FAILED, 30, 100_000, 3), (2, State.FINISHED, 5, 7000, 0)]
    assert (second.user, second.milliCards, second.placements[0].gpus) == ("ann", 2000, [0, 1])


def test_an_attempt_that_lost_its_node_and_a_task_that_never_ran_are_recorded(pool):
    pool.submit("t", cpus=1, node="a")
    (queued,) = pool.apply(Event(removeNode={"name": "a"}))
    lost, cancelled = queued.record, pool.cancel("t").record
    assert (lost.state, lost.reason, lost.placements[0].node) == (State.QUEUED, "NodeRemoved", "a")
    assert (cancelled.number, cancelled.state) == (2, State.CANCELLED)
    assert not cancelled.HasField("placed")


def test_a_record_too_large_to_remember_still_reaches_the_history(pool, monkeypatch):
    monkeypatch.setattr(register, "MAX_ENDED_TASK_BYTES", 0)
    pool.submit("t", members=200)
    ended = pool.finish("t")
    assert (len(ended.record.placements), ended.record.state) == (200, State.FINISHED)
    assert not pool.status("t").HasField("record")


def test_the_endpoint_lasts_for_its_attempt_alone(pool):
    pool.submit("t", cpus=1, retries=1)
    pool.apply(Event(started={"task": "t", "endpoint": {"host": "h", "port": 20001}}))
    assert pool.status("t").endpoint.port == 20001
    finish(pool, "t")
    (again,) = pool.apply(Event(started={"task": "t", "endpoint": {"host": "h" * 999}}))
    assert (again.state, again.HasField("endpoint")) == (State.RUNNING, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"A=B": "c"}},
        {"env": {"A": "\0"}},
        {"workDir": "here"},
        {"submitDir": "/" * 5000},
        {"image": "--privileged"},
        {"script": "#!/bin/sh"},
    ],
    ids=range(6),
)
def test_what_no_executor_could_run_is_rejected(pool, fields):
    reply = pool.submit(Task(name="t", **fields))
    assert (reply.reason, reply.error.startswith(*fields)) == ("InvalidRequest", True)


@pytest.mark.parametrize(
    ("sender", "asked", "granted"),
    [
        (["ann"], {}, ("ann", "lab")),
        (["carol"], {}, ("ann", "lab")),
        (["root", "operator"], {}, ("ann", "lab")),
        (["bob"], {}, None),
        (["node", "executor"], {}, None),
        (["ann"], {"task": "forgotten", "user": "ann"}, ("ann", "")),
        (["carol"], {"task": "forgotten", "user": "ann", "account": "Lab"}, ("ann", "lab")),
        (["carol"], {"task": "forgotten", "user": "ann"}, None),
        (["bob"], {"user": "ann", "account": "lab"}, None),
        # The executor will find no task of that name that is bob's.
        (["bob"], {"user": "bob"}, ("bob", "")),
        (["ann"], {"task": "forgotten"}, None),
        (["ann"], {"key": b"short"}, None),
    ],
    ids=range(12),
)
def test_output_is_granted_to_those_who_may_cancel(pool, sender, asked, granted):
    pool.configure(identity=True)
    pool.set_account("lab", coordinators=["carol"])
    pool.submit("t", user="ann", account="lab")
    with pool.acting_as(*sender):
        (answer,) = pool.apply(Event(readOutput={"task": "t", "key": KEY, **asked}))
    grant = answer.grant
    assert ((grant.user, grant.account) if grant.key == KEY else None) == granted
