"""GGUF files as llama.cpp writes them: their weights, their text, and their faults."""

import json
import os
import struct
import subprocess
from contextlib import closing

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader

from tests.support.gguf_files import GGUFS, edited
from tests.support.mock_hub import MODEL, MockHub
from tests.support.server import BINARY, MODELS, PATIENCE, Server, refusal
from tests.support.tokenizer_pair import TokenizerPair

EXPECTED = json.loads((GGUFS / "expected.json").read_text())
HELLO = [{"role": "user", "content": "Hello there"}]


def logprob_errors(server, name):
    reply = server.complete(EXPECTED[name]["tokens"], echo=True, logprobs=0, max_tokens=1)
    logprobs = reply["choices"][0]["logprobs"]["token_logprobs"][1:-1]
    return np.abs(np.array(logprobs) - EXPECTED[name]["logprobs"])


def test_the_fixtures_have_every_type():
    readers = [GGUFReader(GGUFS / f"{name}.gguf") for name in EXPECTED]
    found = {tensor.tensor_type.name for reader in readers for tensor in reader.tensors}
    plain, legacy = {"F32", "F16", "BF16"}, {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"}
    assert found == plain | legacy | {"Q4_K", "Q5_K", "Q6_K", "MXFP4"}
    stacks = [tensor for reader in readers for tensor in reader.tensors if len(tensor.shape) == 3]
    assert {tensor.tensor_type.name for tensor in stacks} == found - {"F32"}


@pytest.mark.parametrize("name", EXPECTED)
def test_logprobs_agree_with_transformers(name):
    # The tolerance of unquantized models, whose f16 cache is the only difference here too.
    with Server(GGUFS / f"{name}.gguf", "--no-int8-activations") as server:
        assert logprob_errors(server, name).max() < 0.025


@pytest.mark.parametrize("name", ["llama", "wide", "gpt_oss"])
def test_int8_inputs_stay_close(name):
    with Server(
        GGUFS / f"{name}.gguf", "--quantization", "gguf", "--load-format", "gguf"
    ) as server:
        assert logprob_errors(server, name).mean() < 0.05


@pytest.mark.parametrize(
    ("name", "keys", "tensors"),
    [
        ("llama3", {}, {"rope_freqs.weight": None}),
        ("llama_yarn", {"llama.rope.scaling.type": "linear"}, {}),
        ("llama_yarn", {"llama.rope.scaling.yarn_attn_factor": 1.0}, {}),
        ("gpt_oss", {"gpt-oss.rope.scaling.yarn_truncate": True}, {}),
        ("olmoe", {"olmoe.attention.clamp_kqv": 1.5}, {}),
    ],
)
def test_settings_matter(tmp_path, name, keys, tensors):
    with Server(edited(name, tmp_path / "a.gguf", keys, tensors)) as server:
        assert logprob_errors(server, name).max() > 0.2


def test_gpt_oss_keeps_its_yarn_in_a_file_from_an_older_converter(tmp_path):
    path = edited("gpt_oss", tmp_path / "a.gguf", {"gpt-oss.rope.scaling.yarn_truncate": None})
    with Server(path, "--no-int8-activations") as server:
        assert logprob_errors(server, "gpt_oss").max() < 0.025


@pytest.mark.parametrize("name", ["llama", "mistral", "gpt2"])
def test_the_tokenizer_is_the_original(name):
    with TokenizerPair(MODELS / name / "tokenizer.json", GGUFS / f"{name}.gguf") as pair:
        pair.check_nasty_texts(200)
        pair.check_client_spans(50, pair.theirs.token_to_id("<unk>"))


def prompt_of(server):
    return server.call("/tokenize", messages=HELLO)["tokens"]


def ends_reply(server, token):
    reply = server.complete("Hello", max_tokens=2, temperature=0, logit_bias={token: 100})
    return reply["choices"][0]["finish_reason"] == "stop"


def test_the_template_and_end_tokens_are_the_originals(server, tokenizer):
    with Server(GGUFS / "llama.gguf") as ours:
        assert prompt_of(ours) == prompt_of(server)
        for piece, ends in {
            "<|im_end|>": True,
            "<|endoftext|>": True,
            "<|im_start|>": False,
        }.items():
            assert ends_reply(ours, tokenizer.token_to_id(piece)) == ends


def test_the_end_of_a_harmony_message_is_not_the_end_of_the_reply(tmp_path, tokenizer):
    pieces = GGUFReader(GGUFS / "llama.gguf").fields["tokenizer.ggml.tokens"].contents()
    end, other = (tokenizer.token_to_id(piece) for piece in ("<|im_start|>", "<|endoftext|>"))
    pieces[end] = "<|end|>"
    for pieces[other], ends in [("<|call|>", True), ("<|return|>", False)]:
        path = edited("llama", tmp_path / "a.gguf", {"tokenizer.ggml.tokens": pieces})
        with Server(path) as server:
            assert ends_reply(server, other)
            assert ends_reply(server, end) == ends


def test_a_replacement_template_gets_the_special_tokens(tmp_path, tokenizer):
    path = edited("llama", tmp_path / "a.gguf", {"tokenizer.chat_template": None})
    with Server(path, "--chat-template", "{{ eos_token + bos_token }}") as server:
        pieces = ["<|im_end|>", "<|begin_of_text|>"]
        assert prompt_of(server) == [tokenizer.token_to_id(piece) for piece in pieces]


def test_sampling_defaults_are_the_originals():
    def sample(server, **options):
        return server.complete("Hello", max_tokens=30, seed=1, **options)["choices"][0]["text"]

    with Server(GGUFS / "qwen3.gguf") as server:
        assert sample(server) == sample(server, temperature=0.6, top_k=20, top_p=0.95)
        assert sample(server) != sample(server, temperature=1, top_k=0, top_p=1)


def test_another_tokenizer_stands_in_for_an_unknown_one(tmp_path, server):
    path = edited("llama", tmp_path / "no-extension", {"tokenizer.ggml.pre": "viking"})
    with Server(path, "--tokenizer", MODELS / "llama") as ours:
        assert prompt_of(ours) == prompt_of(server)


def test_chat_with_a_file_on_the_hub(tmp_path):
    with closing(MockHub()) as hub:
        hub.push({"tiny-Q4_0.gguf": (GGUFS / "llama.gguf").read_bytes()})
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
        env |= {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        command = [BINARY, "chat", f"{MODEL}:Q4_0", "--temperature=0", "--max-tokens=8"]
        reply = subprocess.check_output(command, input=b"Hello there", env=env, timeout=PATIENCE)
    with Server(GGUFS / "llama.gguf") as server:
        served = server.chat(HELLO, temperature=0, max_tokens=8)["choices"][0]["message"]["content"]
    assert served
    assert reply.decode() == served + "\n"


def refusal_of_file(path, *flags):
    line = refusal(path, *flags)
    assert str(path) in line
    return line


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.architecture", "gemma3", '("gemma3") is not supported; these are: gpt-oss'),
        ("general.type", "adapter", "must be model"),
        ("general.sampling.temp", -1.0, "temperature"),
        ("split.count", 3, "llama-gguf-split --merge"),
        ("prism.hadamard.version", 1, "is not supported"),
        ("llama.block_count", None, "is missing"),
        ("llama.embedding_length", "64", "must be a number"),
        ("llama.attention.causal", False, "does not generate text"),
        ("llama.attention.value_length", 8, "it must be 16"),
        ("llama.attn_logit_softcapping", 30.0, "is not supported"),
        ("llama.rope.dimension_count", 8, "it must be 16"),
        ("llama.rope.scaling.type", "longrope", "none, linear and yarn are"),
        ("tokenizer.ggml.model", "t5", "--tokenizer"),
        ("tokenizer.ggml.pre", "viking", '("viking") is not one of'),
        ("tokenizer.ggml.pre", None, "is missing"),
        ("tokenizer.ggml.merges", ["no such"], "needs a token"),
        ("tokenizer.ggml.token_type", [1, 1], "must be an array of 411 numbers"),
        ("tokenizer.ggml.eos_token_id", 411, "from 0 to 410"),
        ("tokenizer.chat_template", "{% if %}", "line 1"),
        ("tokenizer.chat_template.tool_use", "{% if %}", "line 1"),
    ],
)
def test_a_bad_key_is_named(tmp_path, key, value, cause):
    line = refusal_of_file(edited("llama", tmp_path / "a.gguf", {key: value}))
    assert key.removesuffix(".temp") in line
    assert cause in line


