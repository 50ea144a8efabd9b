"""The small process from which keepers are forked.

Starting Python anew for each would cost more than a short task does, and a fork of the agent would
have its sockets and its secrets. The agent sends it a member's folder and lock, as open files. It
sends a byte back whenever a keeper has ended, and ends when the agent does.
"""

import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rackfit.agent.keeper import keep


class Spawner:
    """The agent's end."""

    def __init__(self, inherited: Mapping[str, str]) -> None:
        self._inherited = inherited
        self._process: subprocess.Popen[bytes] | None = None
        # The agent holds both ends, so that its own stays good when a spawner is replaced.
        self.news, self._other_end = socket.socketpair()
        self.news.setblocking(False)

    def start(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                cwd="/",
                env=self._inherited,
                stdin=self._other_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def spawn(self, folder: Path, lock: int) -> None:
        """The lock is held while it is on its way, too."""
        self.start()
        opened = os.open(folder, os.O_RDONLY)
        try:
            socket.send_fds(self.news, [b"k"], [opened, lock])
        finally:
            os.close(opened)

    def take_news(self) -> None:
        with suppress(BlockingIOError):
            self.news.recv(1 << 16)


def _serve() -> None:
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def reap(*_: object) -> None:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        with suppress(OSError):
            agent.send(b"e", socket.MSG_DONTWAIT)

    signal.signal(signal.SIGCHLD, reap)
    while files := socket.recv_fds(agent, 1, 2)[1]:
        with suppress(OSError):  # With no keeper, the agent finds the member to have failed.
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                agent.close()
                _become_keeper(*files)
        for each in files:
            os.close(each)


def _become_keeper(folder: int, lock: int) -> NoReturn:
    try:
        os.setsid()
        os.fchdir(folder)
        os.close(folder)
        os.set_inheritable(lock, False)
        keep(Path.cwd())
    except BaseException:
        Path("keeper.log").write_text(traceback.format_exc())
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve()
