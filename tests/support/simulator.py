"""Runs the unmodified server on the simulated GPU of docs/gpusim.md."""

import pytest

from tests.support.server import BINARY, Server

GPUSIM_RUN = BINARY.parent / "gpusim-run"

needs_simulator = pytest.mark.skipif(
    not GPUSIM_RUN.exists(), reason="this build has no CUDA back end"
)


def simulator(**options):
    """The words that go before a command. Keywords are gpusim-run's options."""
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    return [GPUSIM_RUN, *words, "--"]


def on_gpu(model, *flags, **options):
    return Server(model, "--device", "cuda", *flags, runner=simulator(**options))


def launched_kernels(report):
    return {kernel["name"] for kernel in report["kernels"]} - set(report["never_launched"])
