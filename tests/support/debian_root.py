"""A fresh Debian in overlay layers, and commands run inside it: enough to stand in for a container.

Layers are kept in build/layers, and one is made again only when what led to it changes. Every mount
is in a namespace that ends with its command.
"""

import contextlib
import functools
import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from tests.support.server import PATIENCE, READY, wait_for
from tests.support.tools import BUILD, find_tool, output_of

LAYERS = BUILD / "layers"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Root:
    layers: tuple = ()  # folders, the newest first
    key: str = ""  # a digest of how they were made
    user: str = "0:0"
    workdir: str = "/"
    env: dict = field(default_factory=lambda: {"PATH": PATH})
    entrypoint: tuple = ()

    def add_layer(self, name, recipe, fill):
        """This root under a layer that `fill(folder)` writes. `recipe` is all it depends on."""
        key = hashlib.sha256(repr((self.key, recipe)).encode()).hexdigest()
        files, stamp = LAYERS / name / "files", LAYERS / name / "key"
        if not stamp.exists() or stamp.read_text() != key:
            shutil.rmtree(LAYERS / name, ignore_errors=True)
            files.mkdir(parents=True)
            fill(files)
            stamp.write_text(key)
        return replace(self, layers=(files, *self.layers), key=key)

    def run(self, files, script, mounts=()):
        """Runs a shell script that may use the network. What it writes goes to `files`."""
        resolver = [(path, path, "ro") for path in ("/etc/hosts", "/etc/resolv.conf")]
        return output_of(*self.command(files, ["sh", "-ec", script], [*resolver, *mounts]))

    def command(self, files, argv, mounts=(), isolated=False):
        """`mounts` are (source, target, "ro" or "rw"). An isolated root is read-only, and has a
        network of its own with only loopback."""
        merged, work = files.with_name("merged"), files.with_name("work")
        lower = ":".join(map(str, self.layers))
        overlay = f"lowerdir={lower},upperdir={files},workdir={work}"
        steps = [
            ["mkdir", "-p", files, merged, work],
            ["mount", "-t", "overlay", "-o", overlay, "overlay", merged],
            ["mount", "-t", "proc", "proc", merged / "proc"],
            ["mkdir", "-p", f"{merged}{self.workdir}"],
        ]
        for source, target, mode in mounts:
            make = ["mkdir", "-p"] if Path(source).is_dir() else ["touch"]
            steps.append([*make, f"{merged}{target}"])
            steps.append(["mount", "--bind", "-o", mode, source, f"{merged}{target}"])
        if isolated:
            steps.append(["mount", "-o", "remount,bind,ro", merged])
            steps.append(["ip", "link", "set", "lo", "up"])
        env = ["env", "-i", "-C", self.workdir, *map("=".join, self.env.items())]
        steps.append(["exec", "chroot", f"--userspec={self.user}", merged, *env, *argv])
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        namespaces = ["--mount", "--pid", *(["--net"] if isolated else [])]
        return ["unshare", *namespaces, "--kill-child", "sh", "-ec", script]


@functools.cache
def debian():
    """Debian 12, as small as debootstrap makes it."""
    debootstrap = find_tool("debootstrap", "Debian's debootstrap")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("a debootstrap root needs root, and leave to make mount namespaces")

    def bootstrap(files):
        output_of("unshare", "--mount", debootstrap, "--variant=minbase", "bookworm", files)
        (files / "etc/dpkg/dpkg.cfg.d/no-sync").write_text("force-unsafe-io\n")
        # The host's way to its mirror, such as a proxy.
        settings = output_of("apt-config", "dump", "Acquire")
        (files / "etc/apt/apt.conf.d/host").write_text(settings)

    return Root().add_layer("debian", "bookworm", bootstrap)


class Container:
    """A server in an isolated root, on its default port."""

    def __init__(self, process, log):
        self.process, self._log = process, log

    def log(self):
        return self._log.read_text()

    def wait_until_ready(self):
        """Returns the address that it listens on."""
        wait_for(lambda: self.process.poll() is not None or READY.search(self.log()), "readiness")
        assert self.process.poll() is None, self.log()
        return READY.search(self.log())[2]

    def in_network(self, *command):
        return output_of("nsenter", f"--net=/proc/{self._first_process()}/ns/net", *command)

    def complete(self, request, *curl_flags):
        curl = ["curl", "--silent", "--noproxy", "*", "--json", json.dumps(request), *curl_flags]
        return json.loads(self.in_network(*curl, "http://127.0.0.1:8000/v1/completions"))

    def uid(self):
        return os.stat(f"/proc/{self._first_process()}").st_uid

    def stop(self):
        """Returns the exit status."""
        os.kill(self._first_process(), signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def _first_process(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


@contextlib.contextmanager
def container(root, argv, mounts):
    with tempfile.TemporaryDirectory(dir=LAYERS) as folder:
        log = Path(folder, "log")
        command = root.command(Path(folder, "files"), argv, mounts, isolated=True)
        with (
            log.open("w") as sink,
            subprocess.Popen(command, stdout=sink, stderr=sink) as process,
        ):
            try:
                yield Container(process, log)
            finally:
                process.kill()
                print(log.read_text())
