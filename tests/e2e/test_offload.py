"""Experts in host memory, on the simulated GPU."""

import re

import pytest

from tests.support.fixture_oracle import assert_agrees
from tests.support.server import copy_model, refusal
from tests.support.simulator import needs_simulator, on_gpu, simulator

REQUEST = {
    "prompt": list(range(5, 25)),
    "max_tokens": 6,
    "ignore_eos": True,
    "seed": 1,
    "logprobs": 3,
}
OFFLOAD = "--offload-experts", "--expert-cache-bytes"


def smallest_cache(model, *flags):
    line = refusal(model, "--device", "cuda", *flags, *OFFLOAD, 1, runner=simulator())
    return re.search(r"must hold one layer's experts: at least (\d+)", line)[1]


def assert_some_are_left_out(server):
    cached, experts = re.search(r"caches (\d+) of (\d+) experts", server.log()).groups()
    assert int(cached) < int(experts)


@needs_simulator
@pytest.mark.parametrize("model", ["gpt_oss", "qwen2_moe"])
def test_an_offloaded_model_agrees_with_transformers(model):
    flags = *OFFLOAD, smallest_cache(model), "--max-logprobs", 500
    with on_gpu(model, *flags, "--max-num-batched-tokens", 16) as server:
        assert_some_are_left_out(server)
        assert_agrees(server, model)


@needs_simulator
def test_a_seeded_request_has_the_bits_of_resident_experts():
    model, flags = "qwen3_moe_mixed", ("--expert-quantization", "w4a16")
    with on_gpu(model, *flags) as server:
        expected = server.complete(**REQUEST)["choices"]
    with on_gpu(model, *flags, *OFFLOAD, smallest_cache(model, *flags), seed=2) as server:
        assert_some_are_left_out(server)
        server.complete(REQUEST["prompt"], max_tokens=3)  # leaves other experts in the cache
        assert server.complete(**REQUEST)["choices"] == expected


@needs_simulator
def test_ranks_offload_the_experts_that_they_hold():
    flags = "-tp", 2, "--enable-expert-parallel"
    cache = smallest_cache("olmoe")  # whole experts, of which a rank has half
    with on_gpu(
        "olmoe", *flags, *OFFLOAD, int(cache) // 2, "--max-logprobs", 500, devices=2
    ) as server:
        assert_some_are_left_out(server)
        assert_agrees(server, "olmoe")


@needs_simulator
def test_a_model_that_does_not_fit_on_the_gpu_is_served(tmp_path):
    sizes = {"num_hidden_layers": 24, "num_experts": 64, "intermediate_size": 256}
    model = copy_model("olmoe", tmp_path, **sizes)
    flags = "--load-format", "dummy", "--max-num-batched-tokens", 8, "--max-num-seqs", 1
    gpu = {"memory": "112M", "checks": 0}
    assert "memory" in refusal(model, "--device", "cuda", *flags, runner=simulator(**gpu))
    with on_gpu(model, *flags, "--offload-experts", **gpu) as server:
        assert_some_are_left_out(server)
        reply = server.complete([5, 6], max_tokens=2, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 2


@needs_simulator
@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("llama", ["--offload-experts"], "this model has no experts"),
        ("olmoe", [*OFFLOAD, "1T"], "--expert-cache-bytes is 1.0 TiB, but only"),
    ],
)
def test_what_the_gpu_cannot_do_is_refused(model, flags, cause):
    assert cause in refusal(model, "--device", "cuda", *flags, runner=simulator())


def test_the_flags_need_a_gpu_and_each_other():
    assert "needs a GPU" in refusal("olmoe", "--device", "cpu", "--offload-experts")
    assert "needs --offload-experts" in refusal("olmoe", "--expert-cache-bytes", "1M")
