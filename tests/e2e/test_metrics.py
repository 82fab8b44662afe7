import re
from pathlib import Path

import pytest

from tests.support.server import ROOT, Server


def test_metrics_count_what_was_served():
    with Server("llama", "--served-model-name", 'a "b"') as server:
        prompt = list(range(100))
        server.complete(prompt, max_tokens=5, ignore_eos=True)
        reply = server.complete(prompt, logit_bias={64: 100}, stop="aaa")
        server.wait_until_idle()
        expected = {
            "prompt_tokens_total": 200,
            "generation_tokens_total": 8,
            "prefix_cache_queries_total": 200,
            "prefix_cache_hits_total": reply["usage"]["prompt_tokens_details"]["cached_tokens"],
            "num_preemptions_total": 0,
            "request_success_total": 2,
            "request_prompt_tokens_sum": 200,
            "request_generation_tokens_sum": 8,
            "request_max_num_generation_tokens_sum": 8,
            "time_to_first_token_seconds_count": 2,
            "inter_token_latency_seconds_count": 6,
            "e2e_request_latency_seconds_count": 2,
            "cache_config_info": 1,
        }
        labels = {"model_name": r"a \"b\"", "engine": 0}
        assert {name: server.metric(name, **labels) for name in expected} == expected
        for reason in ("stop", "length"):
            assert server.metric("request_success_total", finished_reason=reason) == 1
        server.post("/v1/completions", {})
        for code, count in {200: 2, 400: 1, 429: 0}.items():
            assert server.metric("requests_total", "sluice_", protocol="http", code=code) == count
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        resident = 1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1])
        assert server.metric("resident_memory_bytes", "process_") == pytest.approx(resident, 0.2)
        phases = [f"request_{name}_time_seconds_sum" for name in ("queue", "prefill", "decode")]
        assert (
            0 < sum(map(server.metric, phases)) < server.metric("e2e_request_latency_seconds_sum")
        )


def test_the_documented_metrics_are_the_exported_ones(server):
    reply = server.get("/metrics")
    assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
    exported = re.findall(r"^# TYPE (\S+)", reply.body.decode(), re.M)
    documented = re.findall(
        r"^\| `(?!sluice_expert)([\w:]+)`", (ROOT / "docs/metrics.md").read_text(), re.M
    )
    assert sorted(exported) == sorted(documented)
