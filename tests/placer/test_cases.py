"""The contract's cases, some of them recorded from Slurm, pipego and kube-scheduler."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.events import SHARED, needs_shared
from tests.support.sizes import THOROUGH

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


@pytest.fixture
def checker(cli, monkeypatch):
    """The contract's own. A process for each case takes minutes, so they usually share this."""
    monkeypatch.syspath_prepend(SHARED / "tools")
    checker = importlib.import_module("check_cases")

    def run_here(command, *, input, **_):
        result = cli(*command[1:], input=input)
        return subprocess.CompletedProcess(command, result.exit_code, result.stdout, result.stderr)

    if not THOROUGH:
        monkeypatch.setattr(checker, "subprocess", SimpleNamespace(run=run_here))
    return checker


@needs_shared
@pytest.mark.parametrize("name", CASES)
def test_every_case_holds(name, checker):
    command = str(Path(sys.executable).with_name("rackfit"))
    lines = (SHARED / "cases" / f"{name}.jsonl").read_text().splitlines()
    faults = {case["id"]: checker.faults(case, command) for case in map(json.loads, lines)}
    failing = {case: found for case, found in faults.items() if found}
    assert faults
    assert list(failing) == AGAINST_THE_CONTRACT.get(name, []), failing
