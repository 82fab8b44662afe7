"""Assembles the PTX that a binary embeds, and reads the machine code, with no GPU."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.server import BINARY, ROOT

# Each kernel that must run on tensor cores, in every instantiation.
TENSOR_CORE_KERNELS = {"gemm", "attention_attend"}

# By the value of kernels::DType among the template arguments.
TENSOR_CORE_OPCODES = {"0": "HMMA.16816.F32.BF16", "1": "HMMA.16816.F32"}


@cache
def tool(name):
    """From the toolkit that built the binary, or else from NVIDIA's package on PyPI."""
    settings = (BINARY.parent / "CMakeCache.txt").read_text()
    nvcc = Path(re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.*)", settings, re.M)[1]).resolve()
    folders = [nvcc.parent, *os.get_exec_path()]
    folders += ROOT.glob("build/venv/lib/*/site-packages/nvidia/cu13/bin")
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    assert found, f"{name} is missing; install requirements/cuda.txt"
    return found


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@dataclass
class Kernel:
    name: str  # demangled
    spilled_bytes: int
    opcodes: list[str]

    @property
    def family(self):
        return re.search(r"(\w+)[<(]", self.name.replace("(anonymous namespace)", ""))[1]


def embedded_ptx(binary, folder):
    run(tool("cuobjdump"), "--extract-ptx", "all", binary, cwd=folder)
    return sorted(folder.glob("*.ptx"))


def assemble(ptx, architecture):
    cubin = ptx.with_suffix(f".{architecture}.cubin")
    log = run(tool("ptxas"), f"-arch={architecture}", "--fmad=false", "-v", ptx, "-o", cubin).stderr
    spills = dict(re.findall(r"Function properties for (\S+)\n.* (\d+) bytes spill stores", log))
    listing = run(tool("nvdisasm"), "--print-code", "--no-dataflow", cubin).stdout
    _, *sections = re.split(r"^\.text\.(\S+):$", listing, flags=re.M)
    code = dict(zip(sections[::2], sections[1::2], strict=True))
    return [
        Kernel(
            name=run("c++filt", symbol).stdout.strip(),
            spilled_bytes=int(spills[symbol]),
            opcodes=re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z][\w.]*)", code[symbol]),
        )
        for symbol in re.findall(r"\.entry\s+([\w$]+)", ptx.read_text())
    ]


def shipped_kernels(architecture, folder):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        modules = pool.map(lambda ptx: assemble(ptx, architecture), embedded_ptx(BINARY, folder))
    kernels = [kernel for module in modules for kernel in module]
    assert {kernel.family for kernel in kernels} > TENSOR_CORE_KERNELS
    return kernels


def faults(kernel):
    """What is wrong with a kernel's machine code."""
    if kernel.spilled_bytes > 0:
        yield f"spills {kernel.spilled_bytes} bytes"
    found = {opcode for opcode in kernel.opcodes if re.match(r"\w+MMA\.", opcode)}
    expected = set()
    if kernel.family in TENSOR_CORE_KERNELS:
        expected = {TENSOR_CORE_OPCODES[re.search(r"DType\)(\d)", kernel.name)[1]]}
    if found != expected:
        yield f"has the tensor-core instructions {sorted(found)}, not {sorted(expected)}"


def faults_of_shipped_kernels(architecture, folder):
    kernels = shipped_kernels(architecture, folder)
    return [f"{kernel.name} {fault}" for kernel in kernels for fault in faults(kernel)]
