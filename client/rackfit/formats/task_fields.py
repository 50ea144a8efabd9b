"""A task from the short fields that `rackfit submit`, its YAML files and tests share."""

import getpass
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from typing import Any, Final

from rackfit.formats import taint_words, workflow_fields
from rackfit.plumbing.files import read_lines
from rackfit.plumbing.secrets import SECRET_VARIABLES
from rackfit_proto import Task
from rackfit_proto import slurm_values as values
from rackfit_proto.bounds import MAX_TASK_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.host_ranges import expand
from rackfit_proto.units import MIB, MILLI, ceil_div, quantity

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | Mapping):
        raise InvalidInputError("It takes one value.")
    return str(value)


def texts(value: Any) -> list[str]:
    given = value if isinstance(value, list | tuple) else [value]
    return [item for each in given for item in values.items(_text(each))]


def _words(value: Any) -> list[str]:
    return list(map(_text, value)) if isinstance(value, list | tuple) else shlex.split(_text(value))


def pairs(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {key: _text(each) for key, each in value.items()}
    given = value if isinstance(value, list | tuple) else [value]
    split = [_text(each).partition("=") for each in given]
    if not all(key and equals for key, equals, _ in split):
        raise InvalidInputError("It takes KEY=VALUE.")
    return {key: text for key, _, text in split}


def switch(value: Any) -> bool:
    if _text(value).lower() not in _YES + _NO:
        raise InvalidInputError(f"{quoted(_text(value))} is neither true nor false.")
    return _text(value).lower() in _YES


def milli(value: Any) -> int:
    return math.ceil(quantity("It", _text(value)) * MILLI)


def size(value: Any) -> int:
    """Slurm reads a bare 512 as MiB and Kubernetes as bytes, so a size needs its unit."""
    if re.fullmatch(r"[0-9.]*[1-9][0-9.]*m?", _text(value)):
        raise InvalidInputError(f"{quoted(_text(value))} needs a unit, as in 512Mi or 16Gi.")
    return math.ceil(quantity("It", _text(value)))


def named_size(flag: str, text: str) -> int:
    try:
        return size(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"{flag}: {error}") from None


def _mib(value: Any) -> int:
    return ceil_div(size(value), MIB)


def _seconds(value: Any) -> int:
    return values.parse_seconds(_text(value)) or 0


def _count(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", _text(value)):
        raise InvalidInputError(f"{quoted(_text(value))} is not a whole number.")
    return int(value)


def _signed(value: Any) -> int:
    text = _text(value)
    return -_count(text[1:]) if re.fullmatch(r"-[0-9]+", text) else _count(text.removeprefix("+"))


def _node(value: Any) -> str:
    """Taken as a name, a host range would leave the task waiting for ever."""
    name, *more = names_in(_text(value))
    if more:
        raise InvalidInputError(
            f"{quoted(_text(value))} names {len(more) + 1} nodes, and a task can be tied to only "
            "one. Give the nodes a label, and ask for that."
        )
    return name


def names_in(text: str) -> list[str]:
    """A node's name may hold any character, so only a bracketed number makes it a host range."""
    return expand(text) if re.search(r"\[[0-9]", text) else [text]


def _cards(value: Any) -> dict[str, int]:
    cards = Fraction(milli(value), MILLI)
    if cards > 1 and cards.denominator != 1:
        raise InvalidInputError("It is a whole number of cards, or a share of one such as 0.5.")
    return {"count": int(cards)} if cards.denominator == 1 else {"milli": milli(value)}


def _variables(value: Any) -> dict[str, str]:
    """A name alone takes the submitter's own value."""
    if isinstance(value, Mapping):
        return pairs(value)
    given = [_text(each) for each in (value if isinstance(value, list | tuple) else [value])]
    for name in given:
        if "=" not in name and name not in os.environ:
            raise InvalidInputError(f"{quoted(name)} is not set here; give NAME=VALUE.")
        if name in SECRET_VARIABLES:
            raise InvalidInputError(f"{name} is a secret, and all in the pool can read a task.")
    return pairs([each if "=" in each else f"{each}={os.environ[each]}" for each in given])


def _directory(value: Any) -> str:
    """It need not exist here. Links are kept as they are, since they may differ on a node."""
    return os.path.normpath(Path(os.path.expanduser(_text(value))).absolute())  # noqa: PTH111


def _script(value: Any) -> dict[str, Any]:
    """The file's text goes with the task, as it now is."""
    lines = read_lines(path := Path(_text(value)), MAX_TASK_BYTES)
    lines = list(dropwhile(lambda line: not line.strip(), lines))
    if not lines:
        raise InvalidInputError(f"{path} is empty.")
    if any("\0" in line for line in lines):
        raise InvalidInputError(f"{path} is not text. To run a program, put -- before it.")
    if not lines[0].startswith("#!"):
        lines.insert(0, "#!/usr/bin/env python3" if path.suffix.lower() == ".py" else "#!/bin/sh")
    return {"script": "".join(f"{line}\n" for line in lines), "command": [path.name]}


# Each entry turns a field's value into the part of a `Task` that it sets.
_FIELDS: Final[dict[str, Callable[[Any], dict[str, Any]]]] = {
    "name": lambda v: {"name": _text(v)},
    "user": lambda v: {"user": _text(v)},
    "qos": lambda v: {"qos": _text(v)},
    "account": lambda v: {"account": _text(v)},
    "never-borrow": lambda v: {"neverBorrow": switch(v)},
    "cpus": lambda v: {"requestedResource": {"milliCPU": milli(v)}},
    "memory": lambda v: {"requestedResource": {"memory": size(v)}},
    "storage": lambda v: {"requestedResource": {"storage": size(v)}},
    "gpus": lambda v: {"gpu": _cards(v)},
    "gpu-memory": lambda v: {"gpu": {"memoryMiB": _mib(v)}},
    "gpu-model": lambda v: {"gpu": {"models": texts(v)}},
    "gpu-profile": lambda v: {"gpu": {"profile": _text(v).lower()}},
    "min-card-memory": lambda v: {"gpu": {"minCardMemoryMiB": _mib(v)}},
    "time-limit": lambda v: {"timeLimitSeconds": _seconds(v)},
    "max-wait": lambda v: {"maxWaitSeconds": _seconds(v)},
    "members": lambda v: {"members": _count(v)},
    "distinct-nodes": lambda v: {"distinctNodes": switch(v)},
    "same-label": lambda v: {"sameLabel": _text(v)},
    "required-topology": lambda v: {"topology": {"required": _text(v)}},
    "preferred-topology": lambda v: {"topology": {"preferred": _text(v)}},
    "toleration": lambda v: {"tolerations": list(map(taint_words.toleration, texts(v)))},
    "node": lambda v: {"nodeName": _node(v)},
    "label": lambda v: {"matchLabels": pairs(v)},
    "resource": lambda v: {"extendedResources": pairs(v)},
    "annotation": lambda v: {"annotations": pairs(v)},
    "no-queue": lambda v: {"noWait": switch(v)},
    "after": lambda v: {"after": workflow_fields.dependencies(v)},
    "array": lambda v: {"array": workflow_fields.array(_text(v))},
    "begin": lambda v: {"notBefore": workflow_fields.future_moment("It", v)},
    "retries": lambda v: {"retries": _count(v)},
    "retry-delay": lambda v: {"retryDelaySeconds": _seconds(v)},
    "nice": lambda v: {"nice": _signed(v)},
    "reservation": lambda v: {"reservation": _text(v)},
    "env": lambda v: {"env": _variables(v)},
    "chdir": lambda v: {"workDir": _directory(v)},
    "image": lambda v: {"image": _text(v)},
    "port": lambda v: {"port": switch(v)},
    "script": _script,
    "command": lambda v: {"command": _words(v)},
}


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return ""


def plain(key: str) -> str:
    """`gpu_models`, `gpuModel` and `GPU-Model` are one field."""
    return re.sub(r"[\s_-]", "", key.lower()).removesuffix("s")


_SPELLINGS: Final = {plain(name): name for name in _FIELDS}


def task_from(*layers: Mapping[str, Any]) -> Task:
    """A later layer's fields replace an earlier one's. None is a field that is not given."""
    chosen: dict[str, Any] = {}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        for key in given:
            if plain(key) not in _SPELLINGS:
                raise InvalidInputError(
                    f"A task has no field {quoted(key)}. It has {', '.join(_FIELDS)}."
                )
            if sum(plain(other) == plain(key) for other in given) > 1:
                raise InvalidInputError(f"The field {quoted(key)} is given twice.")
            chosen[_SPELLINGS[plain(key)]] = given[key]
    if "gpu-profile" in chosen and "gpu-memory" not in chosen:
        chosen.setdefault("gpus", 1)
    filters = sorted(chosen.keys() & {"gpu-model", "min-card-memory"})
    if filters and not chosen.keys() & {"gpus", "gpu-memory", "resource"}:
        raise InvalidInputError(f"{filters[0]} needs an amount: give gpus or gpu-memory too.")
    task = Task()
    # A script's name goes before the command's words, which are its arguments.
    for name, value in sorted(chosen.items(), key=lambda field: field[0] != "script"):
        try:
            task.MergeFrom(Task(**_FIELDS[name](value)))
        except (InvalidInputError, ValueError) as error:
            raise InvalidInputError(f"{name}: {error}") from None
    return task
