"""Each trick of the hot path, against the plain way."""

import json
import random
from collections import Counter
from functools import cache

import pytest
import structlog

from rackfit_bus import logs
from rackfit_placer.core import holds, inline, plain_nodes, reservation, seating, settings
from rackfit_placer.core.claims import claim_of
from rackfit_placer.core.fleet import Fleet
from rackfit_placer.core.meter import Meter, add_rates
from rackfit_placer.core.queue import Queue
from rackfit_placer.core.seating import Trial
from rackfit_proto import Event, Node, Settings
from tests.property.traffic import random_node, random_task, traffic, traffic_under_card_quotas
from tests.support.events import GIB, World, node, request, task


def replies_of(seed, events=traffic):
    world = World()
    for pause, event in events(random.Random(seed), 300):
        world.seconds += min(pause, 500)
        yield world.replies(event)


def replies_under_quotas():
    return [list(replies_of(seed, traffic_under_card_quotas)) for seed in range(16)]


quick_replies_under_quotas = cache(replies_under_quotas)


@pytest.mark.parametrize(
    "policy", ["least-fragmented", "least-allocated", "most-allocated", "pipego"]
)
def test_twins_find_the_node_that_scoring_all_does_and_the_census_equals_a_recount(policy):
    rng, world, found = random.Random(policy), World(policy=policy), 0
    makes = [random_node(rng, name) for name in ("n1", "n1", "n2", "n3", "n4")]
    for number in range(600):
        roll, name = rng.random(), f"m{rng.randrange(60)}"
        if roll < 0.25:
            described = Event(node=rng.choice(makes))
            described.node.name = name
            world.apply(described)
        elif roll < 0.28:
            world.apply(Event(removeNode={"name": name}))
        elif roll < 0.55:
            world.report("finish", f"t{rng.randrange(number + 1)}")
        else:
            wanted = random_task(rng, f"t{number}")
            wanted.qos = "normal"
            world.apply(Event(submit=request(wanted)))
        pool, shape = world.engine.placer.pool, claim_of(random_task(rng, "probe")).shape
        if not (shape.node_name or shape.filter.labels or shape.filter.same_label):
            search = shape, pool.policy, pool.fleet.passing(shape)
            assert pool.fleet.first_ranked(*search) is next(pool.fleet.ranked(*search), None)
            found += pool.fleet.first_ranked(*search) is not None
        if number % 20 == 0:
            cards = [
                c
                for n in pool.fleet.nodes
                for c in zip(n.cards.kinds, n.cards.free_milli, strict=True)
                if c[0]
            ]
            assert pool.fleet.card_kinds == Counter(kind for kind, _ in cards)
            assert pool.fleet.census.free_cards() == Counter((k.model, n) for k, n in cards if n)
    assert found > 200


@pytest.mark.parametrize("seed", range(8))
def test_offering_room_in_order_and_narrowing_change_no_decision(seed, monkeypatch):
    quick = list(replies_of(seed))

    def wake_all(queue, _node):
        for gate in queue._gates.values():
            queue.wake(gate)

    monkeypatch.setattr(Queue, "room_gained", wake_all)
    for narrowing in "narrow", "narrow_by_cards":
        monkeypatch.setattr(Trial, narrowing, lambda _trial, _fleet, mask: mask)
    monkeypatch.setattr(Fleet, "first_ranked", lambda fleet, *how: next(fleet.ranked(*how), None))
    assert list(replies_of(seed)) == quick


@pytest.mark.parametrize(
    ("module", "shortcut"),
    [
        (holds, "shape_within_quota"),
        (holds, "_hold_by_kept_sum"),
        (holds, "_key_for_all_users"),
        (holds, "ruled_out"),
        (seating, "ruled_out"),
        (reservation, "scarcity"),
    ],
)
def test_a_shortcut_for_quotas_changes_no_decision(module, shortcut, monkeypatch):
    quick, real, would_apply = quick_replies_under_quotas(), getattr(module, shortcut), []
    monkeypatch.setattr(module, shortcut, lambda *about: would_apply.append(bool(real(*about))))
    assert replies_under_quotas() == quick
    assert sum(would_apply) > 20


def odd_node(rng, number):
    plain = node(
        f"n{number}", rng.choice([0, 2, 8]), rng.choice([0, 4, 16]), label=rng.choice("ab")
    )
    plain.requestedResource.milliCPU = rng.choice([0, 1000, 3000])
    plain.allocatableResource.storage = rng.choice([0, GIB])
    plain.unschedulable = rng.random() < 0.2
    oddities = (
        *({"name": name} for name in ("n0", "é" * 127)),
        *({"allocatableResource": {"memory": amount}} for amount in (-1, 2**62)),
        {"numa": [{"milliCPU": 500}]},
        {"extendedResources": {"licence": "many"}},
        {"gpu": {"info": [{"memory_size": "big"}]}},
        {"annotations": {"volcano.sh/oversubscription": "true"}},
    )
    if rng.random() < 0.05:
        plain.MergeFrom(Node(**rng.choice(oddities)))
    return plain


@pytest.mark.parametrize("policy", ["least-allocated", "most-allocated"])
def test_plain_nodes_are_answered_as_described_ones_are(policy, monkeypatch):
    rng, chosen = (
        random.Random(1),
        settings.changed(settings.DEFAULTS, Settings(inlinePolicy=policy)),
    )
    requests = []
    for _ in range(500):
        wanted = task("t", rng.choice([0, 1, 4]), rng.choice([0, 2, 8]))
        wanted.requestedResource.storage = rng.choice([0, 0, GIB])
        wanted.nodeName = rng.choice(["", "", "", "n1"])
        wanted.nodeSelectors[:] = rng.choice([[], [], ["a"]])
        wanted.toleratesUnschedulable = rng.random() < 0.3
        requests.append(request(wanted, [odd_node(rng, n) for n in range(rng.randint(1, 8))]))
    quick = [inline.answer(chosen, each, 0) for each in requests]
    monkeypatch.setattr(plain_nodes, "seats_among", lambda *_: None)
    assert [inline.answer(chosen, each, 0) for each in requests] == quick
    assert {reply.reason for reply in quick} == {"", "NoNodeFits", "InvalidRequest"}


def test_adding_several_rates_is_adding_each():
    together, alone = {"cpu": Meter()}, Meter()
    for price, since_ns, now_ns in (3, 10, 10), (5, 4, 12), (-3, 10, 20):
        add_rates(together, {"cpu": 7}, price, since_ns, now_ns)
        alone.add_rate(7 * price, since_ns, now_ns)
    assert (together["cpu"].at(50), together["cpu"].settled) == (alone.at(50), alone.settled)


def test_a_batch_of_log_lines_is_what_the_logger_would_write(capsys, monkeypatch):
    monkeypatch.setattr(logs.logging, "basicConfig", lambda **_: None)
    lines = [("info", "hidden", {}), ("warning", "shown", {"task": 'a"\n\x1b', "names": ["é"]})]
    logs.configure_logs("warning", service="placer")
    try:
        logs.log_many(lines)
        for level, event, fields in lines:
            getattr(structlog.get_logger(), level)(event, **fields)
    finally:
        structlog.reset_defaults()
    batched, single = map(json.loads, capsys.readouterr().err.splitlines())
    assert batched | {"timestamp": ""} == single | {"timestamp": ""}
