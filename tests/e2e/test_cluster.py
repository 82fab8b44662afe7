"""One model in several processes: joining, serving, stopping, and losing a rank."""

import math
import os
import shutil
import signal
import socket
from contextlib import closing

import pytest
from safetensors import safe_open

from tests.support.cluster import cluster, free_port, node_flags
from tests.support.server import (
    MODELS,
    PATIENCE,
    Process,
    Reply,
    Server,
    refusal,
    wait_for,
)
from tests.support.simulator import needs_simulator, on_gpu, simulator

TP, PP = ("-tp", 2), ("-pp", 2)
# Long enough for a busy machine. A test that waits for it to pass gives it again, shorter.
DEADLINE = "--heartbeat-timeout", PATIENCE // 2
ENDLESS = {"prompt": [5], "max_tokens": 130_000, "ignore_eos": True}
# Every field of a plan and of its result.
ELABORATE = {
    "prompt": [list(range(3, 60)), [7, 8, 9], [11] * 20],
    "n": 2,
    "seed": 2**40 + 1,
    "max_tokens": 12,
    "min_tokens": 6,
    "stop_token_ids": [20],
    "logit_bias": {"20": 4.5, "21": -3},
    "temperature": 1.3,
    "top_p": 0.9,
    "top_k": 40,
    "min_p": 0.01,
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.3,
    "presence_penalty": -0.4,
    "logprobs": 0,
    "prompt_logprobs": 2,
}


def environment(**variables):
    return {"env": os.environ | {name: str(value) for name, value in variables.items()}}


def assert_fails(node, *causes):
    assert node.process.wait(PATIENCE) == 1
    for cause in causes:
        assert cause in node.log()


def endless(server, **options):
    return closing(server.begin("POST", "/v1/completions", ENDLESS | options))


def wait_for_steps(server):
    wait_for(lambda: server.metric("iteration_tokens_total_count") > 2, "some steps")


@pytest.mark.grpc
def test_four_ranks_give_the_same_bits_in_one_process_and_in_two():
    flags = *TP, *PP, *DEADLINE, "--max-num-batched-tokens", 16
    with Server("mixtral", *flags, "--device", "cpu") as alone:
        expected = alone.complete(**ELABORATE)["choices"]
    with cluster("mixtral", *flags) as (leader, _):
        assert leader.complete(**ELABORATE)["choices"] == expected

        def experts_were_counted():  # by the last stage, which is on the other node
            return b"sluice_expert_tokens_total{" in leader.get("/metrics").body and leader.metric(
                "expert_tokens_total", prefix="sluice_"
            )

        wait_for(experts_were_counted, "the experts' loads")


@pytest.mark.grpc
def test_a_leader_worker_set_needs_no_flags_and_strangers_cannot_stop_it():
    flags = *PP, *DEADLINE, "--device", "cpu", "--master-port", free_port()

    def pod(index, token="open sesame"):
        return environment(
            LWS_LEADER_ADDRESS="localhost",
            LWS_GROUP_SIZE=2,
            LWS_WORKER_INDEX=index,
            SLUICE_CLUSTER_TOKEN=token,
        )

    followers = []

    def join(leader):
        leader.wait_for_log("waiting for 1 more node")
        with Process("llama", *flags, **pod(1, "open barley")) as stranger:
            assert_fails(stranger, "refused: its SLUICE_CLUSTER_TOKEN is not the leader's")
        followers.append(Process("llama", *flags, "--headless", **pod(1)))

    with Server("llama", *flags, meanwhile=join, **pod(0)) as leader, followers[0] as follower:
        with Process("llama", *flags, **pod(1)) as twin:
            assert_fails(twin, "two nodes have --node-rank 1")
        assert (
            leader.complete([5], max_tokens=3, ignore_eos=True)["usage"]["completion_tokens"] == 3
        )
        leader.process.send_signal(signal.SIGTERM)
        assert [node.process.wait(PATIENCE) for node in (leader, follower)] == [0, 0]


def fine_tuned_llama(folder):
    """The same config and tensors, but for the lowest bit of every weight in one of them."""
    path = shutil.copytree(MODELS / "llama", folder, dirs_exist_ok=True) / "model.safetensors"
    data = bytearray(path.read_bytes())
    with safe_open(path, "numpy") as file:
        shape = file.get_slice(file.offset_keys()[-1]).get_shape()
    for index in range(2, 2 * math.prod(shape) + 1, 2):
        data[-index] ^= 1
    path.write_bytes(data)
    return folder


@pytest.mark.grpc
@pytest.mark.parametrize(
    ("model", "flags", "difference"),
    [
        (lambda _: "mistral", (), "model config: "),
        (fine_tuned_llama, (), "model weights: "),
        (lambda _: "llama", ("--kv-cache-dtype", "fp8"), "--kv-cache-dtype: fp8, not auto"),
    ],
    ids=["model", "weights", "flag"],
)
def test_a_node_that_differs_stops_both(tmp_path, model, flags, difference):
    common = *PP, *node_flags(2)
    with (
        Process("llama", *common) as leader,
        Process(model(tmp_path), *common, *flags, "--node-rank", 1) as follower,
    ):
        for node in leader, follower:
            assert_fails(node, f"node 1 differs from the leader in its {difference}")


