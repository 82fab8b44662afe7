"""The flags, metrics and trace of models with experts."""

import json
import re
import resource
import signal
from collections import Counter

import pytest

from tests.support.server import MODELS, Server, copy_model, refusal, scores

MODEL = "olmoe"
CONFIG = json.loads((MODELS / MODEL / "config.json").read_text())
LAYERS = CONFIG["num_hidden_layers"]
PROMPT = list(range(5, 45))


def scores_with(model, *flags):
    with Server(model, *flags) as server:
        return scores(server)


def read_trace(path):
    header, *tokens = map(json.loads, path.read_text().splitlines())
    return header, tokens


def expert_metric(server, name, layer):
    return server.metric(name, prefix="sluice_expert_", layer=layer)


def test_the_metrics_are_the_sums_of_the_trace(tmp_path):
    trace = tmp_path / "trace é.jsonl"
    with Server("qwen3_moe", "--expert-trace", trace, "--max-num-batched-tokens", 16) as server:
        server.complete(PROMPT, max_tokens=5, ignore_eos=True)
        header, tokens = read_trace(trace)
        assert (header["format"], header["version"]) == ("sluice-expert-trace", 1)
        assert list(Counter(token["step"] for token in tokens).values()) == [16, 16, 8, 1, 1, 1, 1]
        assert any(layer["experts"] for layer in header["layers"])

        for index, layer in enumerate(header["layers"]):
            steps = [Counter() for _ in range(7)]
            for token in tokens:
                chosen = token["experts"][index]
                assert len(set(chosen) & set(range(layer["experts"]))) == layer["active"]
                steps[token["step"]].update(chosen)
            if total := sum(steps, Counter()):
                expected = {
                    "tokens_total": total.total(),
                    "reads_total": sum(map(len, steps)),
                    "busiest_tokens_total": sum(max(step.values()) for step in steps),
                    "imbalance_ratio": max(total.values()) * layer["experts"] / total.total(),
                }
                found = {name: expert_metric(server, name, index) for name in expected}
                assert found == pytest.approx(expected)


def test_without_a_trace_the_last_layer_routes_only_rows_that_give_logits(tmp_path):
    request = {"prompt": PROMPT, "max_tokens": 3, "ignore_eos": True, "seed": 1, "logprobs": 2}
    with Server(MODEL, "--active-experts", 2) as server:
        plain = server.complete(**request)["choices"]
        assert expert_metric(server, "tokens_total", 0) == 2 * (len(PROMPT) + 2)
        assert expert_metric(server, "tokens_total", LAYERS - 1) == 2 * 3
    with Server(MODEL, "--active-experts", 2, "--expert-trace", tmp_path / "trace") as server:
        assert server.complete(**request)["choices"] == plain


def test_a_trace_that_runs_out_of_room_ends_whole_and_serving_goes_on(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    trace = tmp_path / "trace"
    with Server(MODEL, "--expert-trace", trace, preexec_fn=limit_files) as server:
        reply = server.complete([5], max_tokens=200, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 200
        assert server.log().count("the expert trace ends here") == 1
    assert 10 < len(read_trace(trace)[1]) < 200


def test_active_experts_mean_the_same_as_a_flag_and_in_both_configs(tmp_path):
    active = [1] + [2] * (LAYERS - 1)
    settings = tmp_path / "sluice.yaml"
    settings.write_text(f"active-experts: {active}\n")
    expected = scores_with(copy_model(MODEL, tmp_path / "model", num_experts_per_tok=active))
    assert scores_with(MODEL, "--active-experts", ",".join(map(str, active))) == expected
    assert scores_with(MODEL, "--config", settings) == expected
    assert scores_with(MODEL) != expected


@pytest.mark.parametrize(
    ("flags", "experts", "attention"),
    [
        (["--expert-quantization", "w2a16"], "int2", "bf16"),
        (["-q", "w8a16", "--expert-quantization", "mxfp4"], "e2m1", "int8"),
        (["-q", "w4a16", "--expert-quantization", "none"], "bf16", "int4"),
        (["-q", "w4a16"], "int4", "int4"),
    ],
)
def test_experts_have_a_format_of_their_own(flags, experts, attention):
    with Server(MODEL, "--load-format", "dummy", *flags) as server:
        assert len(scores(server)) == len(PROMPT) - 1
        assert re.search(rf" x \S*expert_down\S* \[{experts}", server.log())
        assert re.search(rf" x q_proj\S* \[{attention}", server.log())


@pytest.mark.parametrize(
    ("model", "flag", "value", "cause"),
    [
        ("llama", "--expert-quantization", "w4a16", "this model has no experts"),
        ("llama", "--active-experts", "2", "this model has no experts"),
        ("llama", "--expert-trace", "unused", "this model has no experts"),
        (MODEL, "--expert-quantization", "q4", "does not know 'q4'"),
        (MODEL, "--active-experts", "2,,1", "must be"),
        (MODEL, "--active-experts", "0", "must be"),
        (MODEL, "--active-experts", "32", "asks for 32, but a token has only"),
        (MODEL, "--active-experts", "1," * 8 + "1", f"one for each of the {LAYERS} layers"),
        (MODEL, "--expert-trace", "missing/trace", "cannot be written: No such file"),
    ],
)
def test_a_bad_flag_is_refused_by_name(model, flag, value, cause):
    line = refusal(model, flag, value)
    assert flag in line
    assert cause in line


def test_a_trace_overwrites_nothing(tmp_path):
    trace = tmp_path / "trace"
    trace.write_text("precious")
    assert "exists already" in refusal(MODEL, "--expert-trace", trace)
    assert trace.read_text() == "precious"
