"""Runs one model as several `sluice serve` processes, on the CPU."""

import socket
from contextlib import ExitStack, contextmanager

from tests.support.server import PATIENCE, Process, Server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def node_flags(nodes):
    """What every node of one cluster is given."""
    return "--device", "cpu", "--nnodes", nodes, "--master-port", free_port()


@contextmanager
def cluster(model, *flags, nodes=2, follower_runner=()):
    """Yields the leader and the followers, which start first. Those that still run must exit 0."""
    flags = (*flags, *node_flags(nodes))
    with ExitStack() as stack:
        followers = [
            stack.enter_context(Process(model, *flags, "--node-rank", node, runner=follower_runner))
            for node in range(1, nodes)
        ]
        for follower in followers:
            follower.wait_for_log("joining the leader")
        with Server(model, *flags) as leader:
            yield leader, followers
        for follower in followers:
            if follower.process.returncode is None:
                assert follower.process.wait(PATIENCE) == 0