@pytest.mark.grpc
def test_another_node_failing_to_load_is_reported_by_the_leader():
    common = *PP, *DEADLINE, *node_flags(2)
    with (
        Process("llama", *common) as leader,
        Process("llama", *common, "--node-rank", 1, "--max-model-len", "1M") as follower,
    ):
        for node in leader, follower:
            assert_fails(node, "rank 1: --max-model-len is 1048576")


@pytest.mark.grpc
@pytest.mark.parametrize(("node", "cause"), [(0, "rank 1 did not join"), (1, "did not answer")])
def test_a_node_that_stays_alone_gives_up(node, cause):
    flags = *PP, *node_flags(2), "--node-rank", node, "--startup-timeout", 0.2
    with Process("llama", *flags) as lonely:
        assert_fails(lonely, f"{cause} within 0.2 s (--startup-timeout)")


@pytest.mark.grpc
def test_a_killed_rank_fails_live_requests_and_ends_every_process(slow_model):
    with (
        cluster(*slow_model, "-pp", 3, *DEADLINE, nodes=3) as (leader, (middle, last)),
        endless(leader) as whole,
        endless(leader, stream=True) as streamed,
    ):
        leader.wait_for_load(running=2)
        wait_for_steps(leader)
        middle.process.kill()
        middle.process.wait()
        assert "engine failed" in Reply.of(streamed.getresponse()).events()[-1]["error"]["message"]
        assert "engine failed" in Reply.of(whole.getresponse()).error(500)["message"]
        for node in leader, last:
            assert_fails(node, "lost rank 1 (node 1): the connection closed")


@pytest.mark.grpc
@pytest.mark.parametrize("victim", [0, 1])
def test_an_idle_node_notices_that_the_other_was_killed(victim):
    with cluster("llama", *TP, *DEADLINE) as (leader, [follower]):
        nodes = [leader, follower]
        nodes[victim].process.kill()
        nodes[victim].process.wait()
        assert_fails(nodes[1 - victim], f"lost rank {victim} (node {victim})")


@pytest.mark.grpc
@pytest.mark.parametrize("victim", [0, 1])
def test_a_frozen_node_is_given_up_and_exits_when_it_thaws(slow_model, victim):
    with (
        cluster(*slow_model, *PP, "--heartbeat-timeout", 3) as (leader, [follower]),
        endless(leader) as request,
    ):
        wait_for_steps(leader)
        nodes = [leader, follower]
        nodes[victim].process.send_signal(signal.SIGSTOP)
        assert_fails(nodes[1 - victim], f"lost rank {victim} (node {victim}): no heartbeat for 3 s")
        nodes[victim].process.send_signal(signal.SIGCONT)
        assert "engine failed" in Reply.of(request.getresponse()).error(500)["message"]
        assert_fails(nodes[victim])


@pytest.mark.grpc
def test_a_signal_to_any_node_lets_live_requests_finish(slow_model):
    flags = *PP, *DEADLINE, "--max-num-seqs", 1, "--shutdown-timeout", PATIENCE
    with cluster(*slow_model, *flags) as (leader, [follower]), endless(leader) as blocker:
        leader.wait_for_load(running=1)
        with endless(leader, max_tokens=5) as queued:
            leader.wait_for_load(running=1, waiting=1)
            follower.process.send_signal(signal.SIGTERM)
            wait_for(lambda: leader.get("/health").status == 503, "the leader to go unready")
            blocker.close()
            assert Reply.of(queued.getresponse()).json()["usage"]["completion_tokens"] == 5
        assert leader.process.wait(PATIENCE) == 0


@needs_simulator
@pytest.mark.parametrize(
    ("injection", "cause"),
    [
        ("rank-lost", r"engine failed: rank \d: "),
        ("rank-stall", r"ranks? [\d, ]+ stalled: no layer"),
    ],
    ids=["lost", "stalled"],
)
def test_a_gpu_that_fails_in_a_collective_ends_the_server(tmp_path, injection, cause):
    trigger = tmp_path / "now"
    flags = *TP, "--heartbeat-timeout", 3
    with on_gpu("llama", *flags, devices=2, inject=f"{injection}:@{trigger}") as server:
        server.complete([5], max_tokens=1)
        trigger.touch()
        assert (
            "engine failed" in server.post("/v1/completions", {"prompt": [6]}).error(500)["message"]
        )
        server.wait_for_log(cause)
        assert_fails(server)


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ("-tp 4 --nnodes 3", {}, "--nnodes is 3, but it must divide -tp times -pp, which is 4"),
        ("-tp 2", {"LWS_GROUP_SIZE": 4}, "LWS_GROUP_SIZE is 4, but it must divide"),
        ("-tp 2", {"LWS_GROUP_SIZE": "two"}, "LWS_GROUP_SIZE must be a whole number"),
        ("-tp 2 --nnodes 2 --node-rank 2", {}, "--node-rank is 2, but it must be below --nnodes"),
        ("--headless", {}, "--headless needs a --node-rank above 0"),
    ],
)
def test_nodes_that_make_no_sense_are_refused(flags, variables, message):
    assert message in refusal("llama", *flags.split(), **environment(**variables))


def test_a_taken_master_port_is_refused_before_loading():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = refusal("llama", *TP, "--nnodes", 2, "--master-port", taken.getsockname()[1])
    assert "choose another --master-port" in line


@needs_simulator
def test_too_few_gpus_are_refused_with_what_would_work():
    line = refusal("llama", *TP, *PP, runner=simulator(devices=2))
    assert "needs 4 GPUs on this node, which has 2" in line
    assert "--nnodes 2" in line
