"""A child process whose output goes to a log file."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from rackfit_proto.errors import RackfitError

_STOP_TIMEOUT_S: Final = 20
_TAIL_LINES: Final = 12


class Child:
    def __init__(self, name: str, command: Sequence[str], log: Path) -> None:
        self.name = name
        self.log = log
        self._command = command
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            # Its flags are complete; a variable meant for this process must not add to them.
            env = {
                key: value for key, value in os.environ.items() if not key.startswith("RACKFIT_")
            }
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )

    def output(self) -> str:
        """What it has written since it last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def check_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            tail = "\n".join(self.output().splitlines()[-_TAIL_LINES:])
            raise RackfitError(
                f"The {self.name} ended with status {status}. From {self.log}:\n{tail}"
            )

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self.process.kill()
        return self.process.wait()
