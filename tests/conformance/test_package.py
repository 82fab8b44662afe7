"""Installs Sluice outside the checkout, from its .deb and from a clone, and serves a model."""

import os
import re
import shutil
from dataclasses import replace

import pytest
import yaml

from tests.support import server
from tests.support.debian_root import container, debian
from tests.support.server import MODELS, ROOT, Server
from tests.support.tools import BUILD, find_tool, output_of

REQUEST = {"prompt": "Hello", "max_tokens": 8, "temperature": 0}
UNIT = "/lib/systemd/system/sluice.service"
CONFIG = "/etc/sluice/sluice.yaml"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -y --no-install-recommends"


@pytest.fixture(scope="module")
def expected():
    with Server("llama") as built_here:
        return built_here.complete(**REQUEST)["choices"]


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    find_tool("dpkg-shlibdeps", "Debian's dpkg-dev")
    folder = tmp_path_factory.mktemp("deb")
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    [package] = folder.glob("sluice_*.deb")
    return package


@pytest.fixture(scope="module")
def installed(deb):
    """A fresh Debian with the package, and only what it depends on."""
    if "VERSION_CODENAME=bookworm" not in output_of("cat", "/etc/os-release"):
        pytest.skip("a package is for the release that built it, and the root is Debian 12")
    root, script = debian(), f"apt-get update && {APT} install /mnt/{deb.name}"
    mounts = [(deb.parent, "/mnt", "ro")]
    return root.add_layer("deb", deb.stat(), lambda files: root.run(files, script, mounts))


def test_systemd_accepts_the_unit(installed, tmp_path):
    analyze = find_tool("systemd-analyze", "Debian's systemd")
    files = installed.layers[0]
    [unit] = files.glob("**/systemd/system/sluice.service")
    moved = tmp_path / unit.name
    moved.write_text(unit.read_text().replace("ExecStart=", f"ExecStart={files}"))
    # It only warns of a key that it does not know.
    assert output_of("sh", "-c", '"$0" verify --man=no "$1" 2>&1', analyze, moved) == ""


def test_the_units_command_serves_as_its_user(installed, expected, tmp_path):
    unit, config = (installed.run(tmp_path / "files", f"cat {path}") for path in (UNIT, CONFIG))
    settings = dict(re.findall(r"^(\w+)=(.*)$", unit, re.M))
    (tmp_path / "edited").write_text(config.replace(yaml.safe_load(config)["model"], "/mnt"))
    mounts = [(tmp_path / "edited", CONFIG, "ro"), (MODELS / "llama", "/mnt", "ro")]
    root = replace(installed, user=settings["User"])
    with container(root, settings["ExecStart"].split(), mounts) as service:
        assert service.wait_until_ready() == "127.0.0.1"
        assert service.uid() != 0
        assert service.complete(REQUEST)["choices"] == expected
        assert service.stop() == 0


def test_settings_and_models_last_until_a_purge(installed, deb, tmp_path):
    script = f"""
        echo 'max-num-seqs: 7' >>{CONFIG}
        su sluice -s /bin/sh -c 'touch ~/model'
        dpkg --install /mnt/{deb.name}
        dpkg --remove sluice
        test ! -e /usr/bin/sluice
        grep -q 'max-num-seqs: 7' {CONFIG}
        test -e /var/cache/sluice/model
        dpkg --purge sluice
        test ! -e /etc/sluice
        test ! -e /var/cache/sluice
    """
    installed.run(tmp_path / "files", script, [(deb.parent, "/mnt", "ro")])


def test_a_clone_installs_and_serves_once_it_is_gone(expected, tmp_path, monkeypatch):
    clone, prefix = tmp_path / "clone", tmp_path / "a préfix"
    output_of("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    env.pop("CCACHE_BASEDIR", None)
    # ccache does not share nvcc's objects between folders. The .deb covers a build with CUDA.
    output_of("make", "CMAKE_FLAGS=-DSLUICE_TESTS=OFF -DSLUICE_CUDA=OFF", cwd=clone, env=env)
    output_of("cmake", "--install", clone / "build", "--prefix", prefix)
    shutil.rmtree(clone)

    monkeypatch.setattr(server, "BINARY", prefix / "bin/sluice")
    assert str(ROOT) not in output_of("ldd", server.BINARY)
    with Server("llama", cwd=tmp_path) as installed:
        assert installed.complete(**REQUEST)["choices"] == expected
