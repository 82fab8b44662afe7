"""/v1/embeddings, against what sentence-transformers gives for the same files."""

import base64
import json
import shutil

import numpy as np
import pytest

from tests.support.embedder import EMBEDDER, EXPECTED, TEXTS, assert_near, unit, vectors
from tests.support.gguf_files import GGUFS, edited
from tests.support.server import Server, refusal
from tests.support.simulator import needs_any_gpu, on_any_gpu

BEGIN, END = 400, 401
MEAN = np.array(EXPECTED["mean_unnormalized"])
TRANSFORMER = {"path": "", "type": "sentence_transformers.models.Transformer"}
POOLING = {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
DENSE = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}


def copy_embedder(folder, files):
    """With these files as JSON in place of its own, or for None, left out."""
    shutil.copytree(EMBEDDER, folder, dirs_exist_ok=True)
    for name, contents in files.items():
        (folder / name).unlink()
        if contents is not None:
            (folder / name).write_text(json.dumps(contents))
    return folder


def config_with(**changes):
    return {"config.json": json.loads((EMBEDDER / "config.json").read_text()) | changes}


def tokens(server, text):
    return server.call("/tokenize", prompt=text)["tokens"]


def test_vectors_are_those_of_sentence_transformers(embedder):
    reply = embedder.client.embeddings.create(model="tiny", input=TEXTS)
    assert_near([entry.embedding for entry in reply.data], EXPECTED["last"])
    count = sum(len(tokens(embedder, text)) for text in TEXTS)
    assert (reply.object, reply.model) == ("list", "tiny")
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == count


def test_base64_has_the_bits_of_the_floats(embedder):
    for dimensions in (1, 2, 3, 40):  # every kind of padding
        reply = embedder.call(
            "/v1/embeddings", input=TEXTS[1], encoding_format="base64", dimensions=dimensions
        )
        decoded = base64.b64decode(reply["data"][0]["embedding"], validate=True)
        assert decoded == vectors(embedder, TEXTS[1], dimensions=dimensions).tobytes()


def test_dimensions_are_cut_before_normalizing(embedder):
    assert_near(vectors(embedder, dimensions=12), unit(np.array(EXPECTED["last"])[:, :12]))
    raw = vectors(embedder, use_activation=False)
    assert np.linalg.norm(raw, axis=1).min() > 2
    assert_near(unit(raw), EXPECTED["last"])


def test_bits_depend_on_neither_the_batch_nor_the_cache_nor_the_form(embedder):
    together = vectors(embedder, cache_salt="cold")
    assert (together == vectors(embedder, cache_salt="cold")).all()
    ids = [tokens(embedder, text) for text in TEXTS]
    assert (together == vectors(embedder, ids)).all()
    for text, row, vector in zip(TEXTS, ids, together, strict=True):
        assert (vectors(embedder, text) == vector).all()
        assert (vectors(embedder, row) == vector).all()


def test_truncation_keeps_the_tokens_that_the_tokenizer_adds(embedder):
    assert_near(vectors(embedder, truncate_prompt_tokens=8), EXPECTED["last_of_8_tokens"])
    long = TEXTS[2] * 5
    ids = tokens(embedder, long)
    assert len(ids) > 256
    left = vectors(embedder, long, truncate_prompt_tokens=8, truncation_side="left")
    assert (left == vectors(embedder, [BEGIN, *ids[-7:]])).all()
    fitted = vectors(embedder, long, truncate_prompt_tokens=-1)
    assert (fitted == vectors(embedder, [*ids[:255], END])).all()


def test_the_largest_batch(embedder):
    got = vectors(embedder, [[5], [6]] * 1024, dimensions=2)
    assert (got.reshape(1024, 2, 2) == vectors(embedder, [[5], [6]], dimensions=2)).all()
    embedder.wait_until_idle()


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"input": None}, "input", "is required"),
        ({"input": []}, "input", "at least one token"),
        ({"input": ["a", ""], "add_special_tokens": False}, "input", "input[1]"),
        ({"input": ["a", 1.5]}, "input[1]", "must be a string"),
        ({"input": [100257]}, "input", "token id 100257"),
        ({"input": ["a"] * 2049}, "input", "2048"),
        (
            {"input": ["a", [5] * 257]},
            "input",
            "context length is 256 tokens, but input[1] has 257",
        ),
        ({"messages": [{"role": "user", "content": "a"}]}, "input", "messages"),
        ({"dimensions": 0}, "dimensions", "between 1 and 40"),
        ({"dimensions": 41}, "dimensions", "between 1 and 40"),
        ({"encoding_format": "bytes"}, "encoding_format", "base64"),
        ({"embed_dtype": "float16"}, "embed_dtype", "float32"),
        ({"endianness": "big"}, "endianness", "little"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "at least 1"),
        ({"truncate_prompt_tokens": 2}, "truncate_prompt_tokens", "more than the 2"),
    ],
)
def test_bad_requests_name_the_field(embedder, body, field, words):
    error = embedder.post("/v1/embeddings", {"input": "a"} | body).error(400)
    assert error["param"] == field
    assert words in error["message"]


