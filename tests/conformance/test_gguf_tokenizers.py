"""Tokenizers in GGUF against the published tokenizer.json files that they come from."""

import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.conformance.test_tokenizers import data_file
from tests.support.gguf_files import byte_level_vocabulary
from tests.support.tokenizer_pair import TokenizerPair

ON_HUB = {"smollm": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt-2": "openai-community/gpt2"}
TINY = Path(__file__).parents[1] / "fixtures/models/gpt2/tokenizer.json"


def converted_vocabulary(name):
    """llama.cpp keeps real ones, each with texts and the ids that transformers gave them."""
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("needs a checkout of llama.cpp, named by LLAMA_CPP")
    return Path(os.environ["LLAMA_CPP"]) / f"models/ggml-vocab-{name}.gguf"


@pytest.fixture(scope="module", params=[*ON_HUB, "phi-2", "llama-spm"])
def pair(request, tmp_path_factory):
    name = request.param
    if name == "llama-spm":
        original, ours = data_file("tokenizers/llama2/tokenizer.json"), converted_vocabulary(name)
    else:
        original = (
            Path(hf_hub_download(ON_HUB[name], "tokenizer.json"))
            if name in ON_HUB
            else data_file(f"tokenizers/{name}/tokenizer.json")
        )
        ours = byte_level_vocabulary(original, name, tmp_path_factory.mktemp(name) / "a.gguf")
    with TokenizerPair(original, ours) as opened:
        yield opened


def test_nasty_texts(pair):
    pair.check_nasty_texts(2000)


def test_runs_of_spaces(pair):
    """SentencePiece scores them all alike, so these depend on how ties are broken."""
    for length in range(70):
        pair.check_encode("a" + " " * length + "b" + " " * length)


def test_wikitext(pair):
    text = data_file("wikitext-2/wiki.test.raw").read_text(encoding="utf-8")
    pair.check_decode(pair.check_encode(text[:300_000]), skip_special=True)


@pytest.mark.parametrize(
    "name",
    ["deepseek-coder", "gpt-2", "llama-bpe", "llama-spm", "mpt", "qwen2", "refact", "starcoder"],
)
def test_recorded_ids(name):
    path = converted_vocabulary(name)
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(texts) > 40
    with TokenizerPair(TINY, path) as pair:  # only our half is used
        for text, line in zip(texts, lines, strict=True):
            assert pair.encode(text, add_special=False) == [int(i) for i in line.split()], text
