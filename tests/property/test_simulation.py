from collections import Counter

import pytest

from rackfit_bus.deciding.replica import Replica
from rackfit_proto import Event
from tests.property.simulation.planted import FAULTS, first_failure
from tests.property.simulation.topics import POOL
from tests.property.simulation.world import Simulation, simulate
from tests.support.sizes import sized

# The seeds that find them, so as not to wait for the earlier ones.
FOUND_LATE = {"A cancel needs no token": 15, "The pool's time follows a clock that jumps back": 4}


def test_the_invariants_hold_under_crashes_repeats_and_delays():
    seen = sum(map(simulate, sized([*range(6), 12], range(60))), Counter())
    kinds = {field.name for field in Event.DESCRIPTOR.oneofs_by_name["kind"].fields}
    assert {f"event {kind}" for kind in kinds} <= set(seen)
    assert set(seen) >= {
        *("placement", "process", "hot takeover", "cold takeover", "fenced", "cut batch", "denial"),
        *("crash between deciding and committing", "crash of an agent beside live processes"),
        *("takeover with a stopping task", "takeover with a snapshot half written"),
    }


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_and_the_command_is_printed(name):
    begin = sized(FOUND_LATE.get(name, 0), 0)
    seed, error = first_failure(name, range(begin, 300))
    assert error.__notes__[0].endswith(f"-m tests.property.simulation {seed}")


def test_a_standby_that_decides_otherwise_drops_its_core_and_keeps_the_leaders_state():
    world = Simulation(1)
    world.topics.clean = lambda *_: None
    world.run()
    replica = Replica(world.processes[0].service)
    replica.warm()
    journal = world.topics.read(POOL.journal.name, {})
    replica.take_journal(each._replace(value=each.value.replace(b"u1", b"u9")) for each in journal)
    replica.take_state(world.topics.read(POOL.state.name, {}))
    assert replica.machine is None
    assert "decides otherwise" in replica.cold_because
    stored = {key: value for key, value in world.checks.state.items() if value is not None}
    assert {**replica.table, "checkpoint": stored["checkpoint"]} == stored
