"""What `defrag` proposes."""

import json
import random
from itertools import product

import pytest

from harness.events import START_S, World, brief, card, node, request, task
from rackfit.defrag.planning import plan, requeueing
from rackfit_proto import Event, qos
from rackfit_proto.errors import InvalidInputError
from tests.support.replays import write_log


def scattered(layout, labels=None):
    """Each node has four cards, and tasks of (cards, the second that it started, its QoS)."""
    world = World()
    world.qos("movable", preempt_mode=qos.PreemptMode.requeue)
    for name in layout:
        world.apply(Event(node=node(name, cards=[card()] * 4, labels=(labels or {}).get(name))))
    tasks = [(*each, name, n) for name, on in layout.items() for n, each in enumerate(on)]
    for cards, began_s, *named, name, n in sorted(tasks, key=lambda each: each[1]):
        world.at(began_s)
        wanted = task(f"{name}-{n}", 0, gpu={"count": cards}, qos=named[0] if named else "movable")
        world.apply(Event(adopt={"task": wanted, "placements": [{"node": name}]}))
    world.at(3600)
    return world


def moves(world, *names):
    steps = plan(world.engine.view, names).steps
    return {step.task: {m.task: m.new_nodes for m in step.moves} for step in steps}


def test_the_youngest_work_moves_and_what_is_lost_is_told():
    world = scattered({"a": [(2, 0)], "b": [(2, 1800)], "c": [(4, 3599)]})
    assert brief(world.submit("big", gpu={"count": 4})) == "QUEUED Resources"
    before = world.engine.view.records()
    (step,) = plan(world.engine.view).steps
    (move,) = step.moves
    assert (step.nodes, move.task, move.new_nodes, move.lost_card_hours) == (["b"], "b-0", ["a"], 1)
    assert world.engine.view.records() == before


def test_only_a_qos_that_requeues_is_moved_and_only_after_its_exempt_time():
    world = scattered({"a": [(2, 0)], "b": [(2, 1800, "normal")]})
    world.submit("big", gpu={"count": 4})
    assert moves(world) == {"big": {"a-0": ["b"]}}
    world.qos("movable", preempt_exempt_time=7200)
    assert "No tasks that may be requeued" in plan(world.engine.view).not_helped["big"]


def test_a_gang_gets_its_nodes_in_one_rack_and_later_tasks_build_on_that():
    layout = {"a1": [(1, 3000)], "a2": [(4, 0, "normal")], "b1": [(1, 0)], "b2": [(1, 0)]}
    layout["c1"] = [(1, 0, "normal")]
    world = scattered(layout, {name: {"rack": name[0]} for name in layout})
    world.submit("gang", members=2, gpu={"count": 4}, topology={"required": "rack"})
    assert {task: list(moved) for task, moved in moves(world).items()} == {"gang": ["b1-0", "b2-0"]}

    world = scattered({name: [(1, n)] for n, name in enumerate("abcd")})
    for name in "first", "second", "third", "fourth":
        world.submit(name, gpu={"count": 4})
    made = plan(world.engine.view)
    moved = [move.task for step in made.steps for move in step.moves]
    assert ([step.task for step in made.steps][:2], len(set(moved))) == (
        ["first", "second"],
        len(moved),
    )
    assert list(made.not_helped) in (["third"], ["fourth"])


def test_room_that_an_earlier_task_would_take_is_not_promised_to_a_later_one():
    world = scattered({"a": [(2, 0)], "b": [(2, 0)]})
    world.submit("first", gpu={"count": 4})
    world.submit("second", gpu={"count": 4})
    world.submit("limited", gpu={"count": 9})
    made = plan(world.engine.view, ["second", "limited", "a-0"])
    assert not made.steps
    assert "others would take the room" in made.not_helped["second"]
    assert "NoNodeFits" in made.not_helped["limited"]
    assert "does not wait" in made.not_helped["a-0"]
    with pytest.raises(InvalidInputError, match="no task 'typo'"):
        plan(world.engine.view, ["typo"])


def test_a_task_that_has_ended_meanwhile_is_not_run_again():
    world = scattered({"a": [(2, 0)]})
    world.report("finish", "a-0")
    assert brief(world.answer("a-0", requeueing("a-0", 1))) == "FINISHED"


def least_loss(layout, cards):
    """By trying every node for the large task, and every node for every other."""
    tasks = [
        (name, size, size * (3600 - began)) for name, on in layout.items() for size, began in on
    ]
    losses = []
    for target, *places in product(layout, repeat=len(tasks) + 1):
        used = dict.fromkeys(layout, 0) | {target: cards}
        for (_, size, _), place in zip(tasks, places, strict=True):
            used[place] += size
        moved = [each for each, place in zip(tasks, places, strict=True) if place != each[0]]
        if max(used.values()) <= 4 and all(name == target for name, _, _ in moved):
            losses.append(sum(loss for _, _, loss in moved))
    return min(losses, default=None)


def test_brute_force_finds_no_cheaper_way_to_free_a_node():
    rng, solved = random.Random(1), 0
    for _ in range(40):
        sizes = {name: rng.choice([[1], [2], [3], [3], [1, 1], [1, 2]]) for name in "abc"}
        layout = {name: [(n, rng.randrange(3600)) for n in each] for name, each in sizes.items()}
        world = scattered(layout)
        world.submit("big", gpu={"count": 4})
        steps, least = plan(world.engine.view).steps, least_loss(layout, 4)
        assert bool(steps) == (least is not None)
        if steps:
            solved += 1
            lost = sum(move.lost_card_hours for move in steps[0].moves)
            assert lost == pytest.approx(least / 3600, abs=0.002)
    assert 10 < solved < 39


def test_the_command_reads_a_log_and_changes_nothing(cli, tmp_path):
    events = [
        Event(addQos={"slurmdb_qos_rec": {"Name": "m", "preempt_mode": qos.PreemptMode.requeue}})
    ]
    for name in "ab":
        events.append(Event(node=node(name, cards=[card()] * 2)))
        small = task(f"=on\n{name}", gpu={"count": 1}, qos="m")
        events.append(Event(adopt={"task": small, "placements": [{"node": name}]}))
    events[0].time.seconds = START_S
    events.append(Event(submit=request(task("big", gpu={"count": 2}))))
    write_log(log := tmp_path / "log.jsonl", events)
    assert json.loads(cli("defrag", "--log", log, "--json").stdout)["nodes"] == ["a"]
    shown = cli("defrag", "--log", log)
    assert ("=on\\na" in shown.stdout, "Nothing was changed" in shown.stderr) == (True, True)
    assert cli("defrag", "--log", log, "--apply").exit_code == 2
