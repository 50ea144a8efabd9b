"""The `rackfit` command.

Each command is a plain function in one of this folder's modules. `GROUPS`, below, gives it a name,
a place in `--help` and its examples. A command reads its flags, calls the rest of the package and
prints the result. It imports Kafka's client and the placer only when it runs, so that `--help` and
completion stay quick.

`options` holds the flags that commands share, `variables` gives each flag its RACKFIT_* variable,
and `errors` turns an error into a sentence and an exit status. Text that a user wrote is printed
through `rackfit.terminal`, so that it cannot forge a line or control the terminal.
"""

import sys
from typing import Annotated, Any, Final

import typer
from typer.core import TyperGroup

from rackfit.cli import (
    accounts,
    admin,
    agent,
    controls,
    defrag,
    fleet,
    history,
    identity,
    importing,
    kube,
    logs,
    looking,
    node_controls,
    qos,
    running,
    services,
    submit,
    topology,
    web,
    whatif,
    why,
)
from rackfit.cli.errors import reporting_errors
from rackfit.cli.variables import add_variables
from rackfit.plumbing.terminal import printable

# In the order of `--help`: each command's function, or its own group, and then its examples.
GROUPS: Final[dict[str, dict[str, tuple[Any, *tuple[str, ...]]]]] = {
    "Tasks": {
        "submit": (
            submit.submit,
            "submit train --cpus 8 --memory 64Gi --gpus 2 --gpu-model a100 --wait",
            "submit --gpus 0.5 --time-limit 2h -- python notebook.py",
            "submit sweep --array 0-199%10 --retries 2 --gpus 1 -- python trial.py",
            "submit report --after sweep:ended --cpus 1",
            "submit big --members 16 --gpus 8 --required-topology block --preferred-topology rack",
            "submit job.sbatch",
            "submit --script train.sh --image python:3.12 -- --epochs 3",
            "submit -f tasks.yaml --qos research --json",
        ),
        "run": (
            running.run,
            "run --gpus 1 --env LR=0.01 -- python3 train.py",
            "run --members 4 --gpus 8 -- torchrun train.py",
            "run --port -- sh -c 'jupyter lab --ip 0.0.0.0 --port $PORT'",
        ),
        "logs": (running.logs, "logs -f train", "logs train --member 3 --attempt 1 --tail 4Ki"),
        "status": (controls.status, "status train", "status train --watch --json"),
        "why": (why.why, "why train", "why train --at 2026-03-02T09:00Z"),
        "cancel": (
            controls.cancel,
            "cancel train notebook",
            "cancel 'sweep-*' --user ann --state queued",
        ),
        "finish": (controls.finish, "finish train"),
        "hold": (controls.hold, "hold train"),
        "release": (controls.release, "release train"),
        "requeue": (controls.requeue, "requeue train", "requeue sweep --state failed"),
        "update": (controls.update, "update train --time-limit 12h", "update sweep --nice 10"),
        "queue": (
            looking.queue,
            "queue --user vision --only waiting --start",
            "queue train --json",
        ),
        "history": (
            history.history,
            "history --user ann --state failed --since 7d",
            "history --account vision --csv",
        ),
    },
    "The fleet and its quotas": {
        "nodes": (looking.nodes, "nodes", "nodes a100 rack=a --json", "nodes apply fleet.yaml"),
        "nodes list": (fleet.list_all, "nodes list --yaml"),
        "nodes apply": (fleet.apply, "nodes apply fleet.yaml --prune --dry-run"),
        "nodes remove": (fleet.remove, "nodes remove 'h100-[01-04]'"),
        "topology": (topology.show, "topology", "topology set block rack"),
        "topology set": (topology.set_levels, "topology set block rack"),
        "defrag": (defrag.defrag, "defrag", "defrag big-run --apply"),
        "top": (looking.top, "top", "top --once --json"),
        "web": (web.web, "web --listen 8080 --pool gpu", "web --allow-writes"),
        "cordon": (node_controls.cordon, "cordon big-1", "cordon 'h100-[01-04]'"),
        "drain": (node_controls.drain, "drain big-1 big-2", "drain rack=a --reason 'bad switch'"),
        "uncordon": (node_controls.uncordon, "uncordon big-1", "uncordon drained"),
        "reserve": (
            node_controls.reserve,
            "reserve upgrade rack=r1 --start 2027-01-02T08:00Z --for 4h --reason firmware",
            "reserve class 'h100-[01-02]' --for 3h --account teaching",
        ),
        "reserve list": (node_controls.list_reservations, "reserve list"),
        "reserve remove": (node_controls.remove_reservations, "reserve remove upgrade"),
        "qos": (
            qos.app,
            "qos add research GrpTRES=gres/gpu=8",
            "qos apply qos.yaml --dry-run --since 24h",
        ),
        "accounts": (
            accounts.tree,
            "accounts",
            "accounts vision --members",
            "accounts apply org.yaml",
        ),
        "accounts list": (accounts.list_all, "accounts list --yaml"),
        "accounts apply": (accounts.apply, "accounts apply org.yaml --prune --dry-run"),
        "accounts remove": (accounts.remove, "accounts remove interns"),
        "usage": (looking.usage, "usage --since 7d --by user,model --csv"),
        "import": (importing.import_listing, "import nodes.json --model NVIDIA-L4=l4"),
    },
    "Who is asking": {
        "login": (identity.login, "login --issuer https://sso.example.com/realms/lab"),
        "logout": (identity.logout, "logout"),
        "whoami": (identity.whoami, "whoami"),
        "token": (
            identity.token,
            "token ann --key key.pem",
            "token gpu-7 --key key.pem --role executor --node gpu-7 --for 90d",
        ),
        "audit": (identity.audit, "audit --task train", "audit --user ann --since 7d --json"),
    },
    "Logs of events": {
        "examples": (logs.examples, "examples"),
        "replay": (logs.replay, "replay log.jsonl --policy most-allocated"),
        "send": (logs.send, "send log.jsonl --strict"),
        "journal": (logs.journal, "journal --since 24h", "journal --follow"),
        "verify": (logs.verify, "verify --since 2h"),
        "whatif": (
            whatif.whatif,
            "whatif day.jsonl.gz --change more-nodes.jsonl --html report.html",
            "whatif --since 24h --policy most-allocated",
        ),
    },
    "Running it": {
        "up": (services.up, "up", "up --dir /tmp/trial --fair-share --identity"),
        "serve": (services.serve, "serve placer --bootstrap kafka:9092 --pool gpu"),
        "agent": (agent.agent, "agent --label rack=a1 --run-commands"),
        "kube": (kube.kube, "kube --cluster east --namespace training --template pod.yaml"),
        "doctor": (looking.doctor, "doctor --pool gpu", "doctor --json"),
        "acls": (admin.acls, "acls submitter --principal User:team-a"),
        "dead-letters": (
            admin.letters_app,
            "dead-letters list --pool gpu",
            "dead-letters resend 0 2",
        ),
        "backup": (admin.backup, "backup tonight.jsonl.gz"),
        "restore": (admin.restore, "restore tonight.jsonl.gz --bootstrap new-kafka:9092"),
        "health": (services.health, "health --grpc 127.0.0.1:28082"),
    },
}


