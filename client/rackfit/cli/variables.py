"""Gives each flag its RACKFIT_* variable.

A variable reaches every command that has a flag of its name, but some flags mean one thing to
one command and another to the next. Those also get a variable of their own, such as
RACKFIT_USAGE_QOS, which wins over the shared one.
"""

import os
import sys
from typing import Any, Final

# The shared variables are for other commands. Here they would hide rows, or do what was not meant.
_FILTERS: Final = {
    "queue": ("--user", "--qos", "--account", "--node", "--start"),
    "usage": ("--user", "--qos", "--account"),
    "history": ("--user", "--qos", "--account", "--state"),
    "logs": ("--attempt",),  # An agent gives each task RACKFIT_ATTEMPT.
    # RACKFIT_PORT is `up`'s, and RACKFIT_ENV may well be a site's own.
    **dict.fromkeys(("submit", "run"), ("--port", "--env")),
    "accounts": ("--members",),
    "audit": ("--user", "--task"),  # An agent gives each task RACKFIT_TASK.
    "defrag": ("--apply",),
    "token": ("--node",),
    "reserve": ("--user", "--account", "--for", "--start"),
    "update": ("--nice", "--time-limit"),
    **dict.fromkeys(("cancel", "hold", "release", "requeue"), ("--user", "--account", "--qos")),
}
# These read the shared variable, and say so, since it may have been set for another command.
_BORROWED: Final = {
    "agent": ("--node", "--label", "--cpus", "--memory", "--interval", "--dir"),
    "kube": ("--interval", "--keep-time"),
    "import": ("--node", "--cpus", "--memory"),
    "history": ("--since", "--until"),
    "usage": ("--pool", "--since", "--until"),
    "whatif": ("--policy", "--pipego-config", "--safe", "--fair-share"),
}


def add_variables(command: str, parameters: list[Any]) -> None:
    for flag in parameters:
        if flag.param_type_name == "option":
            _add_variables(command, flag)


def _add_variables(command: str, flag: Any) -> None:
    name = flag.opts[0]
    shared, own = (
        f"RACKFIT_{prefix}{name[2:]}".upper().replace("-", "_") for prefix in ("", f"{command}_")
    )

    def announce(context: Any, _: Any, value: Any) -> Any:
        if context.get_parameter_source(flag.name).name == "ENVIRONMENT" and not os.getenv(own):
            print(f"{name} is taken from {shared}={os.environ[shared]!r}.", file=sys.stderr)
        return value

    if name in _FILTERS.get(command, ()):
        flag.envvar = [own]
    elif name in _BORROWED.get(command, ()):
        flag.envvar, flag.callback = [own, shared], announce
    else:
        flag.envvar = [shared]
