"""A restore and a what-if, here and in the first release, each by its own code."""

import os
import subprocess
import sys
import time

from benchmarks import openb, workload
from benchmarks.whatif import LOAD, QOS_COUNT, recorded
from harness.events import ROOT, modify_qos
from harness.released import RELEASED, unpack
from rackfit.formats.eventlog import json_line
from rackfit_proto import Event

_RESTORE = """
import gc, time
from benchmarks import workload
from benchmarks.speed.scaling import SERVICE, LocalPool

pool = LocalPool(10_000, keep_state=True)
pool.submit(workload.tasks(100_000))
state = {key: value for key, value in pool.state.items() if key != "checkpoint" and value}
del pool
gc.unfreeze()
gc.collect()
started = time.process_time()
SERVICE.restore(state)
print(time.process_time() - started)
"""


def both_releases(folder):
    """For each, how to run Python on it."""
    old = folder / RELEASED
    return {"cwd": ROOT}, {"cwd": old, "env": os.environ | {"PYTHONPATH": unpack(old)}}


def restores_s(folder):
    """CPU seconds for 10,000 nodes and 100,000 tasks."""
    command = [sys.executable, "-c", _RESTORE]
    return [float(subprocess.check_output(command, **how)) for how in both_releases(folder)]


def whatifs_s(folder, tasks):
    """Seconds on the clock. One QoS is cut to two thirds of the cards that it uses."""
    nodes = [Event(node=each) for each in workload.fleet(1200)]
    cards = round(LOAD * openb.capacity(nodes) / 1000 / QOS_COUNT * 2 / 3)
    log, change, seconds = folder / "day.jsonl", folder / "change.jsonl", []
    with log.open("w") as file:
        events = recorded(nodes, list(workload.tasks(5000)), tasks)
        file.writelines(f"{json_line(event)}\n" for event in events)
    change.write_text(json_line(modify_qos("q0", Grp_tres={"gres/gpu": cards})))
    for how in both_releases(folder):
        command = [sys.executable, "-m", "rackfit", "whatif", log, "--change", change]
        started = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **how)
        seconds.append(time.perf_counter() - started)
    return seconds
