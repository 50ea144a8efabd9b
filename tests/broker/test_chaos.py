import subprocess
import sys
from contextlib import suppress

import pytest

from chaos import traffic
from chaos.run import Run
from harness.events import ROOT
from rackfit import RackfitError
from tests.support.sizes import only_thorough, sized

# Each producer gets a transactional id of its own, so none fences another.
WITHOUT_FENCING = """
import uuid
from rackfit.cli import app
from rackfit_bus.kafka.clients import Cluster

fencing = Cluster.producer
Cluster.producer = lambda self, name, *more: fencing(self, f"{name}-{uuid.uuid4()}", *more)
app()
"""


@pytest.mark.timeout(420)
def test_a_short_chaos_run_passes():
    size = sized(["--faults=12"], ["--faults=60"])
    command = [sys.executable, "-m", "chaos", *size, "--minutes=6"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Passed" in run.stdout


@only_thorough
def test_the_checker_fails_when_the_fencing_is_removed(cluster, name, tmp_path, monkeypatch):
    monkeypatch.setattr(traffic, "PATIENCE_S", 30)
    command = sys.executable, "-c", WITHOUT_FENCING
    with Run(tmp_path, cluster.bootstrap, prefix=name, command=command) as run:
        # Two leaders may also write a state that no placer can restore or go on from.
        with suppress(RackfitError, TimeoutError):
            run.disturb(seed=1, fault_count=3, rate=50, only="SIGSTOP of a placer")
        with pytest.raises(AssertionError, match=r"was answered 2 times|revision is repeated"):
            run.check()
