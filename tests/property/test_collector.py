"""The services freeze what lives long, so what a pool drops must go without the collector."""

import gc
import random
import subprocess
import sys

import pytest

from harness.events import World
from tests.property.digests import KINDS


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_a_pool_leaves_no_cycles_behind(seed):
    events, world = list(KINDS[seed](random.Random(seed), 150)), World(rememberTasks=5)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for pause, event in events:
            world.seconds += min(pause, 500)
            world.apply(event)
        gc.collect()
        left = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not {kind for kind in left if kind.__module__.startswith("rackfit_placer")}


def test_what_outlives_a_slow_collection_is_frozen_until_everything_is_collected():
    program = """
import gc, weakref
from rackfit_bus import collector

class Core: pass

collector._LONGEST_SCAN_S = -1
collector.pace_the_collector()
core = Core()
core.itself, seen = core, weakref.ref(core)
gc.collect()
del core
gc.collect()
assert seen()
collector.collect_everything()
assert not seen()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
