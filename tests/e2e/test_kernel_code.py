"""Every kernel in the binary runs in some test, keeps to its registers and uses tensor cores."""

import json
import subprocess

from tests.support.kernel_code import assemble, faults, faults_of_shipped_kernels
from tests.support.server import BINARY, ROOT
from tests.support.simulator import launched_kernels, needs_simulator, simulator

pytestmark = needs_simulator


def report_of(suite):
    """ctest has usually left one."""
    build = BINARY.parent
    report = build / f"tests/gpusim-reports/{suite}.json"
    program = build / f"tests/cuda_{suite}_test"
    if not report.exists() or report.stat().st_mtime < program.stat().st_mtime:
        subprocess.run(["ctest", "--test-dir", build, "-R", f"^cuda_{suite}$"], check=True)
    return json.loads(report.read_text())


def test_every_kernel_is_launched_by_a_test(tmp_path):
    command = [*simulator(report=tmp_path / "report"), BINARY, "selftest", "rotations"]
    subprocess.run([*command, "--device", "cuda"], check=True)
    own = json.loads((tmp_path / "report").read_text())
    shipped = launched_kernels(own) | set(own["never_launched"])
    assert any("gemm" in name for name in shipped)

    suites = [path.stem.removesuffix("_test") for path in ROOT.glob("tests/cuda/*_test.cc")]
    assert shipped.difference(*(launched_kernels(report_of(suite)) for suite in suites)) == set()


def test_machine_code_for_the_h100(tmp_path):
    assert faults_of_shipped_kernels("sm_90", tmp_path) == []


def test_a_spill_and_a_missing_instruction_are_found(tmp_path):
    """A gemm<bf16> that holds 64 values in 24 registers, and multiplies nothing."""
    loads = [f"ld.volatile.global.b32 %r{i}, [%rd+{4 * i}];" for i in range(64)]
    stores = [f"st.volatile.global.b32 [%rd+{4 * i}], %r{63 - i};" for i in range(64)]
    ptx = tmp_path / "planted.ptx"
    ptx.write_text(
        ".version 8.0\n.target sm_80\n.address_size 64\n"
        ".entry _Z4gemmIL5DType0EEvPf(.param .b64 data) .maxnreg 24 {\n"
        ".reg .b32 %r<64>; .reg .b64 %rd; ld.param.b64 %rd, [data];\n"
        + "\n".join([*loads, *stores, "}"])
    )
    [kernel] = assemble(ptx, "sm_90")
    spill, missing = faults(kernel)
    assert spill.startswith("spills")
    assert missing.endswith("[], not ['HMMA.16816.F32.BF16']")
