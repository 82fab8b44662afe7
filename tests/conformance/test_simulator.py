"""NVIDIA's own code, unmodified, gives right answers on the simulator and raises no fault."""

import subprocess
from importlib.metadata import distribution

import pytest

from tests.support.kernel_code import run, tool
from tests.support.server import BINARY, ROOT
from tests.support.simulator import needs_simulator, simulator

pytestmark = needs_simulator


def build(name, architecture, folder):
    """Links NVIDIA's runtime, as any program would."""
    cutlass = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    ptx = architecture.replace("sm", "compute")
    run(
        *[tool("nvcc"), "-std=c++20", "-DNDEBUG", "--expt-relaxed-constexpr", "-w"],
        *["-lineinfo", "--no-compress", f"-gencode=arch={ptx},code={ptx}", "-cudart=none"],
        *[f"-I{ROOT}", f"-I{cutlass}", f"-Xlinker={BINARY.parent}/libcudart.so.13"],
        *[ROOT / f"tests/conformance/gpusim/{name}.cu", "-o", folder / name],
    )
    return folder / name


@pytest.mark.parametrize(
    "name, architecture, checks",
    [
        ("layouts", "sm_90a", 22),
        ("narrow_mma", "sm_120a", 7),
        ("libraries", "sm_80", 4),
        ("ampere_gemm", "sm_80", 2),
        ("hopper_gemm", "sm_90a", 2),
    ],
)
def test_nvidias_code(name, architecture, checks, tmp_path):
    program = build(name, architecture, tmp_path)
    for seed in range(4):
        command = [*simulator(arch=architecture, seed=seed), program]
        lines = subprocess.check_output(command, text=True, timeout=300).splitlines()
        results = [line.split("\t") for line in lines]
        assert len(results) == checks
        assert [check for check, wrong, compared in results if int(wrong) or compared == "0"] == []
