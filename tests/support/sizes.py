"""How much a long test does. THOROUGH=1 asks for more than a CI run has time for."""

import os

import pytest

THOROUGH = os.environ.get("THOROUGH") == "1"
only_thorough = pytest.mark.skipif(not THOROUGH, reason="it runs with THOROUGH=1")


def sized(usual, thorough):
    return thorough if THOROUGH else usual
