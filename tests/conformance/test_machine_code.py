"""No kernel spills or loses its tensor cores on any GPU that a release is built for."""

import re

import pytest

from tests.support.kernel_code import faults_of_shipped_kernels
from tests.support.server import ROOT
from tests.support.simulator import needs_simulator

RELEASE = re.search(r"RELEASE_ARCHITECTURES ([\d ]+)\)", (ROOT / "cmake/cuda.cmake").read_text())


@needs_simulator
@pytest.mark.parametrize("architecture", [f"sm_{number}" for number in RELEASE[1].split()])
def test_machine_code(architecture, tmp_path):
    assert faults_of_shipped_kernels(architecture, tmp_path) == []
