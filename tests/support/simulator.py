"""Runs the unmodified server on the simulated GPU of docs/gpusim.md, or on a real one."""

import os

import pytest

from tests.support.server import BINARY, Server

GPUSIM_RUN = BINARY.parent / "gpusim-run"
REAL_GPU = os.environ.get("SLUICE_TEST_GPU")  # as CUDA_VISIBLE_DEVICES would name it

needs_simulator = pytest.mark.skipif(
    not GPUSIM_RUN.exists(), reason="this build has no CUDA back end"
)
needs_any_gpu = pytest.mark.skipif(
    not (REAL_GPU or GPUSIM_RUN.exists()), reason="this build has no CUDA back end"
)


def simulator(**options):
    """The words that go before a command. Keywords are gpusim-run's options."""
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    return [GPUSIM_RUN, *words, "--"]


def on_gpu(model, *flags, **options):
    return Server(model, "--device", "cuda", *flags, runner=simulator(**options))


def on_any_gpu(model, *flags, **options):
    """For a test that holds on every card: the real one if there is one, whatever `options` say."""
    if not REAL_GPU:
        return on_gpu(model, *flags, **options)
    runner = ["env", f"CUDA_VISIBLE_DEVICES={REAL_GPU}"]
    return Server(model, "--device", "cuda", *flags, runner=runner)


def launched_kernels(report):
    return {kernel["name"] for kernel in report["kernels"]} - set(report["never_launched"])
