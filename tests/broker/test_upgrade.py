"""The first release's services are replaced one by one, under its own client and agent."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

from harness.processes import RACKFIT, log_lines, rackfit, until, wait_for_line
from rackfit.local.child import Child
from tests.support.sizes import sized

# Rounds of a gang, tasks that a limit holds, a cancel and a change of the QoS, until told to stop.
LOAD = """
import itertools, json, pathlib, sys
import rackfit

bootstrap, prefix, folder, size = *sys.argv[1:3], pathlib.Path(sys.argv[3]), int(sys.argv[4])
note = ["sh", "-c", f'echo "$RACKFIT_TASK $RACKFIT_ATTEMPT $RANK" >> {folder}/launches']
with rackfit.Client(bootstrap=bootstrap, topic_prefix=prefix, timeout=90) as client:
    client.add_qos("team", GrpJobs=2)
    client.report_nodes(rackfit.node("listed", cpus=64, memory="64Gi"))
    for turn in itertools.takewhile(lambda _: not (folder / "stop").exists(), itertools.count()):
        client.modify_qos("team", GrpJobs=2 + turn % 2)
        terms = {"qos": "team", "node": "host", "command": note}
        real = [rackfit.task(f"real-{turn}-{n}", members=1 + n % 2, **terms) for n in range(4)]
        listed = [rackfit.task(f"listed-{turn}-{n}", cpus=8, node="listed") for n in range(size)]
        client.submit_many([*real, *listed])
        ends = [client.cancel(each.name) for each in reversed(listed)]
        ends += [client.wait_ended(each.name, 90) for each in real]
        print(json.dumps([rackfit.State.Name(each.state) for each in ends]), flush=True)
"""
LISTED = sized(12, 200)


class Site:
    def __init__(self, stack, folder, *where):
        self._stack, self._folder, self.where, self._count = stack, folder, where, 0

    def start(self, *command):
        self._count += 1
        child = Child("process", command, self._folder / f"{self._count}.log")
        self._stack.callback(child.kill)
        return child

    def serve(self, release, role, phase):
        service = self.start(*release, *RACKFIT, "serve", role, *self.where)
        wait_for_line(service, phase=phase)
        return service


def rounds(load):
    load.check_alive()
    return load.output().count("\n")


def go_on(load):
    """Until a whole round has passed."""
    before = rounds(load)
    until(lambda: rounds(load) > before + 1, 120)


def test_a_rolling_upgrade_loses_nothing(cluster, released, name, tmp_path):
    where = "--config=/dev/null", f"--bootstrap={cluster.bootstrap}", f"--topic-prefix={name}"
    with ExitStack() as stack:
        site = Site(stack, tmp_path, *where)
        leaders = {role: site.serve(released, role, "active") for role in ("qos", "placer")}
        host = "--node=host", "--cpus=8", f"--dir={tmp_path / 'agent'}", "--run-commands"
        wait_for_line(site.start(*released, *RACKFIT, "agent", *where, *host), event="ready")
        told = cluster.bootstrap, name, str(tmp_path), str(LISTED)
        load = site.start(*released, sys.executable, "-c", LOAD, *told)
        go_on(load)

        for role, old in leaders.items():
            new = site.serve((), role, "standby")
            go_on(load)
            # A new standby has written nothing, so the old release can still come back.
            forgotten = site.serve(released, role, "standby")
            assert [each["term"] for each in log_lines(old) if each["event"] == "ready"] == [1]
            forgotten.process.send_signal(signal.SIGSTOP)  # So that the new one wins.
            assert old.stop() == 0
            wait_for_line(new, phase="active")
            forgotten.process.send_signal(signal.SIGCONT)
            assert forgotten.process.wait(60) == 1
            assert "Run the release that wrote it" in forgotten.output()
            go_on(load)
            leaders[role] = new

        again = subprocess.run(
            [*released, *RACKFIT, "serve", "placer", *where], capture_output=True
        )
        assert b"Run the release that wrote it" in again.stderr
        (tmp_path / "stop").touch()
        assert load.process.wait(120) == 0, load.output()
        for new in leaders.values():
            assert len([each for each in log_lines(new) if each["event"] == "ready"]) == 1

        ends = list(map(json.loads, load.output().splitlines()))
        assert ends == [["CANCELLED"] * LISTED + ["FINISHED"] * 4] * len(ends)
        launches = (tmp_path / "launches").read_text().splitlines()
        assert len(launches) == len(set(launches)) == 6 * len(ends)
        verified = rackfit("verify", *where)
        assert verified.returncode == 0, verified.stdout + verified.stderr
