"""--quantization, and what start-up says about a quantized model."""

import re
import subprocess

import pytest

from tests.support.server import BINARY, MODELS, PATIENCE, Server, copy_model, scores

PROMPT = list(range(5, 45))


def test_the_log_names_each_kernel_and_the_rounding_of_inputs():
    with Server("llama", "-q", "fp6:e2m3") as server:
        rounded, log = scores(server), server.log()
    layers = "14 x q_proj/k_proj/v_proj/o_proj/gate_proj/up_proj/down_proj"
    assert f"{layers} [e2m3, f16 scale per row; int8 inputs per 32] by integer dot products" in log
    assert re.search(r"1 x lm_head \[int8, .*\] by .*, because ", log)
    assert "--no-int8-activations" in log

    with Server("llama", "-q", "fp6:e2m3,head=none", "--no-int8-activations") as server:
        assert scores(server) != rounded
        log = server.log()
    assert f"{layers} [e2m3, f16 scale per row] by f32" in log
    assert "1 x lm_head [bf16]" in log
    assert "int8" not in log


def test_random_weights_of_a_real_width_are_resident_at_their_packed_size(tmp_path):
    widths = {"hidden_size": 576, "intermediate_size": 1536, "head_dim": 64}
    folder = copy_model("llama", tmp_path, num_hidden_layers=1, vocab_size=512, **widths)
    with Server(folder, "--load-format", "dummy", "-q", "nvfp4") as server:
        assert len(scores(server)) == len(PROMPT) - 1
        sizes = re.search(r"(\S+) MiB packed and (\S+) MiB resident", server.log())
    bits = 4.5 * 576 * (3 * 1536 + 12 * 64) + 8.125 * 576 * 512
    assert [float(size) for size in sizes.groups()] == pytest.approx([bits / 8 / 2**20] * 2, 0.05)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bitsandbytes", "--quantization does not know 'bitsandbytes'; the formats are w2a16"),
        ("w4a16:group=100", "--quantization cannot take 'group=100'"),
        ("awq", "--quantization awq names a kind of checkpoint, but this one is not quantized"),
    ],
)
def test_a_refusal_is_one_line(name, cause):
    command = [BINARY, "serve", MODELS / "llama", "--port", "0", "-q", name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert cause in line
