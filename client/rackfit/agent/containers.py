"""The command lines of podman, docker and apptainer."""

import os
import shutil
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from rackfit.agent.order import Order

ENGINES: Final = ("podman", "apptainer", "docker")
ENGINE_FAILED: Final = {"podman": 125, "docker": 125, "apptainer": 255}  # As an exit code.
# These describe the host, and an image has its own.
_OF_THE_HOST: Final = frozenset(
    [
        "PATH",
        "LD_LIBRARY_PATH",
        "PYTHONPATH",
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "TMPDIR",
        "LANG",
        "LC_CTYPE",
    ]
)
_LEAST_DOCKER_MILLI_CPU: Final = 10
_LEAST_DOCKER_MEMORY: Final = 6 << 20


def find_engine() -> str:
    return next((name for name in ENGINES if shutil.which(name)), "")


def in_container(
    order: Order, inherited: Mapping[str, str], folders: Iterable[Path]
) -> tuple[list[str], dict[str, str]]:
    """The engine's command and environment. The first folder is the working directory.

    The task's variables must not steer the engine, and inherited ones must not show in `ps`.
    """
    passed = [name for name in inherited if name not in _OF_THE_HOST and name not in order.env]
    mounted = list(dict.fromkeys(map(str, folders)))
    for folder in mounted:
        if ":" in folder or "," in folder:
            raise ValueError(f"{folder!r} cannot be mounted, since its path has ':' or ','")
    if order.engine == "apptainer":
        env = {name: inherited[name] for name in passed} | order.env
        prefixed = {f"APPTAINERENV_{name}": value for name, value in env.items()}
        return _apptainer(order, mounted), {**inherited, **prefixed}
    # Only its own cards are in the container, and they are numbered from 0 there.
    env = order.env | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(order.cards))))}
    words = [order.engine, "run", "--rm", "--init", f"--name={order.name}", "--network=host"]
    words += ["--ipc=host", "--security-opt=no-new-privileges", f"--workdir={mounted[0]}"]
    words += (f"--volume={folder}:{folder}" for folder in mounted)
    words += (f"--env={each}" for each in (*passed, *map("=".join, env.items())))
    words += _podman(order) if order.engine == "podman" else _docker(order)
    return [*words, order.image, *order.command], dict(inherited)


def _podman(order: Order) -> list[str]:
    """With no cgroup of its own, it stays in the member's. Output is the keeper's to keep."""
    devices = (f"--device=nvidia.com/gpu={card}" for card in order.cards)
    return [
        "--cgroups=disabled",
        "--log-driver=none",
        "--env=NVIDIA_VISIBLE_DEVICES=void",
        *devices,
    ]


def _docker(order: Order) -> list[str]:
    """Its daemon runs the container, outside the member's cgroup."""
    words = ["--log-driver=none", f"--user={os.getuid()}:{os.getgid()}"]
    # CUDA's images ask for every card, which a daemon with NVIDIA's runtime would give them.
    cards = ",".join(order.cards)
    words.append(f"--env=NVIDIA_VISIBLE_DEVICES={cards or 'void'}")
    if cards:
        words.append(f'--gpus="device={cards}"')
    if order.milli_cpu:
        words.append(f"--cpus={max(order.milli_cpu, _LEAST_DOCKER_MILLI_CPU) / 1000}")
    if memory := order.memory and max(order.memory, _LEAST_DOCKER_MEMORY):
        words += f"--memory={memory}", f"--memory-swap={memory}"
    return words


def _apptainer(order: Order, mounted: list[str]) -> list[str]:
    is_local = order.image.startswith("/") or order.image.endswith(".sif") or "://" in order.image
    words = ["apptainer", "exec" if order.command else "run", "--cleanenv", "--no-eval"]
    words += [f"--pwd={mounted[0]}", f"--bind={','.join(mounted)}", *["--nv"] * bool(order.cards)]
    return [*words, order.image if is_local else f"docker://{order.image}", *order.command]


def command_for(order: Order, number: signal.Signals) -> list[str]:
    """What a container needs beside the signal. After SIGKILL, an engine still has it listed."""
    if order.image and number == signal.SIGKILL and order.engine in ("podman", "docker"):
        return [order.engine, "rm", "--force", order.name]
    if order.image and order.engine == "docker":
        return ["docker", "pause" if number == signal.SIGSTOP else "unpause", order.name]
    return []
