"""On simulated GPUs: a real chat model against the CPU, and every fixture on every card."""

import pytest

from tests.support.fixture_oracle import ROUNDING, assert_served_faithfully
from tests.support.server import Server
from tests.support.simulator import needs_simulator, on_gpu

pytestmark = needs_simulator

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is the capital of France?"},
]
# The GPU rounds the inputs of every product to bf16, and the CPU keeps them in f32.
TOLERANCE = 0.15


def reply(server):
    options = {"temperature": 0, "max_tokens": 8, "logprobs": True, "top_logprobs": 5, "seed": 0}
    return server.chat(MESSAGES, **options)["choices"][0]


def test_agrees_with_the_cpu():
    with Server(MODEL, "--device", "cpu") as server:
        expected = reply(server)
    with on_gpu(MODEL, "--max-model-len", 256, arch="sm_90a", checks=0) as server:
        got = reply(server)

    assert "Paris" in got["message"]["content"]
    assert got["message"] == expected["message"]
    pairs = zip(got["logprobs"]["content"], expected["logprobs"]["content"], strict=True)
    errors = [
        abs(ours["logprob"] - theirs["logprob"])
        for position, reference in pairs
        for ours, theirs in zip(position["top_logprobs"], reference["top_logprobs"], strict=True)
    ]
    print(f"largest difference in {len(errors)} logprobs: {max(errors):.4f}")
    assert max(errors) < TOLERANCE


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"])
@pytest.mark.parametrize("name", ROUNDING)
def test_every_fixture_on_every_card(name, arch):
    assert_served_faithfully(name, arch)
