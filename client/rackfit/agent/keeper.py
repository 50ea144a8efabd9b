"""Runs one member's command and records how it ended, whether or not the agent is still there.

It is forked in the member's folder, holding the lock that shows it to be alive. It stays outside
the member's cgroup, so that it is neither frozen nor killed with the task.
"""

import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

import psutil

from rackfit.agent.cgroups import Cgroup
from rackfit.agent.containers import ENGINE_FAILED
from rackfit.agent.order import Ending, Order
from rackfit.agent.processes import descendants, prctl, signal_all
from rackfit.agent.starting import CannotStartError, start, tell_engine
from rackfit.executing.output_files import OutputWriter
from rackfit.plumbing.private_files import write_whole

# The signal that the agent sends to the keeper, and the one that the command's group then gets.
RELAYED: Final = {
    signal.SIGTERM: signal.SIGTERM,
    signal.SIGUSR1: signal.SIGKILL,
    signal.SIGUSR2: signal.SIGSTOP,
    signal.SIGCONT: signal.SIGCONT,
}
_PR_SET_CHILD_SUBREAPER: Final = 36
_EXIT_TIMEOUT_S: Final = 10  # A killed process can take seconds to give back a card's memory.
_READ_BYTES: Final = 1 << 20  # More than a pipe holds.
_RUSAGE_UNIT: Final = 1 if sys.platform == "darwin" else 1024


def keep(folder: Path) -> None:
    order = Order.load(folder / "order.json")
    output = OutputWriter(folder, order.max_output)
    # An orphan now becomes the keeper's child, so even a daemon stays among its descendants.
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signals, signalling = os.pipe()
    printed, printing = os.pipe()
    for each in signalling, printed:
        os.set_blocking(each, False)
    try:
        child = start(order, folder, printing)
    except CannotStartError as error:
        _copy(printed, output)
        output.write(f"rackfit: {error.cause}\n".encode(errors="replace"))
        ending = Ending(error.code, cause=error.cause, time_ns=time.time_ns())
    else:
        signal.set_wakeup_fd(signalling)
        for number in *RELAYED, signal.SIGCHLD:
            signal.signal(number, lambda *_: None)
        pids = json.dumps({"keeper": os.getpid(), "group": child})
        write_whole(folder / "pids", pids, durable=False)
        ending = _attend(order, child, signals, printed, output)
        _sweep_up(order, child)
        _copy(printed, output)
        _add_use_and_cause(order, ending)
    if order.cgroup:
        Cgroup(Path(order.cgroup)).remove()
    ending.printed = output.printed
    ending.save(folder / "exit")


def _attend(order: Order, child: int, signals: int, printed: int, output: OutputWriter) -> Ending:
    """Copies its output and passes signals on, until the command ends."""
    told_to_stop = False
    while (status := _reap(child)) is None:
        ready, _, _ = select.select([signals, printed], [], [])
        _copy(printed, output)
        for number in os.read(signals, _READ_BYTES) if signals in ready else ():
            if relayed := RELAYED.get(signal.Signals(number)):
                told_to_stop |= relayed in (signal.SIGTERM, signal.SIGKILL)
                _signal_group(child, relayed)
                if relayed != signal.SIGKILL:
                    tell_engine(order, relayed)
    return Ending(status, told_to_stop, time_ns=time.time_ns())


def _reap(child: int) -> int | None:
    """The command's status, once it has ended. The other children are orphans."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _copy(printed: int, output: OutputWriter) -> None:
    with suppress(BlockingIOError):
        output.write(os.read(printed, _READ_BYTES))


def _signal_group(child: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, number)


def _sweep_up(order: Order, child: int) -> None:
    """What it left running would hold CPUs and cards that are about to be given to another."""
    _signal_group(child, signal.SIGKILL)
    if order.cgroup:
        Cgroup(Path(order.cgroup)).kill()
    with suppress(ChildProcessError):  # With no child left, the search of /proc is spared.
        os.waitpid(-1, os.WNOHANG)
        signal_all(lambda: descendants(os.getpid()), signal.SIGKILL)
        psutil.wait_procs(descendants(os.getpid()), _EXIT_TIMEOUT_S)
    tell_engine(order, signal.SIGKILL)


def _add_use_and_cause(order: Order, ending: Ending) -> None:
    cgroup = Cgroup(Path(order.cgroup)) if order.cgroup else None
    if not (order.image and order.engine == "docker"):  # There, only the client was ours.
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        ending.peak_memory = (cgroup and cgroup.peak_memory) or used.ru_maxrss * _RUSAGE_UNIT
        ending.cpu_ms = (cgroup and cgroup.cpu_ms) or round((used.ru_utime + used.ru_stime) * 1000)
    if ending.status and cgroup and cgroup.ran_out_of_memory:
        ending.cause = "out of memory"
    elif ending.status == -signal.SIGKILL and not (ending.told_to_stop or cgroup):
        ending.cause = "rackfit did not send it, so the host may have run out of memory"
    elif order.image and ending.status == ENGINE_FAILED[order.engine]:
        ending.cause = f"{order.engine} may have failed to start the container; see its output"
