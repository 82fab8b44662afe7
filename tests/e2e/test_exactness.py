"""A request's tokens and logprobs are the same bits however the server came to compute them."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Server

COLD = ["--no-enable-prefix-caching"]


def make_requests():
    rng = random.Random(0)
    shared = rng.choices(range(3, 400), k=70)
    requests = []
    for index in range(12):
        request = {
            "prompt": shared[: rng.randrange(70)]
            + rng.choices(range(3, 400), k=rng.randrange(1, 60)),
            "max_tokens": 100,
            "ignore_eos": True,
            "seed": index,
            "logprobs": 3,
            "return_token_ids": True,
        }
        styles = [
            {"temperature": 0},
            {"top_p": 0.9, "n": 2},
            {"repetition_penalty": 1.3, "frequency_penalty": 0.5, "presence_penalty": 0.5},
            {"echo": True, "top_k": 30},
        ]
        requests.append(request | styles[index % len(styles)])
    return requests


REQUESTS = make_requests()


def one_by_one(server):
    return [server.complete(**request)["choices"] for request in REQUESTS]


def all_at_once(server):
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        return [reply["choices"] for reply in pool.map(lambda r: server.complete(**r), REQUESTS)]


@pytest.fixture(scope="module", params=["llama", "qwen2", "gpt2", "qwen2_moe"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def alone(model):
    with Server(model, *COLD, "--threads", 1, "--max-num-seqs", 1) as server:
        return one_by_one(server)


def test_batched_and_then_cached(model, alone):
    with Server(model) as server:
        assert all_at_once(server) == alone
        hits = server.metric("prefix_cache_hits_total")
        assert one_by_one(server) == alone
        assert server.metric("prefix_cache_hits_total") > hits


def test_chunked_on_more_threads(model, alone):
    with Server(model, *COLD, "--max-num-batched-tokens", 7, "--threads", 3) as server:
        assert all_at_once(server) == alone


def test_preempted(model, alone):
    """The pool holds about two of the sequences, and one request brings eight."""
    pool = 60_000 if "qwen2" in model else 160_000  # their sliding layers hold little
    with Server(model, "--max-model-len", 256, "--kv-cache-memory-bytes", pool) as server:
        assert all_at_once(server) == alone
        prompts = [request["prompt"] for request in REQUESTS[:8]]
        apart = [server.complete(**REQUESTS[2] | {"prompt": p})["choices"][0] for p in prompts]
        before = server.metric("num_preemptions_total")
        crowd = server.complete(**REQUESTS[2] | {"prompt": prompts})
        assert server.metric("num_preemptions_total") > before
        assert [choice | {"index": 0} for choice in crowd["choices"]] == apart
        assert crowd["usage"]["completion_tokens"] == 800
        server.wait_until_idle()


def test_a_prompt_too_large_for_the_pool_blocks_nobody():
    with Server("llama", "--kv-cache-memory-bytes", 160_000) as server:
        limit = server.get("/v1/models").json()["data"][0]["max_model_len"]
        assert limit < 2000
        server.post("/v1/completions", {"prompt": [5] * 2000}).error(400)
        largest = server.complete([5] * (limit - 1), max_tokens=1)
        assert largest["usage"]["total_tokens"] == limit
