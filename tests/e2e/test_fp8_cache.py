"""--kv-cache-dtype fp8, against transformers with keys and values that PyTorch rounded."""

import re

import pytest

from tests.e2e.test_exactness import COLD, all_at_once, one_by_one
from tests.support.evaluation import (
    assert_like_transformers,
    evaluate,
    llama_with_kv_scales,
    run_eval,
    write_text,
)
from tests.support.server import MODELS, Server
from tests.support.simulator import needs_simulator, simulator

LLAMA = MODELS / "llama"
FP8 = ["--kv-cache-dtype", "fp8"]


@pytest.fixture
def text(tmp_path):
    return "--text", write_text(tmp_path), "--device", "cpu"


def test_without_scales(text):
    report = evaluate(LLAMA, *text, *FP8, "--baseline", LLAMA)
    assert_like_transformers(report, "fp8 cache", 5e-3, top1_agreement=0.03)


def test_a_checkpoints_scales_apply_only_to_fp8(text, tmp_path):
    scaled = llama_with_kv_scales(tmp_path / "model")
    report = evaluate(scaled, *text, "--kv-cache-dtype", "fp8_e4m3", "--baseline", scaled)
    assert_like_transformers(report, "scaled fp8 cache", 5e-3, top1_agreement=0.03)
    assert report["baseline_perplexity"] == evaluate(LLAMA, *text)["perplexity"]


@pytest.mark.parametrize("name", ["fp8_e5m2", "bfloat16"])
def test_other_types_are_refused_by_name(name, text):
    result = run_eval(LLAMA, *text, "--kv-cache-dtype", name)
    assert result.returncode == 1
    assert re.search(f"--kv-cache-dtype .*fp8_e4m3.*{name}", result.stderr)


def test_the_same_memory_holds_twice_the_tokens():
    def context(*flags):
        with Server("llama", "--kv-cache-memory-bytes", "128K", *flags) as server:
            return server.get("/v1/models").json()["data"][0]["max_model_len"]

    assert (context(), context(*FP8)) == (512, 1024)


def test_requests_stay_exact_when_batched_chunked_cached_and_preempted():
    with Server("llama", *FP8, *COLD, "--threads", 1, "--max-num-seqs", 1) as server:
        alone = one_by_one(server)
    scarce = ["--max-model-len", 256, "--kv-cache-memory-bytes", 50_000]
    with Server("llama", *FP8, *scarce, "--max-num-batched-tokens", 23) as server:
        assert all_at_once(server) == alone
        assert server.metric("num_preemptions_total") > 0
        assert server.metric("prefix_cache_hits_total") > 0


@needs_simulator
def test_the_simulated_gpu_agrees_with_the_cpu(text, tmp_path):
    """The baseline is the CPU's fp8 run, which a run without the scales is far from."""
    scaled = llama_with_kv_scales(tmp_path / "model")
    flags = [*text, *FP8, "--context", 64, "--chunks", 1]
    evaluate(scaled, *flags, "--save-logits", tmp_path / "logits")
    flags += ["--baseline", tmp_path / "logits"]
    unscaled = evaluate(LLAMA, *flags)
    on_gpu = evaluate(scaled, *flags, "--device", "cuda", runner=simulator(arch="sm_80"))
    assert "gpusim" in on_gpu["device"]
    assert on_gpu["kl_divergence"]["value"] < unscaled["kl_divergence"]["value"] / 20
