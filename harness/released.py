"""The first release's own code, from git, to run beside today's."""

import io
import os
import subprocess
import tarfile

from harness.events import ROOT

RELEASED = "d31888e"
_SOURCES = "client", "services/placer", "services/qos", "shared/bus", "shared/proto"


def unpack(folder):
    """Gives the PYTHONPATH that runs it."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(f"the commit {RELEASED} is not in this checkout")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return os.pathsep.join(str(folder / each) for each in _SOURCES)
