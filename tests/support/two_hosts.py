"""Serves a model from two network namespaces that a veth pair joins, and prints one completion.

    unshare --map-root-user --net python -m tests.support.two_hosts MODEL REQUEST_JSON FLAG...

The leader is in this process's namespace, which must be a new one, and the follower in another.
The flags must have a --master-addr that leads to LEADER.
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.cluster import cluster

LEADER, FOLLOWER = "192.0.2.1", "192.0.2.2"


def ip(command, runner=()):
    subprocess.run([*runner, "ip", *command.split()], check=True, stdout=sys.stderr)


def main(model, request, *flags):
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this network is in use"
    # It holds the second namespace open until its input closes.
    holder = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        there = ["nsenter", f"--net=/proc/{other.pid}/ns/net"]
        ip(f"link add name near type veth peer name far netns {other.pid}")
        for runner, device, address in ((), "near", LEADER), (there, "far", FOLLOWER):
            ip(f"address add {address}/24 dev {device}", runner)
            ip(f"link set dev {device} up", runner)
            ip("link set dev lo up", runner)

        with cluster(model, *flags, follower_runner=there) as (leader, _):
            assert f"joined from {FOLLOWER}" in leader.log()
            reply = leader.complete(**json.loads(request))
    print(json.dumps(reply))


if __name__ == "__main__":
    main(*sys.argv[1:])
