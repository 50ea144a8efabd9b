"""A Slurm batch script, as the fields of `rackfit submit`.

As sbatch does, it reads the `#SBATCH` lines up to the first command. The script is the command.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Final, NamedTuple

from rackfit.plumbing.files import at_line, read_lines
from rackfit_proto import keys, slurm_values
from rackfit_proto.bounds import MAX_TASK_BYTES
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.host_ranges import expand
from rackfit_proto.units import ceil_div

_SHORT: Final = {
    "A": "account", "a": "array", "b": "begin", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "G": "gpus", "H": "hold", "J": "job-name",
    "L": "licenses", "N": "nodes", "n": "ntasks", "o": "output", "p": "partition", "q": "qos",
    "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_RENAMED: Final = {
    "account": "account", "array": "array", "job-name": "name", "qos": "qos",
    "reservation": "reservation", "time": "time-limit", "chdir": "chdir",
}  # fmt: skip
_COUNTS: Final = ("ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu")
_SIZES: Final = ("mem", "mem-per-cpu", "mem-per-gpu", "tmp")
_CARDS: Final = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_GPU: Final = re.compile(r"(?:([^:,]*[^0-9:,][^:,]*):?)?([0-9]{1,4})?")
_FEATURES: Final = re.compile(r"[\w.-]+(?:[&,][\w.-]+)*")
_TAKES_DASH_C: Final = re.compile(r"(ba|da|k|z|c|tc)?sh|python[0-9.]*")


class Script(NamedTuple):
    fields: dict[str, Any]
    left_out: list[str]  # A sentence for each option that has no equivalent.


class _NoEquivalentError(Exception):
    pass


def read_script(path: Path) -> Script:
    lines = read_lines(path, MAX_TASK_BYTES)
    job, left_out = _Job(), list[str]()
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#"):
            late = (
                n for n, text in enumerate(lines[number:], number + 1) if text.startswith("#SBATCH")
            )
            left_out += (f"Line {n} follows a command, so Slurm would ignore it too." for n in late)
            break
        if not re.match(r"#SBATCH\s", line):
            if re.match(r"(?i)\s*#sbatch\s", line):
                left_out.append(f"Line {number} does not begin with #SBATCH, so it is a comment.")
            continue
        try:
            for option, value in _options(line):
                try:
                    job.take(option, value)
                except _NoEquivalentError:
                    given = quoted(f"--{option}={value}" if value else f"--{option}")
                    left_out.append(f"Line {number}: {given} has no equivalent, and is left out.")
        except InvalidInputError as error:
            raise at_line(path, number, error) from None
    try:
        return Script(job.fields() | {"command": _command(lines)}, left_out + job.remarks())
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def _options(line: str) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError as error:
        raise InvalidInputError(f"{error}.") from None
    while words:
        word = words.pop(0)
        if word.lower() in ("hetjob", "packjob"):
            raise InvalidInputError("A task's members are all alike, so hetjob has no equivalent.")
        if not word.startswith("-") or len(word) < 2:
            raise InvalidInputError(f"{quoted(word)} is not an option.")
        name, _, value = word[2:].partition("=")
        if not word.startswith("--"):
            name, value = _SHORT.get(word[1], word[1]), word[2:].removeprefix("=")
        if not value and words and not words[0].startswith("-"):
            value = words.pop(0)
        yield name, value


def _command(lines: list[str]) -> list[str]:
    first = next((line for line in lines if line.strip()), "")
    interpreter = first[2:].split() if first.startswith("#!") else []
    if not any(_TAKES_DASH_C.fullmatch(Path(word).name) for word in interpreter):
        raise InvalidInputError("It must begin with #! and a shell or Python, as in #!/bin/bash.")
    return [*interpreter, "-c", "".join(f"{line}\n" for line in lines)]


class _Job:
    """A later option replaces an earlier one. Each of Slurm's nodes becomes a member."""

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._amounts: dict[str, int] = {}
        self._labels: dict[str, dict[str, str]] = {}

    def take(self, option: str, value: str) -> None:
        readers: dict[str, Callable[[str, str], object]] = {
            **dict.fromkeys(_RENAMED, lambda o, v: self._fields.update({_RENAMED[o]: v})),
            **dict.fromkeys((*_COUNTS, "nodes"), self._count),
            **dict.fromkeys(_SIZES, self._size),
            **dict.fromkeys(_CARDS, self._cards),
            **dict.fromkeys(("partition", "constraint"), self._label),
            "nice": lambda _, v: self._fields.update(nice=v or 100),
            "begin": lambda _, v: self._fields.update(begin=_begin(v)),
            "dependency": self._dependency,
            "nodelist": self._node,
            "export": self._export,
            "switches": self._switches,
        }
        if option not in readers:
            raise _NoEquivalentError
        if not value and option != "nice":
            raise InvalidInputError(f"--{option} needs a value.")
        readers[option](option, value)

    def fields(self) -> dict[str, Any]:
        amount, fields = self._amounts.get, dict(self._fields)
        tasks, per_node = amount("ntasks", 0), amount("ntasks-per-node", 0)
        nodes = amount("nodes", 0) or (ceil_div(tasks, per_node) if tasks and per_node else 1)
        per_node = ceil_div(tasks, nodes) if tasks else per_node or 1
        cards = (
            amount("gres", 0)
            or amount("gpus-per-node", 0)
            or amount("gpus-per-task", 0) * per_node
            or ceil_div(amount("gpus", 0), nodes)
        )
        cpus = amount("cpus-per-gpu", 0) * cards or amount("cpus-per-task", 1) * per_node
        mib = (
            amount("mem", 0) or amount("mem-per-cpu", 0) * cpus or amount("mem-per-gpu", 0) * cards
        )
        fields |= {"cpus": cpus, "gpus": cards or None, "memory": f"{mib}Mi" if mib else None}
        fields["storage"] = f"{amount('tmp')}Mi" if amount("tmp") else None
        fields["label"] = {k: v for each in self._labels.values() for k, v in each.items()} or None
        return fields | ({"members": nodes, "distinct-nodes": True} if nodes > 1 else {})

    def remarks(self) -> list[str]:
        if self.fields().get("members"):
            return ["The script runs on each of its nodes, with RANK set, not only on the first."]
        return []

    def _count(self, option: str, value: str) -> None:
        least = value.partition("-")[0] if option == "nodes" else value
        if not re.fullmatch(r"[1-9][0-9]{0,5}", least):
            raise InvalidInputError(f"--{option} is {quoted(value)}, not a number from 1.")
        self._amounts[option] = int(least)

    def _size(self, option: str, value: str) -> None:
        if not (mib := slurm_values.parse_mib(re.sub(r"(?i)(?<=[KMGT])B$", "", value))):
            raise _NoEquivalentError  # 0 is all that the node has.
        self._amounts[option] = mib

    def _cards(self, option: str, value: str) -> None:
        kind, _, rest = (
            value.removeprefix("gres/").partition(":") if option == "gres" else ("gpu", "", value)
        )
        if kind != "gpu" or not (found := _GPU.fullmatch(rest)):
            raise InvalidInputError(
                f"--{option}={quoted(value)} cannot be carried over: a task has cards of one kind. "
                "Give other resources with --resource."
            )
        model, count = (rest, "1") if found[1] and ":" not in rest else found.groups()
        self._amounts[option], self._fields["gpu-model"] = int(count or 1), model

    def _label(self, option: str, value: str) -> None:
        """`rackfit import` gives nodes these labels. A choice among several cannot be asked for."""
        if not _FEATURES.fullmatch(value) or (option == "partition" and "," in value):
            raise _NoEquivalentError
        prefix = "feature" if option == "constraint" else option
        self._labels[option] = {f"{prefix}/{each}": "true" for each in re.split("[&,]", value)}

    def _dependency(self, _: str, value: str) -> None:
        """To leave one out would run the job too soon."""
        for each in value.split(","):
            if not re.fullmatch(r"after(ok|notok|any)?(:[^:?+]+)+", each):
                raise InvalidInputError(
                    f"The dependency {quoted(each)} has no equivalent. There are after, afterok, "
                    "afternotok and afterany, with tasks' names, and all must hold."
                )
        self._fields["after"] = value

    def _export(self, _: str, value: str) -> None:
        """ALL would publish the submitter's secrets to the whole pool."""
        names = value.split(",")
        self._fields["env"] = [each for each in names if each.upper() not in ("ALL", "NONE", "NIL")]
        if value.upper() == "ALL":
            raise _NoEquivalentError

    def _switches(self, _: str, value: str) -> None:
        """Slurm gives up on it after a while, so it is a preference."""
        if value.partition("@")[0] != "1":
            raise _NoEquivalentError
        self._fields["preferred-topology"] = keys.LEAF_SWITCH

    def _node(self, _: str, value: str) -> None:
        if len(names := expand(value)) != 1:
            raise _NoEquivalentError
        self._fields["node"] = names[0]


def _begin(value: str) -> str | datetime:
    """Slurm reads a time with no zone in the local one."""
    if found := re.fullmatch(r"(?i)now(?:\+([0-9]{1,8})(?:([smhdw])[a-z]*)?)?", value):
        unit = (found[2] or "s").lower()
        return f"{int(found[1] or 0) * 7}d" if unit == "w" else f"{found[1] or 0}{unit}"
    try:
        return datetime.fromisoformat(value).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"--begin is {quoted(value)}; give a time such as 2027-01-02T08:00 or now+2hours."
        ) from None
