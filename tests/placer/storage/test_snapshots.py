"""A replay from a snapshot is the replay from the start."""

import os
import random
import subprocess
import sys

import pytest

from rackfit.formats.eventlog import json_line
from rackfit.live.journal import snapshot_events
from rackfit.replay.engine import Engine
from rackfit_placer.core import snapshots
from rackfit_proto import Event
from tests.support.replays import replayed, timed_traffic, write_log
from tests.support.sizes import sized


@pytest.mark.parametrize("seed", range(5))
def test_a_snapshot_taken_in_steps_is_of_the_moment_of_its_last_part(seed, monkeypatch):
    monkeypatch.setattr(snapshots, "STEP_RECORDS", 2)
    events = iter(timed_traffic(random.Random(seed), 300))
    live = replayed(next(events) for _ in range(100))
    rolling, assembly, whole = (
        snapshots.RollingSnapshot(live.placer),
        snapshots.Assembly(),
        None,
    )
    while not rolling.done:
        live.apply(next(events))
        for part in rolling.next_parts(live.placer.take_changes(), live.events):
            whole = assembly.add(part)
    assert live.events > 110

    copy = Engine()
    assert copy.apply(Event(snapshot=whole)) == []
    for each in copy, live:  # An ended task too many is forgotten only by the next event.
        each.apply(Event(tick={}))
    assert copy.view.records() == live.view.records()
    for event in events:
        assert copy.apply(event) == live.apply(event)


def test_the_output_is_the_same_under_any_hash_seed_and_from_a_snapshot(tmp_path):
    half = sized(180, 300)
    events = timed_traffic(random.Random(1), 2 * half)
    engine = Engine()
    before = "".join(f"{json_line(o)}\n" for event in events[:half] for o in engine.apply(event))
    whole = write_log(tmp_path / "whole.jsonl", events)
    rest = write_log(tmp_path / "rest.jsonl.gz", [*snapshot_events(engine), *events[half:]])

    def replay(log, hash_seed):
        command = [sys.executable, "-m", "rackfit", "replay", "--json", log]
        variables = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        return subprocess.run(command, env=variables, capture_output=True, check=True).stdout

    from_the_start = replay(whole, 0)
    assert from_the_start.count(b"\n") > sized(300, 500)
    assert replay(whole, 1) == from_the_start
    assert before.encode() + replay(rest, 4242) == from_the_start
