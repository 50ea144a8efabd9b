"""One user cannot fill the pool, and no lease runs out behind a backlog of requests."""

from itertools import chain, repeat

import pytest

from harness.events import START_S, World, brief, node, request, task, told
from rackfit_bus.deciding.decider import Decider
from rackfit_bus.records import Record
from rackfit_bus.topics import PoolTopics
from rackfit_placer.core.handlers import arrivals
from rackfit_placer.core.pool.settings import DEFAULT_SETTINGS
from rackfit_placer.pool_time import PoolTime
from rackfit_placer.service import placer_service
from rackfit_proto import Event, ServerReply, Settings
from rackfit_proto.scheduler_pb2 import PLACED, QUEUED
from rackfit_proto.state_pb2 import Checkpoint
from rackfit_proto.units import SECOND_NS


def test_a_user_at_the_limit_is_refused_and_others_are_not():
    world = World(node("n1", cpus=1), maxUserTasks=3)
    world.submit("runs", user="ann")
    assert brief(world.submit("sweep", user="ann", array={"count": 3})) == "REJECTED UserFull"
    world.submit("sweep", user="ann", array={"count": 2})
    world.crash_and_restore()
    refused = world.submit("more", user="ann")
    assert refused.error == "The user 'ann' may have at most 3 tasks waiting or running."
    assert brief(world.submit("other", user="bob")).startswith("QUEUED")

    world.report("cancel", "sweep_1")
    assert brief(world.submit("more", user="ann")).startswith("QUEUED")
    assert world.report("requeue", "sweep_1").refusal.startswith("UserFull")


def test_a_user_has_only_a_part_of_the_pools_bytes(monkeypatch):
    monkeypatch.setattr(arrivals, "MAX_USER_TASK_BYTES", 5000)
    world, large = World(), {"command": ["x" * 3000]}
    world.submit("a", user="ann", **large)
    world.crash_and_restore()
    assert "5000 bytes" in world.submit("b", user="ann", **large).error
    assert brief(world.submit("c", user="bob", **large)) == "QUEUED NoNodeFits"
    world.report("cancel", "a")
    assert brief(world.submit("b", user="ann", **large)) == "QUEUED NoNodeFits"


def test_a_journal_from_before_the_limit_replays_with_none():
    world, earlier = World(), Event(settings=DEFAULT_SETTINGS)
    assert world.engine.view.settings.maxUserTasks == 500_000
    earlier.settings.ClearField("maxUserTasks")
    world.apply(earlier)
    assert world.engine.view.settings.maxUserTasks == 0


def behind(world, seconds, sent_at, **kind):
    """Decides at `seconds` a request that was sent at `sent_at`."""
    world.seconds = seconds
    return told(world.replies(Event(backlogSeconds=seconds - sent_at, **kind or {"tick": {}})))


@pytest.fixture
def leased():
    """A start that is due by 30 s, and the end of a stop that is too."""
    world = World(node("n1"), startSeconds=30)
    world.submit("placed")
    world.submit("stopping")
    world.report("started", "stopping")
    assert world.report("cancel", "stopping").deadline.seconds == START_S + 30
    return world


def test_reports_that_were_sent_in_time_count_however_late_they_are_decided(leased):
    assert behind(leased, 100, 5) == []
    leased.crash_and_restore()
    assert behind(leased, 200, 20, started={"task": "placed"}) == ["placed RUNNING n1"]
    behind(leased, 300, 29, finish={"task": "stopping", "result": "STOPPED", "exit": {"code": 7}})
    assert leased.status("stopping").record.exit.code == 7
    assert leased.status("placed").attempt == 1


def test_a_silent_executor_loses_its_leases_though_the_backlog_never_ends(leased):
    assert behind(leased, 129, 29) == []
    assert behind(leased, 130, 30) == [
        "placed QUEUED NotStarted",
        "stopping CANCELLED",
        "placed PLACED n1",
    ]


def test_time_goes_on_at_half_speed_after_the_clock_has_jumped_back():
    time, last, seen = PoolTime(), 0, []
    for clock in 1000, 900, 920, 1000, 1100, 1200:
        seen.append(last := time.at(clock, last))
        assert time.at(time.on_clock(last + 30), last) == last + 30
    assert seen == [1000, 1000, 1010, 1050, 1100, 1200]


@pytest.mark.parametrize(("took_s", "states"), [(3, [PLACED, QUEUED]), (40, [PLACED])])
def test_no_lease_runs_out_when_the_clock_jumps_during_a_batch(took_s, states):
    topics = PoolTopics("default", "rackfit")
    service = placer_service(topics, Settings(startSeconds=2))
    sent = (
        Record(b"n1", node("n1").SerializeToString(), [], topics.nodes.name, 0, 0),
        Record(None, request(task("leased")).SerializeToString(), [], topics.requests.name, 0, 0),
    )
    clock = chain([START_S * SECOND_NS] * 3, repeat((START_S + took_s) * SECOND_NS))
    decider = Decider(service, service.restore({}), Checkpoint(), clock.__next__, {})
    outbox, _ = decider.decide(sent, {}, unheard=True)
    replies = [ServerReply.FromString(each.value) for each in outbox.records[topics.replies.name]]
    assert [each.state for each in replies][:2] == states
