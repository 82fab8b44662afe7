"""Flags that change a model, each against a copy of the model that was changed on disk instead."""

import json
import struct

import numpy as np
import pytest

from tests.support.server import MODELS, Server, copy_model

YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}


def scores(model, *flags):
    with Server(model, *flags) as app:
        reply = app.complete(list(range(5, 32)), echo=True, logprobs=0, max_tokens=0)
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def to_bfloat16(values):
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def round_matrices(folder, rounding):
    path = folder / "model.safetensors"
    data = bytearray(path.read_bytes())
    start = 8 + struct.unpack_from("<Q", data)[0]
    for tensor in json.loads(data[8:start]).values():
        if len(tensor.get("shape", [])) == 2:
            assert tensor["dtype"] == "F32"
            begin, end = (start + offset for offset in tensor["data_offsets"])
            data[begin:end] = rounding(np.frombuffer(data[begin:end], np.float32)).tobytes()
    path.write_bytes(data)
    return folder


@pytest.mark.parametrize(
    "dtype, rounding",
    [("half", lambda x: x.astype(np.float16).astype(np.float32)), ("bfloat16", to_bfloat16)],
)
def test_dtype_rounds_the_matrices(tmp_path, dtype, rounding):
    converted = scores("llama_yarn", "--dtype", dtype)
    assert converted == scores(round_matrices(copy_model("llama_yarn", tmp_path), rounding))
    assert converted != scores("llama_yarn")


def test_dtype_float32_widens_the_weights():
    with Server("llama", "--dtype", "float32") as app:
        assert " of f32 llama weights" in app.log()


@pytest.mark.parametrize(
    "model, overrides, on_disk",
    [
        ("llama", {"rms_norm_eps": 0.1}, None),
        ("llama", {"rope_scaling": YARN}, None),
        # Each in the spelling that the model's own config does not use.
        ("llama", {"rope_theta": 77}, {"rope_parameters": {"rope_theta": 77}}),
        (
            "llama3",
            {"rope_parameters": YARN | {"rope_theta": 77}},
            {"rope_scaling": YARN, "rope_theta": 77},
        ),
    ],
)
def test_hf_overrides_replace_keys(tmp_path, model, overrides, on_disk):
    overridden = scores(model, "--hf-overrides", json.dumps(overrides))
    assert overridden == scores(copy_model(model, tmp_path, **on_disk or overrides))
    assert overridden != scores(model)


def test_hf_overrides_reach_the_quantization_config(tmp_path):
    original = MODELS.parent / "quantized/awq"
    settings = json.loads((original / "config.json").read_text())["quantization_config"]
    stripped = copy_model(original, tmp_path, quantization_config=None)
    flags = ["--tokenizer", MODELS / "llama"]
    overrides = json.dumps({"quantization_config": settings})
    assert scores(stripped, *flags, "--hf-overrides", overrides) == scores(original, *flags)


def test_a_command_line_written_for_vllm(server, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ messages[0].content }} {{ 'think' if thinking else 'answer' }} {{ a }}")
    flags = ["--chat-template", template, "--trust-remote-code", "--swap-space", 16, "-O3"]
    flags += ["--default-chat-template-kwargs", '{"thinking": true, "a": "<|im_end|>"}']
    flags += ["--override-generation-config", '{"temperature": 0, "max_new_tokens": 5}']
    with Server("llama", *flags) as app:

        def prompt(**kwargs):
            messages = [{"role": "user", "content": "Hi"}]
            return app.call("/tokenize", messages=messages, chat_template_kwargs=kwargs)["tokens"]

        def tokens(text):
            return server.call("/tokenize", prompt=text, add_special_tokens=False)["tokens"]

        assert prompt() == prompt(thinking=None) == tokens("Hi think <|im_end|>")
        assert prompt(thinking=False) == tokens("Hi answer <|im_end|>")
        greedy = server.complete("Hello", temperature=0, max_tokens=5)["choices"]
        assert app.complete("Hello")["choices"] == greedy
        for flag in ["--trust-remote-code", "--swap-space", "--optimization-level"]:
            assert app.log().count(f"{flag} has no effect") == 1