@pytest.mark.parametrize(
    ("name", "key", "value", "cause"),
    [
        ("qwen3", "qwen3.expert_count", 8, "qwen3.expert_count (8) is not supported"),
        ("mixtral", "llama.expert_used_count", 6, "llama.expert_used_count (6) must be"),
        ("mixtral", "llama.expert_used_count", None, "llama.expert_used_count is missing"),
        ("mixtral", "llama.expert_count", 4, "but the file's keys call for [4, 32"),
        ("qwen3_moe", "qwen3moe.expert_gating_func", 2, "expert_gating_func (2) is not supported"),
        ("granitemoe", "granitemoe.expert_shared_feed_forward_length", 32, "is not supported"),
    ],
)
def test_a_bad_setting_of_experts_is_named(tmp_path, name, key, value, cause):
    assert cause in refusal_of_file(edited(name, tmp_path / "a.gguf", {key: value}))


def with_bytes(start, *values):
    """In the last row, so that the whole tensor has to be looked at."""

    def edit(rows):
        rows.reshape(-1, rows.shape[-1])[-1, start : start + len(values)] = values
        return rows

    return edit


F16_INFINITY, F16_NAN = (0x00, 0x7C), (0x01, 0xFE)
NOT_FINITE = "has a scale that is not finite"


