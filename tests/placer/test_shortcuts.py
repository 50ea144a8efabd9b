"""Each trick of the hot path, against the plain way."""

import inspect
import json
import random
from collections import Counter
from functools import cache
from itertools import product

import pytest
import structlog

from benchmarks import workload
from harness.events import GIB, World, add_qos, card, node, request, task
from rackfit_bus import logs
from rackfit_placer.core.fleet import counting
from rackfit_placer.core.fleet.bookings import Bookings
from rackfit_placer.core.fleet.fleet import Fleet, Policy
from rackfit_placer.core.fleet.plan import Plan
from rackfit_placer.core.fleet.search import can_place, find_placements
from rackfit_placer.core.handlers import inline
from rackfit_placer.core.model.changes import ANYTHING
from rackfit_placer.core.model.request import read_request
from rackfit_placer.core.placer import settings_with
from rackfit_placer.core.policies import fragmentation, plain_nodes
from rackfit_placer.core.queue.blocker import Blocker
from rackfit_placer.core.quota.meter import Meter, add_rates
from rackfit_placer.core.quota.quota import Quota
from rackfit_placer.core.reservations import forecast
from rackfit_placer.core.scheduling import account_blockers, quota_blockers, room_blockers
from rackfit_proto import Event, Node, Settings
from tests.property.traffic import (
    random_node,
    random_task,
    traffic,
    traffic_between_racks,
    traffic_between_teams,
    traffic_under_card_quotas,
)
from tests.support.sizes import sized


def replies_of(seed, events=traffic):
    world = World()
    for pause, event in events(random.Random(seed), 300):
        world.seconds += min(pause, 500)
        yield world.replies(event)


def a_loan_that_would_provoke_a_reclaim(*_):
    """Random traffic seldom comes to this."""
    for name, cards in ("ant", 4), ("bee", 1):
        yield 0, Event(node=node(f"n{cards}", cards=[card()] * cards))
        yield 0, Event(account={"name": name, "guarantee": "gres/gpu=4"})
    for name, account, cards in ("held", "ant", 4), ("claim", "bee", 4), ("loan", "ant", 1):
        yield 0, Event(submit=request(task(name, account=account, gpu={"count": cards})))
    yield 0, Event(cancel={"task": "claim"})


def a_loan_in_a_large_pool_that_is_nearly_full(*_):
    for number in range(1100):
        yield 0, Event(node=node(f"n{number}", cards=[card()] * 4 * (number < 4)))
    yield 0, Event(node=node("odd", cards=[card()]))
    for name, cards in ("ant", 16), ("bee", 4):
        yield 0, Event(account={"name": name, "guarantee": f"gres/gpu={cards}"})
    yield 0, Event(submit=request(task("held", account="ant", gpu={"count": 4}, members=4)))
    for name, account, cards in ("claim", "bee", 4), ("loan", "ant", 1):
        yield 0, Event(submit=request(task(name, account=account, gpu={"count": cards})))
    yield 0, Event(cancel={"task": "claim"})


def a_crowd_at_its_limits(rng, _):
    """Many heads at once, with others let past them. Small pools have few of either."""
    yield from ((0, Event(node=each)) for each in workload.fleet(16))
    for number, limit in enumerate([{"Grp_nodes": 5}, {"Grp_tres": {"gres/gpu": 24}}, {}]):
        yield 0, add_qos(f"q{number}", **limit)
    for number, wanted in enumerate(workload.tasks(300, f"t{rng.random()}")):
        wanted.name, wanted.qos = f"t{number}", f"q{number % 3}"
        wanted.timeLimitSeconds = rng.choice([0, 100, 300, 900, 900])
        yield rng.choice([0, 0, 2]), Event(submit=request(wanted))
        if number > 200:
            yield 0, Event(finish={"task": f"t{rng.randrange(number)}"})


