"""Every instruction set gives the same bits, those that this processor lacks included."""

import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NATIVE = ROOT / os.environ.get("SLUICE_BUILD", "build") / "tests/kernel_fingerprint"
SOURCES = [
    "base/error.cc",
    "base/exact_math.cc",
    "base/log*.cc",
    "base/machine.cc",
    "base/thread_pool.cc",
    "kernels/*.cc",
    "kernels/cpu/*.cc",
    "kernels/harness/*.cc",
    "kernels/quant/*.cc",
    "kernels/reference/*.cc",
    "tests/kernels/tools/fingerprint.cc",
]
# fmt and spdlog serve as headers alone, so nothing need be installed for the other processor.
FLAGS = "-std=c++20 -O1 -ffp-contract=off -Wno-psabi -I. -idirafter /usr/include -DFMT_HEADER_ONLY"

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from x86-64")


def routines(isa, *flags):
    return [
        "kernels/cpu/routines/table.cc",
        "-O2",
        "-fno-math-errno",
        f"-DSLUICE_ISA={isa}",
        f'-DSLUICE_ISA_NAME="{isa}"',
        f'-DSLUICE_ISA_HEADER="kernels/cpu/simd/{isa}.h"',
        *flags,
    ]


def build(folder, compiler, tables, *flags):
    """The fingerprint tool, with the given builds of the routines."""
    assert all(any(ROOT.glob(pattern)) for pattern in SOURCES), "some sources have moved"
    units = [[source] for pattern in SOURCES for source in sorted(ROOT.glob(pattern))] + tables

    def compile_unit(index):
        output = folder / f"{index}.o"
        command = ["ccache", compiler, *FLAGS.split(), *flags, "-c", *units[index], "-o", output]
        subprocess.run(command, cwd=ROOT, check=True)
        return output

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_unit, range(len(units))))
    subprocess.run([compiler, *objects, "-o", folder / "fingerprint"], check=True)
    return folder / "fingerprint"


def fingerprints(*command):
    lines = subprocess.check_output(command, text=True).splitlines()
    return dict(line.split() for line in lines)


@pytest.fixture(scope="module")
def native():
    [fingerprint] = set(fingerprints(NATIVE).values())
    return fingerprint


def test_neon_under_qemu(native, tmp_path):
    tables = [routines("neon", "-march=armv8.2-a+dotprod"), routines("portable")]
    tool = build(tmp_path, "aarch64-linux-gnu-g++", tables)
    found = fingerprints("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", tool)
    assert found == {"neon": native, "portable": native}


def test_avx512_through_simde(native, tmp_path):
    if "avx2" not in fingerprints(NATIVE):
        pytest.skip("SIMDe fuses a multiply-add only on a processor with FMA")
    avx2 = ["-mavx2", "-mfma", "-mf16c"]
    tables = [
        routines("avx512", *avx2, "-Itests/kernels/simde"),
        routines("avx512bw", *avx2, "-Itests/kernels/simde"),
        routines("avx2", *avx2),
        routines("portable"),
    ]
    tool = build(tmp_path, "g++", tables, "-D__builtin_cpu_supports(feature)=true")
    assert fingerprints(tool) == dict.fromkeys(["avx512", "avx512bw", "avx2", "portable"], native)


@pytest.mark.parametrize(
    ("processor", "sets"), [("Haswell", ["avx2", "portable"]), ("Nehalem", ["portable"])]
)
def test_older_processors_under_qemu(native, processor, sets):
    """Also shows that no newer instruction has leaked out of its own routines."""
    assert fingerprints("qemu-x86_64", "-cpu", processor, NATIVE) == dict.fromkeys(sets, native)
