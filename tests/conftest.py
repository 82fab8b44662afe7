import os

import pytest

from tests.support.scripted_model import scripted_server

# Tests mean the CPU unless they start the simulator, even on a machine that has a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """A server whose model recites scripts. It is shared, so leave it idle."""
    with scripted_server(tmp_path_factory.mktemp("scripted")) as running:
        yield running
