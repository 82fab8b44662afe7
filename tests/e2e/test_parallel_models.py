"""Models spread over ranks, each layout once. Conformance and engine_test have the rest."""

import re
import shutil
import subprocess

import pytest

from tests.support.layouts import INT4, PP2, TP2, TP4, WHOLE_EXPERTS, assert_layout_agrees
from tests.support.server import BINARY, MODELS, PATIENCE, Server, copy_model
from tests.support.simulator import needs_simulator, simulator

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


@needs_simulator
@pytest.mark.parametrize(
    "model, scheme, layout",
    [
        ("llama", INT4, TP4),
        ("llama", INT4, PP2),
        ("gpt_oss", "", f"{TP2} {PP2}"),
        ("gpt_oss", "", f"{TP2} {WHOLE_EXPERTS}"),
    ],
)
def test_a_layout_agrees_with_one_gpu(model, scheme, layout):
    assert_layout_agrees(model, scheme, layout)


@needs_simulator
def test_an_act_order_checkpoint_agrees_with_one_gpu(tmp_path):
    shutil.copytree(MODELS.parent / "quantized/gptq_act_order", tmp_path, dirs_exist_ok=True)
    for path in (MODELS / "llama").glob("tokenizer*.json"):
        shutil.copy(path, tmp_path)
    assert_layout_agrees(tmp_path, "", TP2)


@needs_simulator
@pytest.mark.parametrize("layout", ["-tp 1", TP2])
def test_a_model_that_does_not_fit_is_refused_with_the_layouts_that_would(layout, tmp_path):
    """Its embedding takes 512 MiB, and is its head too, so stages alone would not help."""
    folder = copy_model("llama", tmp_path, vocab_size=1 << 18, hidden_size=1024)
    command = [*simulator(devices=2, memory="256M"), BINARY, "serve", folder, "--port", "0"]
    command += ["--load-format", "dummy", "--log-level", "error", *layout.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    assert re.fullmatch(r"sluice: .*does not fit.* work: -tp 4, -tp 4 -pp 2\n", result.stderr)


def resident_bytes(pattern, *arguments):
    with Server(*arguments) as server:
        found = re.findall(pattern + r"(\S+) (\w+) resident", server.log())
    return [float(amount) * UNITS[unit] for amount, unit in found]


@pytest.mark.parametrize(
    "model, layouts",
    [("llama3", [TP4, f"{TP2} {PP2}"]), ("qwen3_moe", [TP4, f"{TP4} {WHOLE_EXPERTS}"])],
)
def test_a_rank_holds_its_share_of_the_weights(model, layouts, tmp_path):
    """Neither the MLP's 11 groups nor an expert's 3 divide among the shards."""
    sizes = {"hidden_size": 256, "head_dim": 32, "num_attention_heads": 8, "num_key_value_heads": 4}
    sizes |= {"intermediate_size": 11 * 64, "moe_intermediate_size": 3 * 64}
    sizes |= {"num_hidden_layers": 4, "num_experts": 8, "num_local_experts": 8}
    folder = copy_model(model, tmp_path, **sizes)
    flags = folder, "--device", "cpu", "--load-format", "dummy", "-q", "w4a16:group=64"
    [whole] = resident_bytes("packed and ", *flags)
    for layout in layouts:
        shares = resident_bytes(r"rank \d holds .*: ", *flags, *layout.split())
        print(layout, [round(4 * share / whole, 3) for share in shares])
        assert shares == pytest.approx([whole / 4] * 4, rel=0.1)
