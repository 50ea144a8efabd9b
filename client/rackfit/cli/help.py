"""How `--help` groups the commands, and the examples that each one shows."""

from typing import Final

import typer
from typer.models import CommandInfo, TyperInfo

# In the order that they are shown.
GROUPS: Final[dict[str, dict[str, tuple[str, ...]]]] = {
    "Tasks": {
        "submit": (
            "submit train --cpus 8 --memory 64Gi --gpus 2 --gpu-model a100 --wait",
            "submit --gpus 0.5 --time-limit 2h -- python notebook.py",
            "submit -f tasks.yaml --qos research --json",
        ),
        "status": ("status train", "status train --watch --json"),
        "why": ("why train", "why train --at 2026-03-02T09:00Z"),
        "cancel": ("cancel train notebook",),
        "finish": ("finish train",),
        "hold": ("hold train",),
        "release": ("release train",),
        "queue": ("queue --user vision --only waiting", "queue train --json"),
    },
    "The fleet and its quotas": {
        "nodes": ("nodes", "nodes a100 rack=a --json"),
        "top": ("top", "top --once --json"),
        "web": ("web --listen 8080 --pool gpu",),
        "cordon": ("cordon big-1",),
        "drain": ("drain big-1 big-2",),
        "uncordon": ("uncordon big-1",),
        "qos": ("qos add research GrpTRES=gres/gpu=8", "qos apply qos.yaml --dry-run --since 24h"),
        "usage": ("usage --since 2026-03-01 --by user,model --csv",),
        "import": ("import nodes.json --model NVIDIA-L4=l4",),
    },
    "Logs of events": {
        "examples": ("examples",),
        "replay": ("replay log.jsonl --policy most-allocated",),
        "send": ("send log.jsonl",),
        "journal": ("journal --since 24h", "journal --follow"),
        "verify": ("verify --since 2h",),
        "whatif": (
            "whatif day.jsonl.gz --change more-nodes.jsonl --html report.html",
            "whatif --since 24h --policy most-allocated",
        ),
    },
    "Running it": {
        "up": ("up", "up --dir /tmp/trial --fair-share"),
        "serve": ("serve placer --bootstrap kafka:9092 --pool gpu",),
        "agent": ("agent --label rack=a1 --run-commands",),
        "doctor": ("doctor --pool gpu", "doctor --json"),
        "acls": ("acls submitter --principal User:team-a",),
        "dead-letters": ("dead-letters list --pool gpu", "dead-letters resend 0 2"),
        "backup": ("backup tonight.jsonl.gz",),
        "restore": ("restore tonight.jsonl.gz --bootstrap new-kafka:9092",),
        "health": ("health --grpc 127.0.0.1:28082",),
    },
}


def arrange(app: typer.Typer) -> None:
    places = {
        name: (group, examples)
        for group, commands in GROUPS.items()
        for name, examples in commands.items()
    }
    order = {name: position for position, name in enumerate(places)}
    for command in app.registered_commands:
        command.name = command.name or (command.callback and command.callback.__name__)
    app.registered_commands.sort(key=lambda command: order.get(command.name or "", len(order)))
    entries: list[CommandInfo | TyperInfo] = [*app.registered_commands, *app.registered_groups]
    for each in entries:
        if each.name in places:
            each.rich_help_panel, examples = places[each.name]
            each.epilog = "\n".join(["For example:", *(f"  rackfit {line}" for line in examples)])
