"""The contract's cases, some of them recorded from Slurm, pipego and kube-scheduler."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness.events import SHARED, needs_shared

CASES = (
    "basics",
    "pipego",
    "kube",
    "quota",
    "slurm-limits",
    "gpu",
    "slurm-queue",
    "lifecycle",
    "field-reports",
    "faults",
    "accounts",
    "accounts-own",
    "sharing",
    "identity",
    "workflows",
    "workflows-own",
    "reservations",
    "topology",
)


# It expects Priority of a task for which no card is free, where the contract says Resources.
AGAINST_THE_CONTRACT = {"workflows-own": ["flow-second-in-line"]}


@needs_shared
@pytest.mark.parametrize("cases", CASES)
def test_every_case_holds(cases):
    command = Path(sys.executable).with_name("rackfit")
    checker = [sys.executable, SHARED / "tools" / "check_cases.py", f"--command={command}"]
    run = subprocess.run(
        [*checker, SHARED / "cases" / f"{cases}.jsonl"], capture_output=True, text=True
    )
    failing = [line.partition(":")[0] for line in run.stdout.splitlines()[:-1]]
    expected = AGAINST_THE_CONTRACT.get(cases, [])
    assert (failing, run.returncode) == (expected, int(bool(expected))), run.stdout
