import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rackfit.cli import app

pytest.register_assert_rewrite("tests.support")
os.environ["RACKFIT_CONFIG"] = os.devnull  # Never the Kafka of whoever runs the tests.
for variable in "RACKFIT_TOKEN", "RACKFIT_TOKEN_FILE":
    os.environ.pop(variable, None)
# A shell's background job ignores SIGINT, and so would each command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def nobody_is_signed_in(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture
def open_folder():
    """Unlike pytest's own, other users can get to it."""
    (folder := Path(tempfile.mkdtemp(dir="/tmp"))).chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def cli():
    """Runs the command in this process."""

    def run(*arguments, **options):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)

    return run
