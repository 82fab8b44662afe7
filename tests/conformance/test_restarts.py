"""Restarts that take too long for the end-to-end tier: behind HAProxy, and of a stuck engine."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import cluster, free_port
from tests.support.server import PATIENCE, ROOT, Reply, Server, wait_for
from tests.support.tools import find_tool

CLIENTS = 8
BODY = {"prompt": [5, 6, 7], "max_tokens": 400, "ignore_eos": True, "seed": 1}
# Over HAProxy's buffer, so that it cannot hide a refusal by trying the other replica.
PADDING = " " * 40_000


def replica(port):
    return Server(
        "llama", "--port", port, "--grpc-port", "off", "--threads", 1, "--shutdown-delay", 2
    )


@contextlib.contextmanager
def haproxy(port, replica_ports):
    addresses = [f"127.0.0.1:{each}" for each in (port, *replica_ports)]
    variables = dict(zip(["LISTEN", "REPLICA_1", "REPLICA_2"], addresses, strict=True))
    command = [
        find_tool("haproxy", "Debian's haproxy"),
        "-db",
        "-n",
        "256",
        "-f",
        ROOT / "deploy/haproxy.cfg",
    ]

    def answers():
        assert proxy.poll() is None
        with contextlib.suppress(ConnectionError), contextlib.closing(connect(port)) as connection:
            connection.request("GET", "/ready")
            return connection.getresponse().status == 200

    with subprocess.Popen(command, env=os.environ | variables) as proxy:
        try:
            wait_for(answers, "HAProxy")
            yield
        finally:
            proxy.kill()


def connect(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)


def keep_asking(port, stream, stop):
    """On one connection, and with no retries. Returns each reply's text."""
    texts = []
    with contextlib.closing(connect(port)) as connection:
        while not stop.is_set():
            body = json.dumps(BODY | {"stream": stream}) + PADDING
            connection.request("POST", "/v1/completions", body.encode())
            reply = Reply.of(connection.getresponse())
            assert reply.status == 200, reply.body
            parts = reply.events() if stream else [reply.json()]
            texts.append("".join(part["choices"][0]["text"] for part in parts))
    return texts


def wait_for_traffic(server, clients):
    def has_served():
        assert not any(client.done() and client.result() for client in clients)
        return server.metric("request_success_total") >= CLIENTS

    wait_for(has_served, "a replica to be used")


def test_a_rolling_restart_loses_no_request():
    port, *ports = (free_port() for _ in range(3))
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(replica(each)) for each in ports]
        expected = replicas[0].complete(**BODY)["choices"][0]["text"]
        stack.enter_context(haproxy(port, ports))
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(stop.set)
        clients = [pool.submit(keep_asking, port, i % 2 == 0, stop) for i in range(CLIENTS)]
        for old in replicas:
            wait_for_traffic(old, clients)
            old.process.send_signal(signal.SIGTERM)
            assert old.process.wait(PATIENCE) == 0
            assert "aborting" not in old.log()
            wait_for_traffic(stack.enter_context(replica(old.port)), clients)
        stop.set()
        texts = [text for client in clients for text in client.result()]
    print(f"{len(texts)} requests")
    assert set(texts) == {expected}


@pytest.mark.grpc
def test_sigterm_ends_a_server_whose_step_never_will():
    flags = "-tp", 2, "--heartbeat-timeout", 10 * PATIENCE, "--shutdown-timeout", 0
    with cluster("llama", *flags) as (leader, [follower]):
        follower.process.send_signal(signal.SIGSTOP)
        with contextlib.closing(leader.begin("POST", "/v1/completions", BODY)):
            leader.wait_for_load(running=1)
            leader.process.send_signal(signal.SIGTERM)
            assert leader.process.wait(PATIENCE) == 0
        assert "the engine is stuck" in leader.log()
        follower.process.kill()
        follower.process.wait()
