"""The text of docs/reference.md, from the code."""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import rackfit
import rackfit_placer.core
from rackfit.cli.errors import Status
from rackfit_proto import accounts, qos, roles
from scripts.public_surface import commands, flags

_SHARED_PANELS = "Connection", "Pool settings", "Identity", "Many at once"
_STATUSES = {
    Status.FAILURE: "Kafka or a service cannot be used, or a check failed",
    Status.BAD_INPUT: "A bad flag, file or name, a refused change, or an unknown task",
    Status.TASK_FAILED: "`submit`: a task was rejected, is in conflict, or ended and not FINISHED",
    Status.TIMED_OUT: "Time ran out. What was sent may still be decided",
    Status.CHECK_FAILED: "`apply --check` found a difference, or `send --strict` a refusal",
    Status.DENIED: "The pool has identity on, and the token is missing, bad or not enough",
}
_REASONS = {
    "Resources": ("waits", "There is no room now"),
    "Priority": ("waits", "There is room, but it or the quota is kept for a task ahead"),
    "NoNodeFits": ("waits", "It would not fit even on the idle pool"),
    "JobHeldUser": ("waits", "It is held"),
    "JobHeldAdmin": ("waits", "A coordinator or an operator holds it"),
    "Unauthenticated": ("is untouched: DENIED", "No token came, or a bad one; `error` says how"),
    "Forbidden": ("is untouched: DENIED", "The sender may not do that; `error` says who may"),
    "Dependency": ("waits, or is rejected", "A task in `after` has yet to do so, or is unknown"),
    "DependencyNeverSatisfied": ("waits, or is cancelled", "A task in `after` ended otherwise"),
    "BeginTime": ("waits", "`notBefore`, or the delay before a retry, has not passed"),
    "JobArrayTaskLimit": ("waits", "Its array runs as many at once as it may"),
    "Reservation": ("waits, or is rejected", "Its reservation is not open to it now"),
    "ReqNodeNotAvail": ("waits", "It fits only nodes that are set aside before it would end"),
    "Requeued": ("stops, or is queued again", "Somebody requeued it"),
    "Retried": ("is queued again", "An attempt failed, and it had a retry left"),
    "Updated": ("is queued again", "Its nice or its time limit changed"),
    "QOSUsageThreshold": ("waits", "Its user's fair-share factor is under UsageThreshold"),
    "InvalidQOS": ("is rejected, or waits", "There is no such QoS, or its account may not use it"),
    "InvalidAccount": (
        "is rejected, or waits",
        "There is no such account, or its user is no member",
    ),
    "AssocGuarantee": ("waits", "It never borrows, and its account's guarantee is taken"),
    "InvalidRequest": ("is rejected", "A field breaks a rule; `error` names it"),
    "PoolFull": ("is rejected", "The pool holds as many tasks as it may"),
    "UserFull": ("is rejected", "Its user has as many tasks in the pool as one may"),
    "Cancelled": ("stops", "It was cancelled"),
    "TimeLimit": ("stops", "Its time limit ran out, or a budget did"),
    "MemberFailed": ("stops", "Another member of the gang failed"),
    "MaxWait": ("ends", "It waited for as long as it would"),
    "Preempted": ("stops, or is queued again", "A preemptor took its room"),
    "Reclaimed": ("stops, and is queued again", "It borrowed what another account is guaranteed"),
    "NodeRemoved": ("stops, or is queued again", "Its node was removed or lost"),
    "NodeDrained": ("stops, or is queued again", "Its node was drained"),
    "NodeTainted": ("stops, or is queued again", "Its node got a NoExecute taint"),
    "Evicted": ("stops, or is queued again", "Its executor reported it as EVICTED"),
    "NotStarted": ("is queued again, or waits", "No executor started it within `--start-seconds`"),
    "Released": ("is queued again", "Its hold ended"),
}
_WITH_OTHER_WORDS = (
    "rules.py",
    "account_rules.py",
    "pipego.py",
    "description.py",
    "__init__.py",
    "placer.py",
    "snapshots.py",
    "taints.py",
)


