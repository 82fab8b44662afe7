"""The tokenizer against Hugging Face `tokenizers`, on published tokenizer.json files."""

import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.support.tokenizer_pair import TokenizerPair

ON_HUB = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
IN_TEST_DATA = ["llama2", "falcon", "phi-2"]


def data_file(name):
    if "SLUICE_TEST_DATA" not in os.environ:
        pytest.skip(f"needs {name} under SLUICE_TEST_DATA")
    return Path(os.environ["SLUICE_TEST_DATA"]) / name


def open_pair(name):
    if name in ON_HUB:
        return TokenizerPair(Path(hf_hub_download(name, "tokenizer.json")))
    return TokenizerPair(data_file(f"tokenizers/{name}/tokenizer.json"))


@pytest.fixture(scope="module", params=ON_HUB + IN_TEST_DATA)
def pair(request):
    with open_pair(request.param) as opened:
        yield opened


def test_nasty_texts(pair):
    pair.check_nasty_texts(3000)


def test_client_text_makes_no_special_token(pair):
    pair.check_client_spans(1000)


def test_wikitext(pair):
    text = data_file("wikitext-2/wiki.test.raw").read_text(encoding="utf-8")
    pair.check_decode(pair.check_encode(text), skip_special=True)


def test_every_token_decodes_alike(pair):
    letter = pair.theirs.token_to_id("a")
    ids = range(pair.theirs.get_vocab_size())
    pair.check_decode([i for token in ids for i in (letter, token)], skip_special=False)


@pytest.mark.parametrize("run", ["a", " ", "\n", "7"])
def test_a_megabyte_of_one_character(pair, run):
    pair.check_encode(run * 1_000_000)