def test_each_kind_of_model_refuses_the_other_kind_of_request(embedder, server):
    assert "--runner pooling" in server.post("/v1/embeddings", {"input": "a"}).error(400)["message"]
    error = embedder.post("/v1/completions", {"prompt": "a"}).error(400)
    assert "only for embeddings" in error["message"]
    embedder.post("/v1/embeddings", {"input": "a", "model": "other"}).error(404)


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ({"modules.json": None}, [], EXPECTED["last"]),
        (config_with(architectures=["Qwen3ForCausalLM"]), [], EXPECTED["last"]),  # as Qwen's are
        (
            {
                "modules.json": [TRANSFORMER, POOLING],
                "1_Pooling/config.json": {
                    "pooling_mode_mean_tokens": True,
                    "pooling_mode_lasttoken": False,
                },
            },
            ["--max-num-batched-tokens", 16],
            MEAN,
        ),
        (
            {"1_Pooling/config.json": {"pooling_mode": "cls"}},
            ["--pooler-config", '{"pooling_type": "MEAN", "dimensions": 16}'],
            unit(MEAN[:, :16]),
        ),
    ],
)
def test_files_and_flags_choose_the_pooling(tmp_path, files, flags, expected):
    with Server(copy_embedder(tmp_path, files), *flags) as server:
        first = vectors(server)
        assert_near(first, expected)
        assert (vectors(server) == first).all()  # a mean needs the states that the cache would skip
        server.post("/v1/completions", {"prompt": "a"}).error(400)


def test_a_text_model_can_be_served_for_either_or_both():
    messages = [{"role": "user", "content": "Hello"}]
    with Server("llama", "--runner", "pooling") as server:
        expected = vectors(server)
        server.post("/v1/completions", {"prompt": "a"}).error(400)
        ids = server.call("/tokenize", messages=messages, add_generation_prompt=False)["tokens"]
        assert (vectors(server, None, messages=messages) == vectors(server, ids)).all()
    with Server("llama", "--pooler-config", "{}") as server:
        assert (vectors(server) == expected).all()
        assert (
            server.complete("a", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
        )


def test_a_gguf_file_names_its_pooling(tmp_path):
    by_flags = "--convert", "embed", "--pooler-config.pooling_type", "MEAN"
    with Server(GGUFS / "qwen3.gguf", *by_flags, "--no-int8-activations") as server:
        expected = vectors(server)
    mean = edited("qwen3", tmp_path / "mean.gguf", {"qwen3.pooling_type": 1})
    with Server(mean, "--no-int8-activations") as server:
        assert_near(vectors(server), expected)
    line = refusal(edited("qwen3", tmp_path / "cls.gguf", {"qwen3.pooling_type": 2}))
    assert "qwen3.pooling_type" in line


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        ({"modules.json": [TRANSFORMER, POOLING, DENSE]}, [], "modules.json: modules[2] (sentence"),
        ({"modules.json": [TRANSFORMER]}, [], "has no Pooling"),
        ({"modules.json": {}}, [], "must be an array"),
        ({"1_Pooling/config.json": None}, [], "1_Pooling/config.json"),
        ({"1_Pooling/config.json": {"pooling_mode_cls_token": True}}, [], "mode cls_token is not"),
        ({"1_Pooling/config.json": {"pooling_mode": ["mean", "max"]}}, [], "several modes"),
        ({"sentence_bert_config.json": {"do_lower_case": True}}, [], "do_lower_case"),
        (config_with(is_causal=False), [], "is_causal"),
        (config_with(architectures=["Qwen2ForRewardModel"]), [], "Qwen2ForRewardModel"),
        ({}, ["--runner", "generate"], "needs an output head"),
        ({}, ["--runner", "generate", "--convert", "embed"], "leave out --convert"),
        ({}, ["--pooler-config", '{"dimensions": 41}'], "vectors have 40"),
        ({}, ["--pooler-config", '{"pooling_type": "CLS"}'], "LAST or MEAN"),
        ({}, ["--pooler-config", '{"enable_chunked_processing": true}'], "is not supported"),
    ],
)
def test_what_cannot_be_pooled_faithfully_stops_start_up(tmp_path, files, flags, words):
    assert words in refusal(copy_embedder(tmp_path, files), *flags)


@needs_any_gpu
def test_on_a_gpu():
    config = '{"pooling_type": "MEAN", "use_activation": false}'
    with on_any_gpu(EMBEDDER, "--pooler-config", config) as server:
        assert_near(vectors(server, TEXTS[:2]), MEAN[:2], tolerance=0.03)  # bf16 activations
