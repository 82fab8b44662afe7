"""A real kube-apiserver and etcd on loopback. There is no kubelet or controller, so no pod runs."""

import contextlib
import json
import secrets
import socket
import subprocess

from tests.support.server import ROOT, wait_for
from tests.support.tools import find_tool, output_of

CHART = ROOT / "deploy/helm/sluice"


def free_ports(count):
    """All different, since they are held until the last is found."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


class Cluster:
    """Its clients see only its own kubeconfig, and none of the user's environment."""

    def __init__(self, folder, port, token):
        self._helm = find_tool("helm", "conda-forge's kubernetes-helm")
        self._kubectl = find_tool("kubectl", "conda-forge's kubernetes-client")
        self._env = {"HOME": str(folder)}
        self._flags = "--kubeconfig", folder / "kubeconfig"
        server = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(folder / "apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))

    def helm(self, *words, values=None):
        flags = () if values is None else ("--values", "-")
        command = self._helm, *self._flags, *words, *flags
        return output_of(*command, input=json.dumps(values), env=self._env)

    def kubectl(self, *words, manifest=None):
        flags = () if manifest is None else ("--filename", "-")
        command = self._kubectl, *self._flags, *words, *flags
        return output_of(*command, input=json.dumps(manifest), env=self._env)

    def is_ready(self):
        command = self._kubectl, *self._flags, "get", "--raw", "/readyz"
        return subprocess.run(command, capture_output=True, env=self._env).returncode == 0


@contextlib.contextmanager
def daemon(log, program, **flags):
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with (
        log.open("w") as sink,
        subprocess.Popen([program, *words], stdout=sink, stderr=sink, env={}) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def api_server(folder):
    etcd = find_tool("etcd", "conda-forge's etcd")
    apiserver = find_tool("kube-apiserver", "conda-forge's kubernetes-server")
    port, *etcd_ports = free_ports(3)
    token = secrets.token_hex()
    cluster = Cluster(folder, port, token)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    output_of("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    store, peers = (f"http://127.0.0.1:{number}" for number in etcd_ports)
    log = folder / "apiserver.log"
    with (
        daemon(
            folder / "etcd.log",
            etcd,
            data_dir=folder / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        ),
        daemon(
            log,
            apiserver,
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            cert_dir=folder,
            token_auth_file=folder / "tokens",
            authorization_mode="RBAC",
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.0.0.0/24",
            service_account_issuer=f"https://127.0.0.1:{port}",
            service_account_key_file=folder / "accounts.key",
            service_account_signing_key_file=folder / "accounts.key",
            disable_admission_plugins="ServiceAccount",  # a controller would make the account
        ) as process,
    ):
        wait_for(lambda: process.poll() is not None or cluster.is_ready(), "kube-apiserver")
        assert process.poll() is None, log.read_text()
        yield cluster
