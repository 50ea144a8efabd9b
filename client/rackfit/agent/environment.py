"""Which of the agent's environment variables its tasks get."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Final

from rackfit.agent.processes import prctl
from rackfit.plumbing.secrets import SECRET_VARIABLES
from rackfit_proto.errors import InvalidInputError, quoted

_ALWAYS: Final = "PATH LD_LIBRARY_PATH PYTHONPATH HOME USER LOGNAME SHELL TMPDIR TZ LANG LC_*"
_PR_SET_DUMPABLE: Final = 4


def inherited_variables(patterns: Sequence[str]) -> dict[str, str]:
    """The usual few, and those that match a pattern such as `NCCL_*`. Never a password or token."""
    patterns = [pattern for given in patterns for pattern in given.replace(",", " ").split()]
    for pattern in patterns:
        if "=" in pattern or pattern in SECRET_VARIABLES:
            raise InvalidInputError(
                f"--pass-env cannot take {quoted(pattern.partition('=')[0])} like this. It takes "
                "names with no values, and never the name of a Kafka password or a token."
            )
    # Or a task, which runs as the same user, could read all the variables in /proc.
    prctl(_PR_SET_DUMPABLE, 0)
    return {
        name: value
        for name, value in os.environ.items()
        if name not in SECRET_VARIABLES
        and any(fnmatchcase(name, p) for p in _ALWAYS.split() + patterns)
    }
