"""Writes what this release stores to a new folder of tests/formats, for later releases to open."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from google.protobuf import json_format

from harness.client import Client
from harness.events import ROOT, add_qos, card, node, task
from harness.processes import rackfit, up
from rackfit.agent.executor import Executor
from rackfit_proto import Event
from rackfit_proto.qos import PreemptMode

CATALOGUE = [
    add_qos("team", Grp_tres={"gres/gpu": 3}, Grp_cpu_mins=10**9),
    add_qos("spot", Grace_time=600, preempt_mode=PreemptMode.requeue),
    add_qos("idle", preempt_mode=PreemptMode.suspend),
    add_qos("urgent", priority=9, preempt_list=["spot", "idle"]),
    Event(account={"name": "lab", "limits": {"GrpTRESMins": "cpu=1000000"}}),
    Event(
        account={
            "name": "eyes",
            "parent": "lab",
            "guarantee": "gres/gpu=2",
            "members": [{"user": "vision"}],
        }
    ),
]
NODES = [node("gpu", 32, 256, [card("a100", "80Gi")] * 4), *map(node, ["a", "b", "cordoned"])]
SLICED = card("a100", "80Gi", slices=[{"profile": "3g.40gb", "uuid": f"MIG-{n}"} for n in "ab"])
NODES.append(
    node("mig", cards=[SLICED], labels={"rack": "r"}, taints=[{"key": "m", "effect": "NoSchedule"}])
)
TASKS = [
    task("running", user="vision", qos="team", gpu={"count": 1}, command=["true"], nodeName="gpu"),
    task("gang", user="speech", qos="team", gpu={"milli": 500}, members=2),
    task("limited", user="speech", qos="team", gpu={"count": 2}),
    task("finished", user="vision", qos="team", nodeName="gpu"),
    task("stopping", 8, qos="spot", nodeName="a"),
    task("suspended", 8, qos="idle", nodeName="b"),
    task("held", 32),
    task("sweep", 2, user="speech", nodeName="gpu", array={"count": 3, "maxRunning": 1}, retries=1),
    task("report", after=[{"task": "sweep"}, {"task": "finished", "on": "FAILED"}]),
    task("later", notBefore={"seconds": 4_000_000_000}, nice=5),
    task(
        "slice",
        gpu={"profile": "3g.40gb", "count": 1},
        tolerations=[{"operator": "Exists"}],
        topology={"required": "rack"},
    ),
]
REPORTS = [
    *(("started", name) for name in ("running", "finished", "stopping", "suspended")),
    ("finish", "finished"),
    ("hold", "held"),
]
PREEMPTORS = [task(f"urgent-{name}", 8, qos="urgent", nodeName=name) for name in "ab"]


def fill(client):
    """Gives every reply, and what `status` says of each task in the end."""
    assert not client.change_qos(*CATALOGUE).error
    client.put_nodes(NODES)
    rackfit("cordon", "cordoned", "--bootstrap", client.bootstrap, check=True)
    rackfit("topology", "set", "rack", "--bootstrap", client.bootstrap, check=True)
    window = "work", "cordoned", "--start=2090-01-01", "--for=1h", "--reason=firmware"
    rackfit("reserve", *window, "--bootstrap", client.bootstrap, check=True)
    for each in TASKS:
        client.submit(each)
    for report in REPORTS:
        client.report(*report)
    for each in PREEMPTORS:
        client.submit(each)
    names = [each.name for each in (*TASKS, *PREEMPTORS)]
    for name in [*names, "last"]:
        client.report("status", name)
    replies = []
    while not replies or replies[-1].task != "last":
        replies += client.take_replies(1)
    return replies, replies[-len(names) - 1 : -1]


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.sample_formats", description=__doc__)
    parser.add_argument("name", help="of the folder, such as 2")
    sample = ROOT / "tests" / "formats" / parser.parse_args().name
    sample.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with up(folder, "--fair-share") as (_, bootstrap, *_), Client(bootstrap) as client:
            replies, statuses = fill(client)
            client.reader("rackfit.ledger").take(1)
            backup = "backup", sample / "backup.jsonl.gz", "--with-journal"
            rackfit(*backup, "--bootstrap", bootstrap, check=True)
        executor = Executor("gpu", folder / "agent", "default")
        for offset, reply in enumerate(replies):
            executor.see(reply, offset)
        executor.offset = len(replies)
        executor.save()
        shutil.copy(folder / "agent" / "runs.json", sample)
    lines = (json.dumps(json_format.MessageToDict(reply)) + "\n" for reply in statuses)
    (sample / "statuses.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