def all_replies():
    drawn = traffic, traffic_under_card_quotas, traffic_between_teams
    written = a_loan_that_would_provoke_a_reclaim, a_loan_in_a_large_pool_that_is_nearly_full
    runs = [
        *product(sized([1, 6], range(7)), drawn),
        *sized([(0, traffic_under_card_quotas)], []),  # A newcomer comes just after a new minute.
        *product(sized([2], range(3)), [traffic_between_racks]),
        *product(sized([0], range(4)), [a_crowd_at_its_limits]),
        *product([0], written),
    ]
    return [list(replies_of(seed, kind)) for seed, kind in runs]


quick_replies = cache(all_replies)


@pytest.mark.parametrize(
    ("policy", "singly"),
    [
        *product(["least-fragmented"], [0, 1000]),
        *product(["least-allocated", "most-allocated", "pipego"], [0]),
    ],
)
def test_node_classes_find_the_node_that_scoring_all_does_and_the_census_equals_a_recount(
    policy, singly, monkeypatch
):
    monkeypatch.setattr(fragmentation, "_MOST_COMPARED_SINGLY", singly)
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
        pool, shape = world.engine.placer.pool, read_request(random_task(rng, "probe")).shape
        if not (shape.node_name or shape.filter.conditions):
            search = shape, pool.policy, pool.bookings.fleet.passing(shape)
            assert pool.bookings.fleet.first_ranked(*search) is next(
                pool.bookings.fleet.ranked(*search), None
            )
            found += pool.bookings.fleet.first_ranked(*search) is not None
        if number % 20 == 0:
            cards = [
                c
                for n in pool.bookings.fleet.nodes
                for c in zip(n.cards.kinds, n.cards.free_milli, strict=True)
                if c[0]
            ]
            assert pool.bookings.fleet.card_kinds == Counter(kind for kind, _ in cards)
            assert pool.bookings.fleet.free_cards() == Counter((k.model, n) for k, n in cards if n)
    assert found > 200


def test_narrowing_counting_and_remembering_change_no_decision(monkeypatch):
    quick = quick_replies()

    def has_room(fleet, shape, allowances=()):
        return bool(allowances or shape.has_strict_zones or find_placements(fleet, shape, Policy()))

    def fits_when_idle(bookings, shape, allowances=()):
        return can_place(bookings.idle, shape, Policy(), allowances)

    for narrowing in "narrow", "narrow_by_cards":
        monkeypatch.setattr(Plan, narrowing, lambda _plan, _fleet, mask: mask)
    monkeypatch.setattr(Fleet, "first_ranked", lambda fleet, *how: next(fleet.ranked(*how), None))
    monkeypatch.setattr(counting, "in_groups_with_room", lambda *about: about[-1])
    monkeypatch.setattr(counting, "has_room", has_room)
    monkeypatch.setattr(counting, "_columns_suffice", lambda fleet, _: fleet.only(()))
    monkeypatch.setattr(Plan, "nodes_left", lambda _: None)
    monkeypatch.setattr(Bookings, "fits_when_idle", fits_when_idle)
    monkeypatch.setattr(forecast, "is_alone", lambda _: False)
    monkeypatch.setattr(Quota, "stamp", lambda *_: None)
    assert all_replies() == quick


def test_each_blocker_decides_as_if_anything_woke_it_and_it_shared_no_wait_list(monkeypatch):
    quick, seen = quick_replies(), Counter()

    def wake_on_anything_too(wakes_on):
        return lambda blocker: seen.update([type(blocker)]) or [*wakes_on(blocker), ANYTHING]

    kinds = {
        kind
        for module in (account_blockers, quota_blockers, room_blockers)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Blocker) and not inspect.isabstract(kind)
    }
    for kind in kinds:
        monkeypatch.setattr(kind, "wakes_on", wake_on_anything_too(kind.wakes_on))
        monkeypatch.setattr(kind, "key", Blocker.key)
    assert all_replies() == quick
    assert set(seen) == kinds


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
        settings_with(Settings(inlinePolicy=policy)),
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
    monkeypatch.setattr(plain_nodes, "placements_among", lambda *_: None)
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
