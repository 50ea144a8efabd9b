import pytest
from typer.testing import CliRunner

from rackfit.cli import app

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def cli():
    """Runs the command in this process."""

    def run(*arguments, **options):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)

    return run
