"""`sluice eval` as a user runs it."""

import os
import pty
import re

import pytest

from tests.support.evaluation import (
    EXPECTED,
    assert_like_transformers,
    edit_weights,
    evaluate,
    run_eval,
    write_text,
)
from tests.support.server import MODELS, ROOT, copy_model

LLAMA = MODELS / "llama"
# transformers keeps keys and values in float32, and Sluice rounds them to f16.
TOLERANCE = 1e-3
COMPARISONS = ["baseline_perplexity", "perplexity_ratio", "kl_divergence", "top1_agreement"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return "--text", write_text(tmp_path_factory.mktemp("eval")), "--device", "cpu"


@pytest.fixture(scope="module")
def saved(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("eval") / "logits"
    evaluate(LLAMA, *text, "--context", 64, "--chunks", 3, "--save-logits", path)
    return path


def refusal(*arguments):
    result = run_eval(*arguments, "--log-level", "error")
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert re.fullmatch(r"sluice: .+\n", result.stderr)
    return result.stderr


def test_the_default_windows_are_llama_perplexitys(text):
    report = evaluate(LLAMA, *text)
    assert_like_transformers(report, "llama", TOLERANCE)
    assert (report["version"], report["scored_tokens"]) == (1, 255 * report["chunks"])
    assert {report[key] for key in ["baseline", *COMPARISONS]} == {None}


@pytest.mark.parametrize("name", ["gpt2", "mistral", "qwen2"])
def test_perplexity_agrees_with_transformers(name, text):
    """Between them: no BOS, an odd context, a sliding window, and two cache groups."""
    report = evaluate(MODELS / name, *text, "--context", EXPECTED[name]["context"])
    assert_like_transformers(report, name, TOLERANCE)


def test_a_comparison_agrees_with_transformers(text):
    report = evaluate(
        MODELS / "llama3", *text, "--context=128", "--baseline", MODELS / "llama_yarn"
    )
    assert_like_transformers(report, "llama3 against llama_yarn", TOLERANCE)


def test_a_model_does_not_diverge_from_itself(text):
    report = evaluate(LLAMA, *text, "--chunks", 1, "--baseline", LLAMA)
    assert [report[key]["value"] for key in COMPARISONS] == [report["perplexity"]["value"], 1, 0, 1]


def test_figures_do_not_depend_on_steps_or_threads(text):
    flags = [LLAMA, *text, "--context", 100, "--chunks", 3]
    whole = evaluate(*flags, "--threads", 1)
    cut = evaluate(*flags, "--threads", 3, "--max-num-batched-tokens", 7)
    assert cut["perplexity"] == whole["perplexity"]


def test_only_the_model_is_quantized_and_saved_logits_stand_in_for_its_baseline(text, saved):
    flags = [LLAMA, *text, "--context", 64, "--chunks", 2]
    plain = evaluate(*flags)
    live = evaluate(*flags, "--quantization", "w4a16", "--baseline", LLAMA)
    assert live["baseline_perplexity"] == plain["perplexity"] != live["perplexity"]
    assert live["weight_bytes"] < plain["weight_bytes"]
    replayed = evaluate(*flags, "--quantization", "w4a16", "--baseline", saved)
    assert replayed == live | {"baseline": str(saved)}


def test_a_terminal_gets_a_bar_and_stdout_a_table(text):
    reader, terminal = pty.openpty()
    flags = ["--chunks", 2, "--baseline", LLAMA, "--log-level", "error"]
    table = run_eval(LLAMA, *text, *flags, stderr=terminal).stdout
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(terminal)
    assert re.search(r"\[#{12}\.{12}\] 1/2 chunks, perplexity \d", shown)
    assert "510 tokens scored, in 2 chunks of 512" in table
    assert re.search(r"KL divergence +0\.000000 \+/- 0\.000000\nTop-1 agreement +1\.0000", table)


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"", "empty"),
        (b"\n", "empty"),
        (b"A sluice", "but a chunk takes 512"),
        (b"caf\xe9 " * 900, "not UTF-8 at byte 3"),
    ],
    ids=["empty", "newline", "short", "latin-1"],
)
def test_a_bad_text_is_refused(contents, cause, tmp_path):
    (tmp_path / "text").write_bytes(contents)
    assert cause in refusal(LLAMA, "--text", tmp_path / "text")


def test_a_text_that_is_missing_or_huge_is_refused(tmp_path):
    assert "--text" in refusal(LLAMA)
    assert "No such file" in refusal(LLAMA, "--text", tmp_path / "text")
    with (tmp_path / "text").open("wb") as sparse:
        sparse.truncate(1 << 30)
    assert "at most 64" in refusal(LLAMA, "--text", tmp_path / "text")


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "no model"),
        ([LLAMA, "--context", 2], "--context"),
        ([MODELS / "llama3"], "allows at most 256"),
        ([LLAMA, "--baseline", MODELS / "mistral"], "vocabularies differ: token 0"),
        ([LLAMA, "--baseline", MODELS / "llama_yarn"], "411 tokens and the baseline 404"),
        ([MODELS / "gpt2", "--tokenizer", MODELS / "mistral", "--context", 64], "gives the id"),
        ([LLAMA, "--save-logits", MODELS / "absent/logits"], "No such file"),
    ],
)
def test_models_and_flags_that_do_not_fit_are_refused(arguments, cause, text):
    assert cause in refusal(*arguments, *text)


def test_saved_logits_that_do_not_fit_are_refused(text, saved, tmp_path):
    assert "--context 64, not 512" in refusal(LLAMA, *text, "--baseline", saved)
    flags = [LLAMA, *text, "--context", 64, "--chunks", 3, "--baseline", saved]
    assert "holds 3 chunks" in refusal(*flags, "--chunks", 4)
    assert "another text" in refusal(*flags, "--text", ROOT / "LICENSE")
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:-1])
    assert "cut short" in refusal(*flags, "--baseline", tmp_path / "cut")


def test_saving_logits_destroys_no_input(text, saved):
    flags = [LLAMA, *text, "--context", 64, "--chunks", 3, "--baseline", saved]
    for path in (saved, text[1]):
        before = path.read_bytes()
        assert "--save-logits" in refusal(*flags, "--save-logits", path)
        assert path.read_bytes() == before


def test_logits_that_are_not_finite_are_no_figure(text, tmp_path):
    def overflow(header, data):
        begin, end = header["model.norm.weight"]["data_offsets"]
        data[begin:end] = b"\x7f" * (end - begin)

    broken = edit_weights(copy_model("llama", tmp_path), overflow)
    assert "the model gave a logit that is not finite" in refusal(broken, *text)
    assert "the baseline gave" in refusal(LLAMA, *text, "--baseline", broken)
