"""rackfit's own processes, started as a user would start them."""

import asyncio
import re
import subprocess
import sys
from contextlib import contextmanager

from rackfit.local.stack import start_service, wait_until_ready

RACKFIT = sys.executable, "-m", "rackfit"


def rackfit(*arguments, **options):
    command = [*RACKFIT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@contextmanager
def serving(role, bootstrap, folder, *flags):
    service = start_service(role, bootstrap, folder / f"{role}.log", flags)
    try:
        asyncio.run(asyncio.wait_for(wait_until_ready(service), 90))
        yield service
    finally:
        service.stop()


@contextmanager
def up(folder, *flags):
    """Gives the process, and the addresses that it printed."""
    command = [*RACKFIT, "up", f"--dir={folder}", "--port=0", "--grpc-port=0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert "ready" in line
            yield process, *re.findall(r"127\.0\.0\.1:\d+", line)
        finally:
            process.terminate()
            process.wait(60)
