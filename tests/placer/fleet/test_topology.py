"""Gangs in domains against a brute-force search, and taints and slices in small cases."""

import random
from collections import Counter
from itertools import combinations_with_replacement

import pytest

from harness.events import World, brief, card, node, told
from rackfit_placer.core.placer import EDITION
from rackfit_proto import Event

LEVELS = "block", "rack"


def world_of(*nodes):
    world = World(*nodes)
    world.apply(Event(activated={}, edition=EDITION))
    world.apply(Event(topology={"levels": LEVELS}))
    return world


def domains_that_hold(nodes, members, cpus, distinct, depth):
    """By trying every way to put members on nodes. Each domain comes with its room."""
    most = Counter()
    for count in range(1, 3 * len(nodes) + 1):
        for chosen in combinations_with_replacement(nodes, count):
            paths = {nodes[name][0][:depth] for name in chosen}
            fits = (
                n * cpus <= nodes[name][1] and not (distinct and n > 1)
                for name, n in Counter(chosen).items()
            )
            if len(paths) == 1 and all(fits):
                most[paths.pop()] = count
        if count not in most.values():
            break
    return {path: room for path, room in most.items() if room >= members and all(path[-1:])}


@pytest.mark.parametrize("seed", range(4))
def test_brute_force_agrees_on_whether_a_gang_fits_and_in_which_domain(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(60):
        nodes = {
            f"n{number}": (
                (rng.choice("aab"), rng.choice(["r1", "r1", "r2", ""])),
                rng.randint(0, 3),
            )
            for number in range(rng.randint(2, 5))
        }
        world = world_of(
            *(
                node(name, 3, labels=dict(zip(LEVELS, path, strict=True)))
                for name, (path, _) in nodes.items()
            )
        )
        for name, (_, free) in nodes.items():
            world.submit(f"on-{name}", 3 - free, nodeName=name)
        members, cpus, distinct = rng.randint(1, 5), rng.choice([1, 1, 2]), rng.random() < 0.2
        way, depth = rng.choice(["required", "preferred"]), rng.choice([1, 2])
        closeness = {way: LEVELS[depth - 1]}
        reply = world.submit(
            "gang", cpus, members=members, distinctNodes=distinct, topology=closeness
        )

        tried = [depth] if way == "required" else range(depth, -1, -1)
        holding = next(
            filter(None, (domains_that_hold(nodes, members, cpus, distinct, d) for d in tried)), {}
        )
        outcomes[len(holding) > 1, bool(holding)] += 1
        assert bool(reply.placements) == bool(holding)
        if holding:
            tightest = min(holding, key=lambda path: (holding[path], path))
            places = [(*nodes[each.node][0], each.node) for each in reply.placements]
            assert {place[: len(tightest)] for place in places} == {tightest}
            assert places == sorted(places)
    assert len(outcomes) == 3  # No domain held it, one did, and there was a choice.


def test_a_gang_evicts_within_one_rack_and_not_the_cheapest_of_two():
    world = world_of(*(node(f"{r}{n}", 1, labels={"rack": r}) for r in "ab" for n in (1, 2)))
    world.qos("low")
    world.qos("high", preempt_list=["low"])
    for seconds, name in (0, "a1"), (50, "b1"), (90, "b2"), (99, "a2"):
        world.at(seconds)
        world.submit(f"on-{name}", qos="low", nodeName=name)
    world.at(100)
    reply = world.submit("gang", qos="high", members=2, topology={"required": "rack"})
    assert [each.node for each in reply.placements] == ["b1", "b2"]


def test_a_new_no_execute_taint_requeues_only_those_that_do_not_tolerate_it():
    world = world_of(node("n"))
    world.submit("plain")
    world.report("started", "plain")
    world.submit("tolerant", tolerations=[{"key": "bad", "operator": "Exists"}])
    tainted = node("n", taints=[{"key": "bad", "effect": "NoExecute"}])
    assert told(world.replies(Event(node=tainted))) == ["plain STOPPING n NodeTainted"]


def test_seven_slices_are_one_card_of_quota_and_nodes_shows_them():
    slices = [{"profile": "1g.10gb", "uuid": f"MIG-{n}"} for n in range(7)]
    world = world_of(node("n", cards=[card("a100", slices=slices), card("a100")]))
    world.qos("one", Grp_tres={"gres/gpu": 1})
    reply = world.submit("seven", qos="one", gpu={"profile": "1g.10gb", "count": 7})
    assert list(reply.placements[0].gpuSlices) == [each["uuid"] for each in slices]
    assert brief(world.submit("share", qos="one", gpu={"milli": 1})) == "QUEUED QOSGrpGRES"
    (row,) = world.engine.view.fleet.rows()
    assert (row.card_milli_used, row.slices) == ([1000, 0], {"1g.10gb": (7, 7)})
