"""What `why` says, in cases small enough to see through."""

import json

import pytest

import rackfit
from rackfit.formats.task_fields import task_from
from rackfit.why import explain_unsent, trials
from rackfit_placer.core.placer import EDITION
from rackfit_proto import Event
from tests.support.replays import replayed


@pytest.fixture
def pool(rackfit_pool):
    for name, model in ("a1", "a100"), ("a2", "a100"), ("h1", "h100"):
        rackfit_pool.add_node(name, cpus=64, gpus=8, gpu_model=model)
    rackfit_pool.add_node("plain")
    rackfit_pool.set_qos("vision", GrpTRES="gres/gpu=16")
    rackfit_pool.submit("big", qos="vision", user="u1", gpus=8, node="a1")
    rackfit_pool.submit("small", qos="vision", user="u2", gpus=2, node="h1", time_limit="40m")
    return rackfit_pool


def fixes(told):
    return [fix.text for fix in told.fixes]


def unsent(pool, **fields):
    return explain_unsent(replayed(pool.events).view, task_from({"name": "new"}, fields))


def test_a_limit_comes_with_its_numbers_its_holders_and_its_fixes(pool):
    pool.submit("t", qos="vision", gpus=8)
    told = pool.why("t")

    (limit,) = told.limits
    assert (limit.limit, limit.asked, limit.used, limit.allowed) == ("GrpTRES gres/gpu", 8, 10, 16)
    assert [(h.user, h.amount, h.tasks) for h in limit.holders] == [
        ("u1", 8, ["big"]),
        ("u2", 2, ["small"]),
    ]
    assert [(group.filter, group.nodes) for group in told.nodes] == [
        ("cards", ["plain"]),
        ("busy:cards", ["a1", "h1"]),
        ("", ["a2"]),
    ]
    assert fixes(told) == ["ask for 6 cards", "raise GrpTRES gres/gpu of QoS 'vision' to 18"]


def test_a_limit_is_raised_far_enough_for_the_tasks_ahead_too(pool):
    pool.set_qos("vision", GrpTRES="gres/gpu=10")
    for name in "ahead", "t":
        pool.submit(name, qos="vision", gpus=2)
    assert fixes(pool.why("t")) == ["raise GrpTRES gres/gpu of QoS 'vision' to 14"]


def test_two_limits_are_raised_together(pool):
    pool.set_qos("vision", GrpJobs=2)
    pool.submit("t", qos="vision", gpus=8)
    assert [(step.field, step.value) for step in pool.why("t").fixes[0].steps] == [
        ("GrpJobs", 3),
        ("GrpTRES", 18),
    ]


def test_room_kept_for_a_task_ahead_is_open_to_a_short_one(pool):
    pool.submit("whole", gpus=8, gpu_model="h100")
    pool.submit("t", gpus=2, gpu_model="h100")
    told = pool.why("t")

    assert [(a.task, a.expected_start) for a in told.ahead] == [("whole", "2026-01-01T00:40:00Z")]
    assert told.nodes[-1].filter == "kept"
    assert fixes(told) == ["accept the card model 'a100'", "set a time limit of at most 40m"]


def test_a_hold_and_a_cordon_are_for_an_operator_to_lift(pool):
    pool.apply(Event(nodeControl={"name": "a2", "mode": "CORDON"}))
    pool.submit("t", gpus=8, gpu_model="a100")
    assert fixes(pool.why("t"))[-1] == "uncordon the node 'a2'"
    pool.apply(Event(hold={"task": "t"}))
    assert fixes(pool.why("t")) == ["release the task and uncordon the node 'a2'"]


def test_a_task_not_yet_sent(pool):
    assert unsent(pool, gpus=8).placed_on == ["a2"]
    assert unsent(pool, name="big").state == "CONFLICT"
    assert fixes(unsent(pool, qos="speech")) == ["add the QoS 'speech'"]
    told = unsent(pool, gpus=16, cpus=100, no_queue=True)
    assert (told.state, fixes(told)) == ("REJECTED", ["ask for 8 cards and 64 CPUs"])


def test_a_search_that_runs_out_of_copies_says_so(pool, monkeypatch):
    monkeypatch.setattr(trials, "MAX_COPIED_RECORDS", 0)
    pool.submit("t", qos="vision", gpus=8)
    told = pool.why("t")
    assert (fixes(told), told.search_complete) == (["ask for 6 cards"], False)


def test_any_moment_of_a_log(pool, cli, tmp_path):
    pool.submit("t", qos="vision", gpus=8, time_limit="1h")
    pool.submit("refused", qos="vision", gpus=7, no_queue=True)
    pool.advance(5 * 3600)
    pool.save_log(tmp_path / "log")

    def ask(name, *flags):
        return json.loads(cli("why", name, "--log", tmp_path / "log", "--json", *flags).stdout)

    assert ask("t", "--at=2026-01-01T00:39")["reason"] == "QOSGrpGRES"
    assert ask("t", "--at=2026-01-01T00:40")["state"] == "PLACED"
    assert (ask("t")["state"], ask("t")["since"]) == ("TIMEOUT", "2026-01-01T01:40:00Z")
    assert ask("refused")["fixes"][0]["text"] == "ask for 6 cards"
    assert ask("nobody")["state"] == "UNKNOWN"


def test_a_taint_a_level_and_a_profile_each_have_their_fix():
    spot = rackfit.node("spot", cpus=9, memory="1Gi", taints=["spot=yes:NoSchedule"])
    sliced = rackfit.node("mig", cpus=0, memory="1Gi", gpus=1, gpu_slices=["3g.40gb", "1g.10gb"])
    racks = [rackfit.node(r, cpus=4, memory="1Gi", labels={"block": "b", "rack": r}) for r in "xy"]
    events = [Event(activated={}, edition=EDITION), Event(topology={"levels": ["block", "rack"]})]
    view = replayed(events + [Event(node=each) for each in (spot, sliced, *racks)]).view

    def fixes_of(**fields):
        return fixes(explain_unsent(view, task_from({"name": "new"}, fields)))

    assert "tolerate the taint 'spot=yes:NoSchedule'" in fixes_of(cpus=9)
    gang = fixes_of(cpus=4, members=2, required_topology="rack")
    assert "require one 'block' in place of one 'rack'" in gang
    assert fixes_of(gpu_profile="1g.10gb", gpus=2) == ["ask for 1 slice"]
    assert "ask for the MIG profile 3g.40gb" in fixes_of(gpu_profile="2g.20gb")
