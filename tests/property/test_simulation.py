from collections import Counter

import pytest

from rackfit_bus.deciding.replica import Replica
from rackfit_placer.core.storage import task_records
from tests.property.simulation import POOL, Simulation, simulate
from tests.support.sizes import sized


def test_the_invariants_hold_under_crashes_repeats_and_delays():
    seen = sum(map(simulate, range(sized(5, 8))), Counter())
    assert set(seen) == {"placement", "hot takeover", "cold takeover", "fenced", "cut batch"}


def test_a_restore_that_forgets_something_is_found_and_the_command_is_printed(monkeypatch):
    placement = task_records._placement
    monkeypatch.setattr(
        task_records, "_placement", lambda stored: placement(stored)._replace(cards=())
    )
    with pytest.raises(AssertionError) as failure:
        simulate(3)
    assert failure.value.__notes__[0].endswith("-m tests.property.simulation 3")


def test_a_standby_that_decides_otherwise_drops_its_core_and_keeps_the_leaders_state():
    world = Simulation(0)
    world.topics.clean = lambda *_: None
    world.run(60)
    replica = Replica(world.processes[0].service)
    replica.warm()
    journal = world.topics.read(POOL.journal.name, {})
    replica.take_journal(each._replace(value=each.value.replace(b"u1", b"u9")) for each in journal)
    replica.take_state(world.topics.read(POOL.state.name, {}))
    assert replica.machine is None
    assert "decides otherwise" in replica.cold_because
    stored = {key: value for key, value in world.state.items() if value is not None}
    assert {**replica.table, "checkpoint": stored["checkpoint"]} == stored
