"""Runs `sluice eval`, and holds its reports to those that transformers gave."""

import json
import os
import struct
import subprocess

import pytest

from tests.support.server import BINARY, MODELS, PATIENCE, copy_model

EXPECTED = json.loads((MODELS.parent / "perplexities.json").read_text())


def write_text(folder):
    (folder / "text").write_bytes(EXPECTED["text"].encode())
    return folder / "text"


def run_eval(*arguments, runner=(), stderr=subprocess.PIPE):
    return subprocess.run(
        [*runner, BINARY, "eval", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        timeout=PATIENCE,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )


def evaluate(*arguments, runner=()):
    result = run_eval(*arguments, "--json", runner=runner)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_like_transformers(report, case, tolerance, **tolerances):
    for key, expected in EXPECTED[case].items():
        if isinstance(expected, dict):
            expected = pytest.approx(expected, rel=tolerances.get(key, tolerance))
        assert report[key] == expected, f"{key} is {report[key]}, not {expected}"


def edit_weights(folder, edit):
    """Calls edit(header, data) on a model's safetensors."""
    path = folder / "model.safetensors"
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header, data = json.loads(contents[8:start]), bytearray(contents[start:])
    edit(header, data)
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)
    return folder


def llama_with_kv_scales(folder):
    def add_scales(header, data):
        for layer, scales in enumerate(EXPECTED["kv_scales"]):
            for name, scale in zip(("k_scale", "v_scale"), scales, strict=True):
                entry = {"dtype": "F32", "shape": [], "data_offsets": [len(data), len(data) + 4]}
                header[f"model.layers.{layer}.self_attn.{name}"] = entry
                data += struct.pack("<f", scale)

    scheme = {"type": "float", "num_bits": 8, "strategy": "tensor", "symmetric": True}
    config = {"quant_method": "compressed-tensors", "kv_cache_scheme": scheme}
    return edit_weights(copy_model("llama", folder, quantization_config=config), add_scales)
