"""The flags that order the queue and size the steps, as the trace of steps shows them."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.support.server import Server, refusal


def slices(trace, track):
    events = json.loads(trace.read_text())
    [tid] = [e["tid"] for e in events if e["ph"] == "M" and e["args"]["name"] == track]
    return [event for event in events if event["ph"] == "X" and event["tid"] == tid]


def endless(server):
    request = {"prompt": [5], "max_tokens": 100_000, "ignore_eos": True}
    return server.begin("POST", "/v1/completions", request)


@pytest.mark.parametrize(
    "policy, order",
    [("fcfs", [30, 10, 20]), ("priority", [20, 30, 10]), ("shortest", [20, 10, 30])],
)
def test_the_policy_orders_the_queue(policy, order, slow_model, tmp_path):
    trace = tmp_path / "steps.json"
    flags = "--scheduling-policy", policy, "--max-num-seqs", 1, "--trace-steps", trace
    with Server(*slow_model, *flags) as server, ThreadPoolExecutor(3) as pool:
        blocker = endless(server)
        server.wait_for_load(1)
        replies = []
        for length, priority in (30, 0), (10, 0), (20, -1):
            # Each claims more work than ageing can make up for, and stops at its first token.
            claim = {"max_tokens": 4000 * length, "ignore_eos": True, "priority": priority}
            stop = {"logit_bias": {64: 100}, "stop": "a"}
            replies.append(pool.submit(server.complete, [length] * length, **claim, **stop))
            server.wait_for_load(1, len(replies))
        blocker.close()
        assert [reply.result()["usage"]["prompt_tokens"] for reply in replies] == [30, 10, 20]
    sizes = [step["args"]["tokens"] for step in slices(trace, "executor")]
    assert [size for size in sizes if size > 1] == order


def test_a_target_shrinks_only_the_steps_that_a_stream_waits_for(slow_model, tmp_path):
    """No machine takes 64 tokens through this model in a millisecond on one thread."""
    trace = tmp_path / "steps.json"
    folder, *flags = slow_model
    flags += ["--hf-overrides.intermediate_size", 4096, "--inter-token-target", 0.001]
    with Server(folder, *flags, "--trace-steps", trace) as server:
        server.complete([6] * 128, max_tokens=1)
        stream = endless(server)
        server.wait_for_load(1)
        server.complete([7] * 128, max_tokens=1)
        stream.close()
    sizes = [step["args"]["tokens"] for step in slices(trace, "executor")]
    assert sizes[:2] == [64, 64]
    assert 1 < max(sizes[3:]) < 64


def test_the_trace_has_every_step_and_phase(tmp_path):
    trace = tmp_path / "steps.json"
    guessing = "--speculative-config", '{"method": "ngram", "adaptive": false}'
    with Server("llama", "--trace-steps", trace, *guessing, "--spec-tokens", 3) as server:
        server.complete([7] * 20, max_tokens=6, logit_bias={7: 100})
    steps, phases = slices(trace, "executor"), slices(trace, "step loop")
    assert [(step["name"], step["args"]["tokens"], step["args"]["guesses"]) for step in steps] == [
        ("prefill", 20, 0),
        ("verify", 4, 3),
        ("decode", 1, 0),
    ]
    assert [phase["name"] for phase in phases] == ["schedule", "submit", "collect", "deliver"] * 3
    for track in steps, phases:
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in pairwise(track))


def test_a_trace_that_cannot_be_written_stops_the_start(tmp_path):
    line = refusal("llama", "--trace-steps", tmp_path / "missing/steps.json")
    assert "--trace-steps" in line and "No such file" in line
