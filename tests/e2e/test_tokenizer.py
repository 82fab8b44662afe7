"""The tokenizer against Hugging Face `tokenizers`, on small files of every supported style."""

import functools
import json
import random
import re
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.gguf_files import byte_level_vocabulary
from tests.support.tokenizer_pair import TokenizerPair, nasty_texts

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*|\p{{N}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_ALPHABET = {byte: chr(byte) for byte in VISIBLE} | {
    byte: chr(0x100 + i) for i, byte in enumerate(sorted(set(range(256)) - set(VISIBLE)))
}


def step(kind, **fields):
    return {"type": kind, **fields}


def sequence(key, *steps):
    return step("Sequence", **{key: list(steps)})


def byte_level(use_regex=True, prefix=False):
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=use_regex)


def split(regex, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def then_bytes(*steps):
    return sequence("pretokenizers", *steps, byte_level(use_regex=False))


def replace(old, new, kind="String"):
    return step("Replace", pattern={kind: old}, content=new)


def metaspace(scheme, splits):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def added(content, **flags):
    names = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    return {"content": content} | dict.fromkeys(names, False) | flags


def template(*names):
    ids = {"<s>": 1, "</s>": 2}
    items = [{"SpecialToken" if n in ids else "Sequence": {"id": n, "type_id": 0}} for n in names]
    return step(
        "TemplateProcessing",
        single=items,
        pair=[*items, {"Sequence": {"id": "B", "type_id": 1}}],
        special_tokens={n: {"id": n, "ids": [i], "tokens": [n]} for n, i in ids.items()},
    )


SPECIALS = [added(name, special=True) for name in ("<unk>", "<s>", "</s>", "<|im_end|>")]
GPT2 = {"pre_tokenizer": byte_level(), "post_processor": byte_level(), "decoder": byte_level()}
LLAMA2 = {
    "normalizer": sequence("normalizers", step("Prepend", prepend="▁"), replace(" ", "▁")),
    "post_processor": template("<s>", "A"),
    "decoder": sequence(
        "decoders",
        replace("▁", " "),
        step("ByteFallback"),
        step("Fuse"),
        step("Strip", content=" ", start=1, stop=0),
    ),
    "model": {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"},
}
FLAGGED = [
    *SPECIALS,
    added("<think>"),
    added("<left>", lstrip=True, special=True),
    added("<right>", rstrip=True),
    added("<both>", lstrip=True, rstrip=True, normalized=True),
    added("fox", single_word=True),
    added("hello", normalized=True, single_word=True),
    added("<s>!"),
    added("naïve 😀"),
]

FAMILIES = {
    "gpt2": GPT2,
    "smollm2": GPT2
    | {
        "pre_tokenizer": sequence(
            "pretokenizers", step("Digits", individual_digits=True), byte_level()
        )
    },
    "llama2": LLAMA2,
    "llama3": GPT2
    | {
        "pre_tokenizer": then_bytes(split(LLAMA3_WORDS)),
        "post_processor": sequence("processors", byte_level(), template("<s>", "A")),
        "model": {"ignore_merges": True},
    },
    "mistral": LLAMA2 | {"normalizer": None, "pre_tokenizer": metaspace("first", False)},
    "tekken": GPT2 | {"pre_tokenizer": then_bytes(split(TEKKEN_WORDS))},
    "qwen": GPT2 | {"normalizer": step("NFC"), "pre_tokenizer": then_bytes(split(QWEN_WORDS))},
}
NORMALIZERS = {
    **{kind: step(kind) for kind in ("NFD", "NFKC", "NFKD", "Lowercase")},
    "Strip": step("Strip", strip_left=True, strip_right=True),
    "Replace": replace(r"\s{2,}|\d", "_", "Regex"),
}
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
SPLITS = {
    **{name: split(r"\s|[ae]", name) for name in BEHAVIORS},
    **{f"{name}-inverted": split(r"\s|[ae]", name, invert=True) for name in BEHAVIORS},
    "Digits": step("Digits", individual_digits=False),
    "Punctuation": step("Punctuation", behavior="Contiguous"),
    "Whitespace": step("Whitespace"),
    "WhitespaceSplit": step("WhitespaceSplit"),
    "empty-matches": split("a*"),
    "anchors": split(r"^.|\s+$"),
    "nested-class": split(r" ?[^(\s|[.,!?。])]+"),
    "scripts": split(r"\p{Han}+|[\u3040-\u30ff]+"),
}
STYLES = {
    **FAMILIES,
    **{f"normalizer-{name}": GPT2 | {"normalizer": it} for name, it in NORMALIZERS.items()},
    **{f"split-{name}": GPT2 | {"pre_tokenizer": then_bytes(it)} for name, it in SPLITS.items()},
    **{
        f"metaspace-{scheme}": {
            "pre_tokenizer": metaspace(scheme, True),
            "decoder": metaspace(scheme, True),
            "model": {"unk_token": "<unk>", "fuse_unk": scheme == "never"},
        }
        for scheme in ("always", "first", "never")
    },
    "olmo": GPT2 | {"normalizer": step("NFC")},
    "gpt-oss": GPT2
    | {"pre_tokenizer": then_bytes(split(O200K_WORDS)), "model": {"ignore_merges": True}},
    "mistral-nemo": FAMILIES["llama3"] | {"pre_tokenizer": then_bytes(split(TEKKEN_WORDS))},
    "bare": {"post_processor": template("<s>", "A", "</s>")},
    "prefix-space": GPT2 | {"pre_tokenizer": byte_level(prefix=True)},
    "added-flags": GPT2 | {"normalizer": step("Lowercase"), "added_tokens": FLAGGED},
    "added-flags-metaspace": FAMILIES["mistral"] | {"added_tokens": FLAGGED},
    "added-normalized": LLAMA2 | {"added_tokens": [t | {"normalized": True} for t in SPECIALS]},
}


@functools.cache
def train(in_bytes):
    """Returns pieces and merges. Merges cross every kind of boundary, so a wrong split shows."""
    texts = [*nasty_texts(0, 150), " " * 64, "a" * 64]
    if in_bytes:
        words = [[BYTE_ALPHABET[byte] for byte in text.encode()] for text in texts]
        pieces = [*BYTE_ALPHABET.values()]
    else:
        words = [list(re.sub("[^\0-\u2fff]", "", text).replace(" ", "▁")) for text in texts]
        pieces = sorted({c for word in words for c in word}) + [f"<0x{i:02X}>" for i in range(256)]
    merges = []
    for _ in range(300):
        counts = Counter(pair for word in words for pair in pairwise(word))
        left, right = max(counts, key=counts.get)
        merges.append((left, right))
        pieces.append(left + right)
        for word in words:
            for at in reversed(range(len(word) - 1)) if left in word else ():
                if word[at : at + 2] == [left, right]:
                    word[at : at + 2] = [left + right]
    # No merge leads to the last piece: only ignore_merges can.
    return list(dict.fromkeys(["<unk>", "<s>", "</s>", *pieces, "123"])), merges


def open_style(name, folder, name_in_gguf=None):
    style = STYLES[name]
    in_bytes = style.get("decoder") == byte_level()
    pieces, merges = train(in_bytes)
    vocab = {piece: i for i, piece in enumerate(pieces)}
    ids = dict(vocab)
    document = {"version": "1.0"} | style
    document["added_tokens"] = [
        token | {"id": ids.setdefault(token["content"], len(ids))}
        for token in style.get("added_tokens", SPECIALS)
    ]
    spelled = merges if in_bytes else [" ".join(merge) for merge in merges]
    document["model"] = step("BPE", merges=spelled, vocab=vocab, **style.get("model", {}))
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(document))
    if name_in_gguf:
        return TokenizerPair(path, byte_level_vocabulary(path, name_in_gguf, folder / "a.gguf"))
    return TokenizerPair(path)


@pytest.mark.parametrize("style", STYLES)
def test_same_ids_and_text(style, tmp_path):
    with open_style(style, tmp_path) as pair:
        pair.check_nasty_texts(400)


@pytest.mark.parametrize(
    ("name", "style"),
    {
        "gpt-2": "gpt2",
        "smollm": "smollm2",
        "llama-bpe": "llama3",
        "qwen2": "qwen",
        "tekken": "mistral-nemo",
        "olmo": "olmo",
        "gpt-4o": "gpt-oss",
    }.items(),
)
def test_gguf_needs_only_the_name_of_a_style(name, style, tmp_path):
    with open_style(style, tmp_path, name) as pair:
        pair.check_nasty_texts(400)
        pair.check_encode("123")


@pytest.mark.parametrize("style", [*FAMILIES, "added-flags", "added-normalized"])
def test_client_text_makes_no_special_token(style, tmp_path):
    with open_style(style, tmp_path) as pair:
        pair.check_client_spans(200)


@pytest.mark.parametrize("style", ["gpt2", "metaspace-always", "bare"])
def test_random_ids_decode_alike(style, tmp_path):
    rng = random.Random(3)
    with open_style(style, tmp_path) as pair:
        limit = pair.theirs.get_vocab_size() + 20
        for index in range(400):
            pair.check_decode(rng.choices(range(limit), k=rng.randrange(12)), index % 2 == 0)


@pytest.mark.parametrize("style", ["gpt2", "llama2", "qwen", "tekken"])
def test_long_runs(style, tmp_path):
    """Long enough to pass PCRE2's default limits, and for quadratic time to be minutes."""
    with open_style(style, tmp_path) as pair:
        for run in ("a", "A", " ", "\u0307\u0323"):
            pair.check_encode(run * (300_000 // len(run)) + "x")
