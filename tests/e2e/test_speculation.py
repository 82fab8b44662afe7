"""Speculative decoding gives the same bits, and says in its metrics what it guessed."""

import json
import re

import pytest

from tests.e2e.test_exactness import REQUESTS, all_at_once, one_by_one
from tests.support.server import MODELS, ROOT, Server, refusal
from tests.support.simulator import needs_any_gpu, on_any_gpu

REPETITIVE = {"prompt": [7] * 20, "max_tokens": 30, "logit_bias": {7: 100}, "seed": 0}


def config(**keys):
    return "--speculative-config", json.dumps(keys)


def always(**keys):
    """Guesses would otherwise depend on timing, and a tiny model's are seldom worth making."""
    return config(adaptive=False, num_speculative_tokens=4, **keys)


def counts(server):
    """Drafts, the guesses in them, and those accepted."""
    names = ("drafts", "draft_tokens", "accepted_tokens")
    return tuple(server.metric(f"spec_decode_num_{name}_total") for name in names)


@pytest.fixture(scope="module")
def plain(server):
    return one_by_one(server)


@pytest.mark.parametrize(
    "flags",
    [
        always(method="ngram", prompt_lookup_min=1),
        always(method="suffix"),
        always(model=str(MODELS / "llama"), quantization="w8a16"),
        (*always(method="suffix"), "-pp", 2),
    ],
    ids=["ngram", "suffix", "draft_model", "pipeline"],
)
def test_answers_are_the_same_bits(flags, plain):
    with Server("llama", *flags, "--threads", 1) as server:
        assert all_at_once(server) == plain
        assert server.complete(**REQUESTS[1])["choices"] == plain[1]
        _, guesses, accepted = counts(server)
        assert 0 < accepted < guesses
        server.wait_until_idle()


def test_answers_are_the_same_bits_under_tensor_parallelism():
    """Shards add in another order than one device does, so the layout has its own baseline."""
    layout = "-tp", 2, "--threads", 1
    with Server("llama", *layout) as server:
        expected = all_at_once(server)
    guessing = always(model=str(MODELS / "llama"), quantization="w8a16")
    with Server("llama", *layout, *guessing) as server:
        assert all_at_once(server) == expected
        assert counts(server)[2] > 0


@pytest.mark.parametrize("draft", ["llama", "qwen2"])
def test_adaptive_drafts_change_nothing_either(draft, plain):
    with Server("llama", "--spec-model", MODELS / draft, "--spec-tokens", 3) as server:
        assert all_at_once(server) == plain
        assert "speculating by draft_model, with up to 3 guesses" in server.log()


def test_a_draft_model_draws_the_targets_random_numbers():
    with Server("llama", *always(model=str(MODELS / "llama"))) as server:
        server.complete([5, 6], max_tokens=21, ignore_eos=True, temperature=2, presence_penalty=1)
        assert counts(server) == (4, 16, 16)


def test_metrics_and_stop_strings(server):
    with Server("llama", *always(method="ngram")) as guessing:
        assert counts(guessing) == (0, 0, 0)
        guessing.complete(**REPETITIVE)
        assert counts(guessing) == (6, 23, 23)
        by_place = "spec_decode_num_accepted_tokens_per_pos_total"
        assert [guessing.metric(by_place, position=i) for i in range(4)] == [6, 6, 6, 5]
        exported = re.findall(r"# TYPE (vllm:spec\S+)", guessing.get("/metrics").body.decode())
        documented = re.findall(r"\| `(vllm:spec\w+)`", (ROOT / "docs/speculation.md").read_text())
        assert sorted(exported) == sorted(documented)

        # The string ends in the middle of a draft.
        request = REPETITIVE | {"prompt": [64] * 20, "logit_bias": {64: 100}, "stop": "aaa"}
        expected, reply = (each.complete(**request, logprobs=1) for each in (server, guessing))
        assert reply["choices"] == expected["choices"]
        assert reply["usage"]["completion_tokens"] == 3


@needs_any_gpu
@pytest.mark.parametrize("target, draft", [("cuda", "cpu"), ("cpu", "cuda:0"), ("cuda", "auto")])
def test_the_draft_model_may_sit_on_another_device(target, draft):
    request = REQUESTS[2] | {"prompt": [5, 6, 7], "max_tokens": 12, "temperature": 0.3}
    flags = "--device", target, "--max-model-len", 64
    with on_any_gpu("llama", *flags) as server:
        expected = server.complete(**request)["choices"]
    guessing = always(model=str(MODELS / "llama"), device=draft, max_model_len=64)
    with on_any_gpu("llama", *flags, *guessing) as server:
        assert server.complete(**request)["choices"] == expected
        assert counts(server)[2] > 0


@pytest.mark.parametrize(
    "keys, method",
    [({"method": "mtp"}, "mtp"), ({"model": "org/EAGLE3-Llama", "moe_backend": "x"}, "eagle")],
)
def test_a_missing_method_gives_a_notice(keys, method):
    with Server("llama", *config(num_speculative_tokens=2, **keys)) as server:
        assert server.complete(**REPETITIVE)["usage"]["completion_tokens"] == 30
        assert re.search(f"--speculative-config has no effect: .* not '{method}'", server.log())
        assert b"spec_decode" not in server.get("/metrics").body


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"num_speculative_tokens": 0}, "num_speculative_tokens must be"),
        ({"method": ["ngram"]}, "method takes one value"),
        ({"method": "ngram", "prompt_lookup_min": 3, "prompt_lookup_max": 2}, "must not exceed"),
        ({"method": "draft_model"}, "needs a model"),
        ({"model": str(MODELS / "llama"), "device": "tpu"}, "device must be"),
        ({"model": str(MODELS)}, "config.json"),
    ],
)
def test_a_bad_config_is_refused(keys, complaint):
    line = refusal("llama", *config(**keys))
    assert "--speculative-config" in line and complaint in line
