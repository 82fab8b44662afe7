"""Holds a model that is spread over simulated GPUs against the same model on one."""

from functools import cache

import numpy as np

from tests.support.fixture_oracle import ROUNDING, assert_agrees
from tests.support.simulator import on_gpu

PROMPT = [(400 - 37 * i) % 401 for i in range(21)]  # with tokens of every shard

TP2, TP4, PP2 = "-tp 2", "-tp 4", "-pp 2"
WHOLE_EXPERTS = "--enable-expert-parallel"
INT4 = "-q w4a16:group=32,zero-points"


def on_gpus(model, flags):
    small = "--max-num-batched-tokens", 160, "--kv-cache-memory-bytes", "1M"
    return on_gpu(model, "--max-logprobs", 500, *small, *flags.split(), devices=4)


def generate(server, prompts):
    """Each prompt's greedy continuation, and the logprobs of both."""
    options = {"temperature": 0, "seed": 0, "ignore_eos": True, "return_token_ids": True}
    choices = server.complete(prompts, max_tokens=4, echo=True, logprobs=0, **options)["choices"]
    return [(c["token_ids"], c["logprobs"]["token_logprobs"][1:]) for c in choices]


@cache
def on_one_gpu(model, scheme):
    with on_gpus(model, scheme) as server:
        return generate(server, [PROMPT])[0]


def assert_layout_agrees(model, scheme, layout):
    expected_tokens, expected = on_one_gpu(model, scheme)
    with on_gpus(model, f"{scheme} {layout}") as server:
        assert "rank 1 holds" in server.log()
        [(tokens, logprobs)] = generate(server, [PROMPT])
        largest = np.abs(np.subtract(logprobs, expected)).max()
        print(f"{layout}: logprobs differ from one GPU's by up to {largest:.2g}")
        assert tokens == expected_tokens
        # Stages change no bit. Shards' sums may tip an activation to the next 16-bit value.
        assert largest <= (0 if layout == PP2 else 0.02)
        # An exact step gives the same bits in a batch, and so with other sizes of message.
        assert generate(server, [PROMPT[:5], PROMPT])[1] == (tokens, logprobs)
        if model in ROUNDING and not scheme:
            assert_agrees(server, model)  # with transformers, in a step that is not exact
