"""Finds and runs the outside programs that conformance tests check against."""

import os
import shutil
import subprocess

import pytest

from tests.support.server import ROOT

BUILD = ROOT / os.environ.get("SLUICE_BUILD", "build")


def find_tool(name, package):
    """The program's path. Without one, the test is skipped."""
    search = os.pathsep.join([str(ROOT / "build/tools/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or pytest.skip(
        f"{name} is not on PATH or in build/tools/bin; install {package}"
    )


def output_of(*command, **options):
    """The stdout of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout
