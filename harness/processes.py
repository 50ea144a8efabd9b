"""rackfit's own processes, started as a user would start them."""

import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from rackfit.local.stack import start_service, wait_until_ready

RACKFIT = sys.executable, "-m", "rackfit"


def rackfit(*arguments, timeout=120, **options):
    command = [*RACKFIT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def until(condition, patience_s=60):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def log_lines(service):
    return [json.loads(line) for line in service.output().split("\n")[:-1]]


def wait_for_line(service, after=None, **fields):
    """The first line of its log with these fields, or the first after one with `after`'s."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        lines = iter(log_lines(service))
        if not after or any(after.items() <= line.items() for line in lines):
            for line in lines:
                if fields.items() <= line.items():
                    return line
        service.check_alive()
        time.sleep(0.05)
    raise AssertionError(f"no line with {fields} in:\n{service.output()[-3000:]}")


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