def reasons_in_the_core() -> set[str]:
    """Each text that is one capitalised word, and is no type's name in an annotation."""
    files = Path(rackfit_placer.core.__file__).parent.rglob("*.py")
    code = "".join(file.read_text() for file in files if file.name not in _WITH_OTHER_WORDS)
    return set(re.findall(r'(?<!: )(?<!-> )(?<!\[)"((?:QOS)?[A-Z][a-z][A-Za-z]*)"', code))


def _table(headings: str, rows: Iterable[Iterable[str]]) -> str:
    cells = [headings.split(", "), ["---"] * len(headings.split(", ")), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', chr(92) + '|') for c in r)} |" for r in cells)


def _flag_table(options: Iterable[Any]) -> str:
    def row(option: Any) -> tuple[str, str, str]:
        names = "`, `".join(option.opts + option.secondary_opts)
        default = "" if option.default in (None, False, "") else f"`{option.default}`"
        return f"`{names}{f' {option.metavar}' if option.metavar else ''}`", default, option.help

    return _table("Flag, Default, Meaning", map(row, options))


def _commands() -> Iterator[str]:
    shared: dict[str, list[Any]] = {}
    yield "## Commands"
    for name, command in commands():
        if hasattr(command, "commands"):
            continue
        own, panels = [], {}
        for option in flags(command):
            panel = option.rich_help_panel
            (panels.setdefault(panel, []) if panel in _SHARED_PANELS else own).append(option)
        shared |= panels
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        words = (each.metavar or each.name.upper() + "..." * (each.nargs < 0) for each in arguments)
        yield f"### `{' '.join([name, *words])}`"
        links = " and ".join(f"[{p.lower()}](#{p.lower().replace(' ', '-')})" for p in panels)
        yield command.help.split("\n\n")[0] + (f" It takes the flags for {links}." if links else "")
        if own:
            yield _flag_table(own)
    for panel, options in shared.items():
        yield f"## {panel}"
        yield _flag_table(options)


def _client() -> str:
    def row(name: str, method: Any) -> tuple[str, str]:
        parameters = list(inspect.signature(method).parameters.values())[1:]
        listed = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters)
        return f"`{name}({listed})`", " ".join((method.__doc__ or "").split())

    methods = vars(rackfit.AsyncClient).items()
    return _table("Method, Notes", (row(*each) for each in methods if not each[0].startswith("_")))


def reference() -> str:
    words = reasons_in_the_core() - {limit.name for limit in accounts.LIMITS}
    if (
        differing := (words | {"AssocGuarantee", roles.UNAUTHENTICATED, roles.FORBIDDEN})
        ^ _REASONS.keys()
    ):
        raise SystemExit(f"Bring _REASONS in {__file__} up to date: {sorted(differing)}")
    limits = (
        (f"`{limit.reason}`", limit.name + f" {limit.resource}" * (limit.resource != qos.JOB))
        for limit in (*qos.LIMITS, *accounts.LIMITS)
    )
    parts = (
        "# Reference",
        "This page is made from the code by `python -m scripts.refresh`. Each flag has a variable "
        "too:\n`--gpu-model` is `RACKFIT_GPU_MODEL`.",
        "## Reasons",
        "A reply's `reason` is one word for a program, and its `error` a sentence for a person.",
        _table("Reason, The task, Because", ((f"`{k}`", *v) for k, v in _REASONS.items())),
        "The rest each name a limit of [a QoS](qos.md#limits) or, with `Assoc`, of "
        "[an account](accounts.md#limits), as in Slurm.",
        _table("Reason, Limit", limits),
        "## Exit statuses",
        _table("Status, Means", ((str(each.value), _STATUSES[each]) for each in Status)),
        "## The Python client",
        _client(),
        *_commands(),
    )
    return "\n\n".join(parts) + "\n"
