"""How the server finds a GPU, fills it, drives it and loses it."""

import json
import re
from collections import Counter

import pytest

from tests.support.server import PATIENCE, Reply, Server, copy_model, refusal
from tests.support.simulator import launched_kernels, needs_simulator, on_gpu, simulator

pytestmark = needs_simulator

MIB = 1 << 20


def test_auto_takes_a_gpu_and_cpu_leaves_it():
    with Server("llama", runner=simulator(arch="sm_90a")) as server:
        assert "weights on gpusim sm_90a (sm_90, " in server.log()
        assert server.chat("Hi", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
    with Server("llama", "--device", "cpu", runner=simulator()) as server:
        assert "weights on CPU" in server.log()
        assert "because" not in server.log()


@pytest.mark.parametrize(
    "runner, reason",
    [
        (simulator(driver=0), "no NVIDIA driver was found"),
        (simulator(devices=0), "no NVIDIA GPU is visible"),
        ((), "(no|the) NVIDIA "),  # NVIDIA's own runtime, from which any GPU is hidden
    ],
)
def test_without_a_gpu_auto_says_why_and_cuda_fails(runner, reason):
    with Server("llama", runner=runner) as server:
        assert re.search(f"running on the CPU, because {reason}", server.log())
    line = refusal("llama", "--device", "cuda", runner=runner)
    assert re.match(f"sluice: --device cuda: {reason}", line)


def pool_bytes(*flags, memory):
    with on_gpu("llama", *flags, memory=memory) as server:
        amount, unit = re.search(r"KV cache: (\S+) (\w+)", server.log()).groups()
    return float(amount) * {"KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}[unit]


def test_the_pool_takes_what_is_left_of_the_share():
    half = pool_bytes("--gpu-memory-utilization", 0.5, memory="1000M")
    assert 400 * MIB < half < 500 * MIB
    assert pool_bytes(memory="1000M") == pytest.approx(half + 420 * MIB, abs=MIB)
    assert pool_bytes("--kv-cache-memory-bytes", "1M", memory="1000M") == MIB


def test_a_share_too_small_names_the_flag():
    line = refusal("llama", "--gpu-memory-utilization", 0.001, runner=simulator(memory="1G"))
    assert "raise --gpu-memory-utilization" in line


def test_weights_too_large_for_the_gpu(tmp_path):
    folder = copy_model("llama", tmp_path, vocab_size=1 << 18, hidden_size=1024)
    line = refusal(folder, "--load-format", "dummy", runner=simulator(memory="256M"))
    assert "does not fit" in line


@pytest.mark.parametrize(
    "injection, cause",
    [
        ("oom:1", "out of GPU memory"),
        ("oom:20", "out of GPU memory"),
        ("host-oom:1", "out of pinned host memory"),
        ("launch:1", "cudaErrorLaunchOutOfResources"),
    ],
)
def test_a_failure_while_starting_is_one_line(injection, cause):
    assert cause in refusal("llama", runner=simulator(inject=injection))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_every_kernel_that_serves_was_checked_at_start_up(arch, tmp_path):
    def launched(*prompts):
        report = tmp_path / "report.json"
        with on_gpu("llama", arch=arch, sms=2, checks=0, report=report) as server:
            for seed, prompt in enumerate(prompts):
                server.complete(prompt, max_tokens=2, logprobs=2, seed=seed or None)
        return launched_kernels(json.loads(report.read_text()))

    assert launched([5] * 600, [6] * 300, [7] * 40, [[8]] * 20) == launched()


def test_the_portable_kernels_serve_on_request_or_if_wgmma_rounds_otherwise(tmp_path):
    def serve(*flags, **options):
        report = tmp_path / "report.json"
        options |= {"arch": "sm_90a", "sms": 2, "checks": 0, "report": report}
        with on_gpu("llama", *flags, **options) as server:
            reply = server.complete(list(range(5, 145)), max_tokens=3, logprobs=2, seed=1)
            warned = "serving with the portable kernels" in server.log()
        kernels = launched_kernels(json.loads(report.read_text()))
        return reply["choices"], warned, any("wgmma" in name for name in kernels)

    choices, warned, by_wgmma = serve()
    assert by_wgmma and not warned
    assert serve("--portable-kernels") == (choices, False, False)
    assert serve(inject="wgmma:1") == (choices, True, True)


def test_the_quick_check_reaches_cublaslts_nvfp4(tmp_path):
    report = tmp_path / "report.json"
    flags = "--quantization", "nvfp4", "--max-num-batched-tokens", 8  # too few for any other step
    with on_gpu("llama", *flags, arch="sm_100a", checks=0, report=report) as server:
        assert "cuBLASLt's NVFP4" in server.log()
    assert any("repack_weight" in name for name in launched_kernels(json.loads(report.read_text())))


def calls_to_generate(tokens, report, *flags):
    with on_gpu("llama", *flags, report=report) as server:
        server.complete([5, 6, 7], max_tokens=tokens, ignore_eos=True, logprobs=2, top_p=0.9)
    return Counter(json.loads(report.read_text())["calls"])


@pytest.mark.parametrize("eager", [False, True])
def test_what_a_decode_step_asks_of_the_gpu(tmp_path, eager):
    steps = 5
    flags = [f"--{'' if eager else 'no-'}enforce-eager"]
    before = calls_to_generate(2, tmp_path / "short.json", *flags)
    extra = calls_to_generate(2 + steps, tmp_path / "long.json", *flags) - before
    print({name: count / steps for name, count in extra.items()})

    assert extra["copies_to_device"] == extra["copies_to_host"] == steps
    assert extra["bytes_to_device"] < 10_000 * steps  # mostly attention's tasks, 48 bytes each
    assert extra["bytes_to_host"] < 128 * steps
    if not eager:
        assert extra["cudaGraphLaunch"] == steps
    called = {name for name in extra if name.startswith("cuda")}
    launch = "cudaLaunchKernelExC" if eager else "cudaGraphLaunch"
    assert called == {launch, "cudaMemcpyAsync", "cudaEventRecord", "cudaEventSynchronize"}


@pytest.mark.parametrize(
    "kind, cause",
    [("fault", "cudaErrorIllegalAddress"), ("launch", "cudaErrorLaunchOutOfResources")],
)
def test_a_fault_fails_live_requests_and_the_process(tmp_path, kind, cause):
    trigger = tmp_path / "now"
    body = {"prompt": [5, 6], "max_tokens": 2000, "ignore_eos": True}
    with on_gpu("llama", inject=f"{kind}:@{trigger}") as server:
        whole = server.begin("POST", "/v1/completions", body)
        streamed = server.begin("POST", "/v1/completions", body | {"stream": True})
        server.wait_for_load(2)
        trigger.touch()
        assert "engine failed" in Reply.of(whole.getresponse()).error(500)["message"]
        assert b"engine failed" in streamed.getresponse().read()
        assert server.process.wait(PATIENCE) == 1
        assert re.search(rf"sluice: the engine failed: .*{cause}\)\n$", server.log())
