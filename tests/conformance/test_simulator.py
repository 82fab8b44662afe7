"""NVIDIA's own code, unmodified, gives right answers on the simulator and raises no fault. Our
own fails there as soon as it lacks a wait or a fence."""

import re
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
        ("layouts", "sm_90a", 26),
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


# Each instruction, and a harmless one to put in its place.
SAFEGUARDS = {
    "wgmma.wait_group": (rb"wgmma\.wait_group[^;]*;", b""),
    "wgmma.fence": (rb"wgmma\.fence[^;]*;", b""),
    "fence.proxy.async": (rb"fence\.proxy\.async[^;]*;", b""),
    "mbarrier.try_wait": (rb"mbarrier\.try_wait[^;]*;", b"setp.eq.u32 p, 0, 0;"),
    "cp.async.mbarrier": (rb"cp\.async\.mbarrier\S*", b"mbarrier.arrive.shared.b64 _,"),
    "mbarrier.expect_tx": (rb"mbarrier\.expect_tx[^;]*;", b""),
}


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
@pytest.mark.parametrize("kernel", ["DenseFormat", "DecodedFormat", "Fp8Format", "attend_wgmma"])
def test_a_hopper_kernel_fails_without(kernel, safeguard, tmp_path):
    """PTX is embedded as text, so a copy of the test program can be edited in place."""
    pattern, harmless = SAFEGUARDS[safeguard]

    def edited(entry):
        return re.sub(pattern, lambda found: harmless.ljust(len(found[0])), entry[0])

    sound = (BINARY.parent / "tests/cuda_wgmma_test").read_bytes()
    entries = rb"\.entry \S*%b.*?(?=\.entry|\0)" % kernel.encode()
    broken = re.sub(entries, edited, sound, flags=re.S)
    assert broken != sound
    program = tmp_path / "broken"
    program.write_bytes(broken)
    program.chmod(0o755)

    command = [*simulator(arch="sm_90a"), program, "no order of warps*", "--section", kernel]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    program.unlink()
    assert done.returncode != 0
    faulted = re.search(r"gpusim: (shared race|register race|deadlock|bad barrier)", done.stderr)
    # Accumulators hold NaN until their wait, so its absence may first show in the result.
    assert faulted or (safeguard == "wgmma.wait_group" and "FAILED:" in done.stdout)
