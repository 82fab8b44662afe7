"""Rehearses the bundle for real hardware on the simulator."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.server import BINARY, ROOT
from tests.support.simulator import needs_simulator, simulator

pytestmark = needs_simulator


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    subprocess.run([sys.executable, ROOT / "bench/pack_gpu_bundle.py", BINARY.parent], check=True)
    archive = BINARY.parent / "sluice-gpu-bundle.tar.xz"
    assert archive.stat().st_size < 40 << 20
    subprocess.run(["tar", "xf", archive, "-C", folder], check=True)
    return folder / "sluice-gpu-bundle"


def rehearse(bundle, *flags, **options):
    """The exit status, the report, and the result of each stage."""
    command = [*simulator(arch="sm_90a", **options), bundle / "run", "--small", *flags]
    status = subprocess.run(command, cwd=bundle.parent).returncode
    report = (bundle.parent / "report.md").read_text()
    print(report)
    return status, report, dict(re.findall(r"^\| (.*) \| (.*) \| \d+ \|$", report, re.M))


def test_it_needs_no_library_of_the_machine(bundle):
    [loader] = bundle.glob("lib/libc/ld-linux*")
    path = os.pathsep.join(str(bundle / "lib" / folder) for folder in ("", "cuda", "libc"))
    for program in (bundle / "bin").iterdir():
        listing = subprocess.check_output([loader, "--library-path", path, "--list", program])
        libraries = re.findall(r"=> (\S+)", listing.decode())
        assert libraries
        assert [library for library in libraries if not library.startswith(str(bundle))] == []


# Takes the sanitizer's options, and for memcheck runs the rest.
MOCK_SANITIZER = """#!/bin/bash
[[ $2 == memcheck ]] || exit 0
while [[ $1 == --* ]]; do shift 2; done
exec "$@"
"""


def test_every_stage_passes(bundle, tmp_path, monkeypatch):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(MOCK_SANITIZER)
    sanitizer.chmod(0o755)
    monkeypatch.setenv("COMPUTE_SANITIZER", str(sanitizer))
    status, report, stages = rehearse(bundle)
    assert status == 0
    assert "No time here is a GPU's" in report
    assert set(stages.values()) == {"passed"}
    suites = {f"cuda_{path.stem}" for path in ROOT.glob("tests/cuda/*_test.cc")}
    assert set(stages) > suites | {"selftest --bench", "Serving: 4 at once, 40 in, 4 out"}
    assert "Serving w4a16: 4 at once, 40 in, 4 out" in stages
    assert set(stages) > {f"{suite} under memcheck" for suite in suites}
    assert re.search(r"^experts +bf16 2 of 6, .* \d+\.\d\dx$", report, re.M)
    assert re.search(r"^experts +mxfp4a16 2 of 6, ", report, re.M)
    assert re.search(r"^fp8 256x128 +80 .*\*wgmma 128x96: ", report, re.M)
    assert stages["Serving with --exact --portable-kernels: the server"] == "passed"
    assert "No tests ran" not in report
    assert "small: 4 completed and 0 failed" in report


def test_without_a_driver_every_failure_is_reported(bundle):
    status, report, stages = rehearse(bundle, "--own-libc", driver=0)
    assert status == 1
    assert "bundled libc" in report
    assert "no NVIDIA driver was found" in report
    assert stages["selftest --bench"] == stages["Serving: the server"] == "FAILED: status 1"
