"""Runs one member's command and records how it ended, whether or not the agent is still there.

It is started in the member's folder, holding the lock that shows it to be alive.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

# What the agent sends to the keeper, for what the command's process group is to get.
RELAYED: Final = {
    signal.SIGTERM: signal.SIGTERM,
    signal.SIGUSR1: signal.SIGKILL,
    signal.SIGUSR2: signal.SIGSTOP,
    signal.SIGCONT: signal.SIGCONT,
}
_CANNOT_RUN: Final = 127


def write_whole(path: Path, text: str) -> None:
    """The file is there in full or not at all, through a crash of the host too."""
    draft = path.with_name(f"{path.name}.new")
    with draft.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def keep() -> None:
    order = json.loads(Path("order.json").read_text())
    try:
        child = subprocess.Popen(
            order["command"], env=os.environ | order["env"], cwd="work", process_group=0
        )
    except (OSError, ValueError) as error:
        print(f"rackfit agent: the command cannot be run: {error}", file=sys.stderr)
        write_whole(Path("exit"), json.dumps({"status": _CANNOT_RUN, "told_to_stop": False}))
        return
    told_to_stop = False

    def relay(number: int, _frame: object) -> None:
        nonlocal told_to_stop
        told_to_stop |= number in (signal.SIGTERM, signal.SIGUSR1)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, RELAYED[signal.Signals(number)])

    for number in RELAYED:
        signal.signal(number, relay)
    write_whole(Path("pids"), json.dumps({"keeper": os.getpid(), "group": child.pid}))
    status = child.wait()
    ending = json.dumps({"status": status, "told_to_stop": told_to_stop})
    # What it left running would hold CPUs and cards that are about to be given to another.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    write_whole(Path("exit"), ending)


if __name__ == "__main__":
    keep()
