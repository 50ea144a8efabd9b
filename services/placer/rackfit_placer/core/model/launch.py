"""Checking the fields that tell an executor how to run a task."""

import re
from typing import Final

from rackfit_placer.core.model import validation
from rackfit_proto.bounds import MAX_PATH_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.scheduler_pb2 import Task

LAUNCH_FIELDS: Final = ("command", "env", "workDir", "submitDir", "script", "image", "port")
_IMAGE: Final = re.compile(r"[A-Za-z0-9/][!-~]*")  # It cannot be taken for an engine's option.


def check_launch(task: Task) -> None:
    if task.env:
        validation.check_maps(env=task.env)
        for name, value in sorted(task.env.items()):
            if not re.fullmatch(r"[^=\0]+", name) or "\0" in value:
                raise InvalidInputError(
                    f"env[{quoted(name)}] needs a name with no '=', and no NUL character."
                )
    for field, path in ("workDir", task.workDir), ("submitDir", task.submitDir):
        if path:
            validation.check_length(field, path, MAX_PATH_BYTES)
            if not path.startswith("/") or "\0" in path:
                raise InvalidInputError(f"{field} is {quoted(path)}, not an absolute path.")
    if task.image:
        validation.check_length("image", task.image, MAX_PATH_BYTES)
        if not _IMAGE.fullmatch(task.image):
            raise InvalidInputError(f"image is {quoted(task.image)}, not a name like python:3.12.")
    if task.script and not task.command:
        raise InvalidInputError("script needs a command, whose first word is the script's name.")
