"""Models rounded at load, served on a GPU: against the CPU, and for exactness."""

import numpy as np
import pytest

from tests.support.server import Server
from tests.support.simulator import needs_any_gpu, needs_simulator, on_any_gpu, on_gpu

pytestmark = needs_any_gpu

PROMPT = list(range(5, 41))


def answers(server, prompts):
    options = {"max_tokens": 3, "ignore_eos": True, "seed": 1, "echo": True, "logprobs": 0}
    choices = server.complete(prompts, **options)["choices"]
    return [choice["logprobs"]["token_logprobs"][1:] for choice in choices]


def distance(a, b):
    """Over the prompt, which is the same whatever is sampled."""
    scored = len(PROMPT) - 1
    return np.sqrt(np.mean(np.subtract(a[:scored], b[:scored]) ** 2))


def on_cpu(model, *flags):
    with Server(model, "--device", "cpu", "--no-int8-activations", *flags) as server:
        return answers(server, [PROMPT])[0]


# `share` is of the error that the format itself makes. A GPU keeps 16 bits between layers, and
# where inputs are rounded, that tips some of them to the next code.
@pytest.mark.parametrize(
    ("model", "scheme", "arch", "share"),
    [
        ("qwen3", "w4a16:zero-points", "sm_80", 0.2),
        ("gpt2", "fp6", "sm_90a", 0.2),
        ("llama", "w4a8", "sm_90a", 0.3),
        ("llama3", "fp8", "sm_89", 1),
        ("llama", "nvfp4", "sm_120a", 1),
        ("llama", "w4a4:group=32,outliers=16", "sm_89", 1),
    ],
)
def test_the_gpu_agrees_with_the_cpu_and_with_itself(model, scheme, arch, share):
    with on_any_gpu(model, "-q", scheme, "--max-num-batched-tokens", 20, arch=arch) as server:
        [alone] = answers(server, [PROMPT])
        assert answers(server, [PROMPT[:7], PROMPT])[1] == alone
    expected = on_cpu(model, "-q", scheme)
    assert distance(alone, expected) < share * distance(expected, on_cpu(model))


@needs_simulator
def test_w4a4_on_an_a100_takes_row_scales_but_in_the_sensitive_layers():
    with on_gpu("llama", "-q", "w4a4:rotation=64", arch="sm_80") as server:
        [alone] = answers(server, [PROMPT])
        assert answers(server, [PROMPT[:7], PROMPT])[1] == alone
        log = server.log()
    assert "q_proj/k_proj/o_proj/gate_proj/up_proj [int4, f16 scale per row" in log
    assert "v_proj/down_proj [int4, f16 scale per 32" in log