@pytest.mark.parametrize(
    ("name", "tensor", "value", "cause"),
    [
        ("llama", "blk.1.ffn_up.weight", None, "is missing"),
        ("llama", "blk.2.ffn_norm.weight", np.ones(64, np.float32), "is no part of the model"),
        ("llama", "blk.0.attn_v.weight", lambda rows: rows[1:], "has shape [31, 64], but"),
        ("llama", "output_norm.weight", (np.zeros(68, np.uint8), Type.Q8_0), "must be F32"),
        ("wide", "blk.0.attn_q.weight", (np.zeros((256, 110), np.uint8), Type.Q3_K), "type Q3_K"),
        ("llama3", "rope_freqs.weight", np.zeros(16, np.float32), "below 1 or not finite"),
        ("llama3", "rope_freqs.weight", np.ones(8, np.float32), "must be 16 F32 values"),
        ("gpt2", "rope_freqs.weight", np.ones(8, np.float32), "is no part of the model"),
        ("llama", "blk.1.attn_q.weight", with_bytes(18, *F16_INFINITY), NOT_FINITE),
        ("llama3", "blk.0.attn_v.weight", with_bytes(2, *F16_NAN), NOT_FINITE),
        ("wide", "blk.0.ffn_up.weight", with_bytes(2, *F16_NAN), NOT_FINITE),
        ("wide", "token_embd.weight", with_bytes(208, *F16_INFINITY), NOT_FINITE),
        ("wide", "blk.0.attn_output.weight", with_bytes(17, 0xFF), NOT_FINITE),
        ("mixtral", "blk.1.ffn_gate_exps.weight", None, "is missing"),
        ("mixtral", "blk.1.ffn_down_exps.weight", None, "is missing"),
        ("mixtral", "blk.0.ffn_up_exps.weight", lambda stack: stack[1:], "has shape [4, 32, 32]"),
        ("gpt_oss", "blk.0.ffn_up_exps.bias", None, "is missing"),
        ("gpt_oss", "blk.1.ffn_down_exps.weight", with_bytes(0, 0xFF), NOT_FINITE),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, name, tensor, value, cause):
    line = refusal_of_file(edited(name, tmp_path / "a.gguf", tensors={tensor: value}))
    assert f"tensor {tensor}" in line
    assert cause in line


def test_a_damaged_file_is_refused(tmp_path):
    whole = (GGUFS / "llama.gguf").read_bytes()
    last = GGUFReader(GGUFS / "llama.gguf").tensors[-1].name
    # A matrix's record is its name, a u32 rank, two u64 extents, a u32 type and a u64 offset.
    name = "blk.0.attn_q.weight"
    record = whole.index(name.encode()) + len(name)

    def patched(at, layout, *values):
        return whole[:at] + struct.pack(layout, *values) + whole[at + struct.calcsize(layout) :]

    for contents, cause in [
        (b"", "not a GGUF file"),
        (b'{"model_type": "llama"}', "not a GGUF file"),
        (b"version https://", "Git LFS pointer"),
        (patched(4, "<I", 1), "GGUF version 1 is not supported"),
        (patched(4, ">I", 3), "big-endian"),
        (patched(8, "<Q", 2**63), "counts more than"),
        (whole[:3000], "key tokenizer.ggml.tokens ends past the file's 3000 bytes"),
        (whole[:-100], f"tensor {last} ends past"),
        (patched(record, "<I", 5), f"{name} has 5 dimensions"),
        (patched(record + 4, "<Q", 48), f"{name} has rows of 48, which are not whole Q4_0 blocks"),
        (patched(record + 4, "<QQ", 2**31 - 32, 2**31 - 1), f"{name} ends past"),
        (patched(record + 20, "<I", 1000), f"{name} has type 1000"),
        (patched(record + 24, "<Q", 2**64 - 32), f"{name} has the offset"),
        (patched(record + 24, "<Q", 320), f"{name} overlaps another"),
        (whole.replace(b"blk.0.attn_k.", b"blk.0.attn_q."), f"{name} is there twice"),
    ]:
        (tmp_path / "a.gguf").write_bytes(contents)
        assert cause in refusal_of_file(tmp_path / "a.gguf")
