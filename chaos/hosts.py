"""Hosts with real agents and made-up cards, and the processes that run on them.

Each process locks a file for each of its cards, so the kernel says whether two ever held one.
"""

import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from rackfit.local.child import Child

COUNT = 3
USERS = "nobody", "daemon"  # An agent that is root runs a task as its user.
_NVIDIA_SMI = """#!/bin/sh
if [ "$1" = -L ]; then
    echo 'GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-0)'
    for n in 0 1 2; do echo "  MIG 1g.10gb     Device  $n: (UUID: MIG-$CHAOS_NODE-$n)"; done
    for n in 1 2 3; do echo "GPU $n: NVIDIA A100-SXM4-80GB (UUID: GPU-$n)"; done
else
    echo 'index, uuid, name, memory.total [MiB], mig.mode.current'
    echo '0, GPU-0, NVIDIA A100-SXM4-80GB, 81920 MiB, Enabled'
    for n in 1 2 3; do echo "$n, GPU-$n, NVIDIA A100-SXM4-80GB, 81920 MiB, Disabled"; done
fi
"""
_MEMBER = """#!/bin/bash
cd "$(dirname "$0")"
umask 0
lock=$1 seconds=$2 status=$3 stubborn=$4
me="$RACKFIT_TASK $RACKFIT_ATTEMPT $RANK"
[ "$stubborn" = True ] && trap '' TERM
echo "$me $CHAOS_NODE" >> launches
for card in ${CUDA_VISIBLE_DEVICES//,/ }; do
    exec {held}< "cards/$CHAOS_NODE-${card##*-}-${card%%-*}" || echo "$me has no $card" >> clashes
    flock --nonblock "$lock" $held || echo "$me found $card of $CHAOS_NODE held" >> clashes
done
sleep "$seconds"
exit "$status"
"""


class Hosts:
    def __init__(self, stack):
        self.folder = Path(tempfile.mkdtemp(prefix="rackfit-hosts-", dir="/tmp"))
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._stack, self.names = stack, [f"host{number}" for number in range(COUNT)]
        (self.folder / "cards").mkdir()
        for name in self.names:
            for card in "0-MIG", "1-MIG", "2-MIG", "1-GPU", "2-GPU", "3-GPU":
                (self.folder / "cards" / f"{name}-{card}").touch()
        for name, text in ("nvidia-smi", _NVIDIA_SMI), ("member", _MEMBER):
            (self.folder / name).write_text(text)
        for name in "launches", "clashes":
            (self.folder / name).touch()
        for path in self.folder, *self.folder.rglob("*"):
            path.chmod(0o666 if path.name in ("launches", "clashes") else 0o755)

    def start_agent(self, name, program, log, *flags):
        env = "env", f"PATH={self.folder}:{os.environ['PATH']}", f"CHAOS_NODE={name}"
        host = f"--node={name}", "--cpus=8", "--memory=64Gi", "--label=kind=host"
        own = f"--dir={self.folder / name}", "--run-commands", "--pass-env=CHAOS_NODE"
        agent = Child("agent", [*env, *program, "agent", *host, *own, "--interval=1", *flags], log)
        self._stack.callback(agent.kill)
        return agent

    def command(self, *, shares_card, seconds, status, stubborn):
        """A stubborn process ignores SIGTERM. None runs for longer than `seconds`."""
        lock = "--shared" if shares_card else "--exclusive"
        return [str(self.folder / "member"), lock, str(seconds), str(status), str(stubborn)]

    def check(self, placed):
        """`placed` has each member that the pool started. Gives how many were launched."""
        clashes = (self.folder / "clashes").read_text()
        assert not clashes, f"a card was held by two live processes: {clashes}"
        launches = [line.split() for line in (self.folder / "launches").read_text().splitlines()]
        for member, count in Counter(tuple(each[:3]) for each in launches).items():
            assert count == 1, f"the member {member} ran {count} times"
        for task, attempt, rank, node in launches:
            assert (task, int(attempt), int(rank), node) in placed, f"{task} ran unasked on {node}"
        return len(launches)
