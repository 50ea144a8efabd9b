from contextlib import ExitStack

import pytest

from harness.lab import Lab


@pytest.fixture(scope="module")
def lab(cluster, tmp_path_factory):
    with ExitStack() as stack:
        yield Lab(stack, cluster.bootstrap, tmp_path_factory.mktemp("lab"))
