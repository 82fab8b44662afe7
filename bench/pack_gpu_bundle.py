"""Packs a build into one archive that tests and times it, offline, on another machine's GPU."""

import argparse
import json
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from checkpoints import Config, write_tokenizer

ROOT = Path(__file__).resolve().parent.parent
PARTS = ROOT / "bench/gpu_bundle"
NAME = "sluice-gpu-bundle"
LIMIT = 40 << 20
# Every program holds the same kernels, and a dictionary that spans two of them stores those once.
COMPRESSION = {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 64 << 20}

# What makes the model small enough for the simulator.
SMALL: Config = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "bos_token_id": 510,
    "eos_token_id": 511,
}

# The parts of glibc, which work only together. The driver loads some that our programs do not.
LIBC = re.compile(r"ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util)\.so\.\d+")


def libraries_of(program: Path) -> set[Path]:
    listing = subprocess.check_output(["ldd", program], text=True)
    if "not found" in listing:
        sys.exit(f"{program} lacks a library:\n{listing}")
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def copy_programs(programs: list[Path], bundle: Path) -> None:
    for folder in ("bin", "lib/cuda", "lib/libc"):
        (bundle / folder).mkdir(parents=True)
    for program in programs:
        subprocess.run(["strip", program, "-o", bundle / "bin" / program.name], check=True)

    libraries = {library.name: library for one in programs for library in libraries_of(one)}
    for library in libraries["libc.so.6"].parent.iterdir():
        if LIBC.fullmatch(library.name):
            libraries[library.name] = library
    for name, library in libraries.items():
        folder = "libc" if LIBC.fullmatch(name) else "cuda" if "cudart" in name else ""
        shutil.copy(library, bundle / "lib" / folder / name)


def write_model(config: Config, folder: Path) -> None:
    """All but the weights, which the server makes up."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_tokenizer(config, folder)


def version_of(sluice: Path) -> str:
    version = subprocess.check_output([sluice, "--version"], text=True).strip()
    commit = subprocess.getoutput(f"git -C '{ROOT}' describe --always --dirty 2>/dev/null")
    return f"{version} {commit}".strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder; the archive is written there")
    build = parser.parse_args().build.resolve()
    if not (build / "gpusim-run").exists():
        sys.exit(f"{build} has no CUDA back end: install nvcc 13 and configure it afresh")
    tests = [build / f"tests/cuda_{test.stem}" for test in ROOT.glob("tests/cuda/*_test.cc")]

    archive = build / f"{NAME}.tar.xz"
    with tempfile.TemporaryDirectory() as temporary:
        bundle = Path(temporary) / NAME
        copy_programs([build / "sluice", *tests], bundle)
        config = json.loads((PARTS / "llama-3.1-8b.json").read_text())
        write_model(config, bundle / "models/llama-3.1-8b")
        write_model(config | SMALL, bundle / "models/small")
        shutil.copy(PARTS / "run", bundle)
        (bundle / "VERSION").write_text(version_of(build / "sluice") + "\n")
        with (
            lzma.open(archive, "w", filters=[COMPRESSION]) as file,
            tarfile.open(fileobj=file, mode="w") as tar,
        ):
            tar.add(bundle, NAME)

    size = archive.stat().st_size
    if size >= LIMIT:
        sys.exit(f"{archive} takes {size >> 20} MiB; build for fewer SLUICE_CUDA_ARCHITECTURES")
    print(f"{archive}: {size / (1 << 20):.1f} MiB. On the GPU's machine:")
    print(f"  tar xf {archive.name} && {NAME}/run")


if __name__ == "__main__":
    main()
