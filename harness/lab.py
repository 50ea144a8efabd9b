"""A small pool in daily use, with identity on, an agent and the web server: for the console."""

import asyncio
import shutil
import tempfile
from pathlib import Path

import rackfit
from harness.browser import web
from harness.issuer import Issuer, Signer
from harness.processes import RACKFIT, serving
from rackfit.local.child import Child
from rackfit.local.stack import wait_until_ready
from rackfit_proto import keys

RUNNER = "nobody"  # An agent that is root runs a task as its user, and every host has this one.
ON_HOST = {"user": RUNNER, "node": "host", "cpus": "10m"}


class Lab:
    """Its `client` is an operator's."""

    def __init__(self, stack, bootstrap, folder):
        self.bootstrap, self.key, self.issuer = bootstrap, Signer(), stack.enter_context(Issuer())
        (folder / "key.pem").write_bytes(self.key.public_pem())
        issuer = f"--identity-issuer={self.issuer.url}"
        flags = f"--identity-key={folder / 'key.pem'}", issuer, "--budget-period=monthly"
        stack.enter_context(serving("qos", bootstrap, folder))
        stack.enter_context(serving("placer", bootstrap, folder, *flags))
        operator = self.key.token("olga", roles=["operator"])
        self.client = stack.enter_context(rackfit.Client(bootstrap=bootstrap, token=operator))
        self.where = [f"--bootstrap={bootstrap}"]
        agent = self._start_agent(stack, folder)
        # The server has an operator's token of its own, which no caller may borrow.
        (folder / "web.token").write_text(operator)
        own = f"--token-file={folder / 'web.token'}"
        self.server = stack.enter_context(web(bootstrap, "default", folder, issuer, own))
        self.url = self.server.url
        asyncio.run(asyncio.wait_for(wait_until_ready(agent), 60))

    def _start_agent(self, stack, folder):
        (folder / "agent.token").write_text(self.key.token("agent", roles=["executor"]))
        (home := Path(tempfile.mkdtemp(dir="/tmp"))).chmod(0o755)  # Other users can get to it.
        stack.callback(shutil.rmtree, home)
        flags = "--node=host", "--cpus=4", "--memory=8Gi"
        own = f"--dir={home / 'agent'}", f"--token-file={folder / 'agent.token'}"
        command = [*RACKFIT, "agent", *self.where, *flags, *own, "--run-commands", "--interval=10m"]
        agent = Child("agent", command, folder / "agent.log")
        stack.callback(agent.stop)
        return agent


def fill(client):
    """Two teams on three racks. One borrows, and some tasks wait, each for a reason of its own."""
    nodes = [
        rackfit.node(
            f"{model}-{number:02}",
            cpus=64,
            memory="512Gi",
            gpus=cards,
            gpu_model=model,
            labels={"rack": rack},
        )
        for rack, model, cards, numbers in (
            ("a", "h100", 8, range(1, 5)),
            ("b", "h100", 8, range(5, 9)),
            ("c", "a100", 4, range(1, 7)),
        )
        for number in numbers
    ]
    nodes[-2].annotations[keys.GPU_UNHEALTHY_IDS] = "3"
    nodes[-1].annotations[keys.HEALTH], nodes[-1].unschedulable = "The fan has failed", True
    client.report_nodes(*nodes)
    client.reserve("firmware", ["h100-[01-04]"], start="3d", duration="4h", reason="New firmware")
    client.add_qos("interactive", GrpTRES="gres/gpu=2")
    client.set_account("lab", GrpTRESMins="gres/gpu=30000h", GrpTRES="gres/gpu=80")
    for team in "vision", "speech":
        client.set_account(team, parent="lab", guarantee="gres/gpu:h100=32")
    vision = {"user": "ann", "account": "vision", "cpus": 16, "memory": "64Gi", "time_limit": "6h"}
    speech = vision | {"user": "bob", "account": "speech", "time_limit": "2h"}
    notebook = {"qos": "interactive", "gpu_models": "a100", "cpus": 2, "time_limit": "8h"}
    client.submit_many(
        [
            rackfit.task("pretrain", members=6, gpus=8, gpu_models="h100", **vision),
            rackfit.task("asr", gpus=6, gpu_models="h100", **speech),
            rackfit.task("notebook", user="cleo", gpus=1.0, **notebook),
            rackfit.task("plots", user="bob", gpus=0.5, **notebook),
            rackfit.task("fine-tune", user="cleo", gpus=2, **notebook),
            rackfit.task("sweep", array="0-29%6", gpus=2, gpu_models="a100", **speech),
            rackfit.task("report", after="sweep:ended", **speech),
            rackfit.task("distil", members=2, gpus=8, gpu_models="h100", **vision),
        ]
    )
    client.finish("sweep_0")
    client.finish("sweep_1", result="FAILED", exit_code=3)
