"""The fixture that installing rackfit gives to pytest."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from rackfit.testing import Simulation


@pytest.fixture
def rackfit_pool() -> "Simulation":
    """An empty pool in this process, with a clock that the test moves."""
    # pytest loads this module in every run, whether or not a test asks for a pool.
    from rackfit.testing import Simulation

    return Simulation()
