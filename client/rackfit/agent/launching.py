"""Turning a placed task into the order for one member's keeper."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from rackfit.agent.order import FOLDER_VARIABLE, USUAL_MAX_OUTPUT, Order
from rackfit.agent.run import Run
from rackfit.executing.variables import USUAL_PORTS, interpreter_of, member_variables
from rackfit.plumbing.private_files import write_whole


@dataclass(frozen=True)
class Means:
    """What this host has to run tasks with."""

    address: str = "127.0.0.1"
    ports: range = USUAL_PORTS
    cgroup: Path | None = None
    engine: str = ""
    max_output: int = USUAL_MAX_OUTPUT


def runs_as_its_user(run: Run) -> bool:
    """Without identity anyone can claim any name, so nobody's account is lent to a task."""
    return run.identity and os.geteuid() == 0


def order_for(run: Run, rank: int, means: Means, cuda_names: Mapping[int, str]) -> Order:
    """It also writes the task's script to the member's folder."""
    task, folder = run.reply.request, run.members[rank].folder
    place = run.reply.placements[rank]
    cards = list(place.gpuSlices) or [cuda_names.get(index, str(index)) for index in place.gpus]
    fixed = {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # This is the order of nvidia-smi's indexes.
        "CUDA_VISIBLE_DEVICES": ",".join(cards),
        FOLDER_VARIABLE: str(folder),
    }
    command = list(task.command)
    if task.script:
        (folder / "script").mkdir(0o700, exist_ok=True)
        write_whole(path := folder / "script" / _file_name(command[0]), task.script, durable=False)
        command[:1] = *interpreter_of(task.script), str(path)
    name = f"rackfit-{uuid.uuid4().hex[:16]}"
    return Order(
        command,
        member_variables(run.reply, rank) | fixed,
        cards,
        task.workDir,
        task.submitDir,
        task.user if runs_as_its_user(run) else None,
        task.requestedResource.milliCPU,
        task.requestedResource.memory,
        str(means.cgroup / name) if means.cgroup else "",
        task.image,
        means.engine,
        name,
        means.max_output,
    )


def _file_name(given: str) -> str:
    name = PurePath(given.replace("\0", "")).name[-50:]
    return name if name.strip(".") else "script"