_UsageError: Any = typer.BadParameter.__base__  # Typer does not export it.


class _Rackfit(TyperGroup):
    """What every command and flag has in common."""

    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        context = self.context_class(self, **self.context_settings)
        for name, outer in self.commands.items():
            for command in outer, *getattr(outer, "commands", {}).values():
                _hide_types_of_switches(command.get_params(context))
                add_variables(name, command.params)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types_of_switches(self.get_params(ctx))  # Typer adds the flags for completion late.
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """`nodes` takes words of its own, so `nodes apply` is one command with a name of two."""
        if (both := " ".join(args[:2])) in self.commands:
            args = [both, *args[2:]]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with reporting_errors():
            try:
                return super().invoke(ctx)
            except _UsageError as error:  # It repeats the word that it could not take.
                error.message = printable(error.message)
                raise


def _hide_types_of_switches(flags: list[Any]) -> None:
    """Typer would show <bool> beside them, as if they took a value."""
    for flag in flags:
        if getattr(flag, "is_flag", False):
            flag.metavar = ""


class _App(typer.Typer):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Typer builds every command's parser, which is a fifth of a short command's time."""
        if not (arguments or options.get("args")) and sys.argv[1:]:
            every, wanted = self.registered_commands, sys.argv[1]
            named = [each for each in every if str(each.name).split()[0] == wanted]
            if named or any(each.name == wanted for each in self.registered_groups):
                self.registered_commands = named
        return super().__call__(*arguments, **options)


app = _App(
    cls=_Rackfit,
    help="Placement and quota for shared CPU and GPU fleets, on Apache Kafka.",
    epilog="Each flag has a variable too: --gpu-model is RACKFIT_GPU_MODEL.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["--help", "-h"]},
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        from rackfit_placer.build import COMPILED

        build = "compiled" if COMPILED else "plain Python"
        print(f"rackfit {importlib.metadata.version('rackfit')} ({build})")
        raise typer.Exit


@app.callback()
def _main(
    _version: Annotated[
        bool,
        typer.Option("--version", help="Print the version and the build.", callback=_print_version),
    ] = False,
) -> None:
    pass


for panel, commands in GROUPS.items():
    for name, (command, *examples) in commands.items():
        epilog = "\n".join(["For example:", *(f"  rackfit {line}" for line in examples)])
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel, epilog=epilog)
        else:
            parser = submit.TakesCommand if command in (submit.submit, running.run) else None
            app.command(name, cls=parser, rich_help_panel=panel, epilog=epilog)(command)
