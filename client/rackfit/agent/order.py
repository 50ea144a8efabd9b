"""What the agent tells a keeper, and what the keeper tells it in the end. Both are files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Self

from rackfit.plumbing.private_files import write_whole

FOLDER_VARIABLE: Final = "RACKFIT_MEMBER_DIR"
USUAL_MAX_OUTPUT: Final = 64 << 20


class _Stored:
    def save(self, path: Path) -> None:
        write_whole(path, json.dumps(vars(self)))

    @classmethod
    def load(cls, path: Path) -> Self:
        """A field that an earlier release did not write has its default."""
        return cls(**json.loads(path.read_text()))


@dataclass
class Order(_Stored):
    command: list[str]
    env: dict[str, str]  # Beside what the keeper inherits, which may hold secrets.
    cards: list[str] = field(default_factory=list)  # As CUDA names them.
    work_dir: str = ""
    submit_dir: str = ""
    user: str | None = None  # None: the agent's own.
    milli_cpu: int = 0
    memory: int = 0
    cgroup: str = ""  # The path of the one to make.
    image: str = ""
    engine: str = ""
    name: str = ""  # Of the container.
    max_output: int = USUAL_MAX_OUTPUT


@dataclass
class Ending(_Stored):
    status: int | None  # An exit code, or minus a signal. None: it is not known.
    told_to_stop: bool = False
    cause: str = ""
    time_ns: int = 0
    peak_memory: int | None = None
    cpu_ms: int | None = None
    printed: int = 0  # Bytes, whether or not they were kept.
