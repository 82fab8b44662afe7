"""The real chat model in separate CPU processes, against the same in one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.cluster import cluster
from tests.support.server import BINARY, PATIENCE, ROOT, Server
from tests.support.two_hosts import LEADER

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAGS = "--max-model-len", "512", "--heartbeat-timeout", "60"
QUESTIONS = ["What is the capital of France?", "Why is the sky blue?", "Write a line about rain."]
REQUEST = {
    "prompt": [f"<|im_start|>user\n{q}<|im_end|>\n<|im_start|>assistant\n" for q in QUESTIONS],
    "max_tokens": 24,
    "temperature": 0,
    "logprobs": 2,
}
NEW_NETWORK = ["unshare", "--map-root-user", "--mount", "--net"]


def has_namespaces():
    probe = [*NEW_NETWORK, "ip", "link", "add", "name", "near", "type", "veth"]
    return subprocess.run(probe, capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(
    not has_namespaces(), reason="this machine does not allow network namespaces with a veth pair"
)


@pytest.fixture(scope="module")
def alone():
    with Server(MODEL, *FLAGS, "--device", "cpu") as server:
        choices = server.complete(**REQUEST)["choices"]
    assert "Paris" in choices[0]["text"]
    return choices


def test_three_shards_agree(alone):
    with cluster(MODEL, *FLAGS, "-tp", 3, nodes=3) as (leader, _):
        choices = leader.complete(**REQUEST)["choices"]
    assert [choice["text"] for choice in choices] == [choice["text"] for choice in alone]
    got, expected = (
        np.concatenate([choice["logprobs"]["token_logprobs"] for choice in each])
        for each in (choices, alone)
    )
    print(f"largest difference in {len(got)} logprobs: {np.abs(got - expected).max():.2g}")
    # Sums in another order move a few keys and values to the next f16.
    np.testing.assert_allclose(got, expected, atol=0.01)


@needs_namespaces
@pytest.mark.parametrize("leader", [LEADER, "leader.test"])
def test_two_stages_on_two_hosts_give_the_same_bits(alone, tmp_path, leader):
    hosts = tmp_path / "hosts"
    hosts.write_text(f"{LEADER} leader.test\n")
    with_hosts = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
    command = [sys.executable, "-m", "tests.support.two_hosts", MODEL, json.dumps(REQUEST)]
    done = subprocess.run(
        [*NEW_NETWORK, *with_hosts, *command, *FLAGS, "-pp", "2", "--master-addr", leader],
        cwd=ROOT,
        env=os.environ | {"SLUICE_CLUSTER_TOKEN": "open sesame", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["choices"] == alone


@needs_namespaces
def test_a_leader_beyond_loopback_needs_a_token():
    flags = "-pp", "2", "--nnodes", "2", "--master-addr", LEADER
    done = subprocess.run(
        [*NEW_NETWORK, BINARY, "serve", MODEL, *flags],
        env=os.environ | {"SLUICE_CLUSTER_TOKEN": ""},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 1
    assert "set SLUICE_CLUSTER_TOKEN on each" in done.stderr
