"""Runs the libFuzzer targets one after another, on seeds made from the fixtures.

Each corpus is kept in BUILD/corpus/NAME, and an input that fails in BUILD/NAME-crash-HASH.
"""

import argparse
import json
import re
import struct
import subprocess
import sys
from pathlib import Path

MODELS = Path("tests/fixtures/models")
SAMPLE = "<s> It's  2024, é\n😀<|im_end|></s>"


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def safetensors_seeds():
    yield compact({"metadata": {}, "weight_map": {"a": "one.safetensors", "b": "sub/two"}})
    for dtype, size in [("BF16", 2), ("F32", 4), ("F8_E4M3", 1), ("I64", 8)]:
        header = compact(
            {
                "__metadata__": {"format": "pt"},
                "a.weight": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * size]},
                "b": {"dtype": dtype, "shape": [], "data_offsets": [6 * size, 7 * size]},
            }
        )
        yield struct.pack("<Q", len(header)) + header + bytes(7 * size)


def gguf_seeds():
    for file in sorted(Path("tests/fixtures/gguf").glob("*.gguf")):
        data = file.read_bytes()
        yield data[: (data.rfind(b".weight") + 512) // 2 * 2]


def tokenizer_seeds():
    split = {"type": "Split", "pattern": {"Regex": r" ?\p{L}+|\s+"}, "behavior": "Isolated"}
    splitters = [split | {"invert": False}, {"type": "Digits"}, {"type": "Punctuation"}]
    normalizers = [
        {"type": "NFKC"},
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        {"type": "Strip", "strip_left": True, "strip_right": True},
    ]
    for name in ["llama", "mistral", "gpt2"]:
        document = json.loads((MODELS / name / "tokenizer.json").read_bytes())
        yield compact(document) + b"\0" + SAMPLE.encode()
        # With small tables, most mutations fall on the components.
        document["model"] |= {
            "vocab": {piece: i for i, piece in enumerate(["<unk>", "<s>", "</s>", "t", "s", "ts"])},
            "merges": [["t", "s"]],
        }
        yield compact(document) + b"\0" + SAMPLE.encode()
        document["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splitters}
        yield compact(document) + b"\0" + SAMPLE.encode()


def jinja_seeds():
    yield from (file.read_bytes() for file in sorted(MODELS.glob("*/chat_template.jinja")))
    yield (
        b"{% macro m(a, b=1) %}{{ a }}{% endmacro %}{% set n = namespace(x=0) %}{# c #}"
        b"{% for k, v in mapping.items() if v %}{% set n.x = loop.index %}{{ m(k) }}{% break %}"
        b"{% else %}{% endfor %}{% filter upper %}{% raw %}{{{% endraw %}{% endfilter %}"
    )
    for line in Path("tests/e2e/jinja_expressions.txt").read_bytes().splitlines():
        if line and not line.startswith(b"#"):
            yield b"{{ " + line + b" }}"


def request_seeds():
    call = {"id": "c", "function": {"name": "f", "arguments": '{"a": [1]}'}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "name": "u", "content": [{"type": "text", "text": SAMPLE}]},
        {"role": "assistant", "content": None, "reasoning": "r", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
    ]
    yield compact({"messages": messages, "chat_template_kwargs": {"extra": [1.5]}})
    yield compact({"messages": messages[:2], "continue_final_message": True, "logprobs": True})
    yield compact({"prompt": [[1, 2], "a"], "echo": True, "logprobs": 1, "max_tokens": 0})
    yield compact({"prompt": SAMPLE, "truncate_prompt_tokens": -1, "stop": ["a"], "seed": -1})
    yield compact({"prompt": [1], "n": 2, "top_k": 3, "top_p": 0.5, "logit_bias": {"1": -100}})
    yield compact({"prompt": "a", "min_tokens": 1, "stop_token_ids": [2], "temperature": 1e-9})


def schema_seeds():
    text = {"type": "string", "minLength": 1, "maxLength": 20}
    schemas = [
        {"properties": {"a": text, "b": {"$ref": "#"}}, "required": ["a"], "maxProperties": 3},
        {"patternProperties": {"^x": text}, "additionalProperties": {"enum": [1.5, "é", [{}]]}},
        {"prefixItems": [{"format": "date"}], "items": {"pattern": "^[a-c]+$"}, "maxItems": 3},
        {"allOf": [{"minimum": -2.5}, {"exclusiveMaximum": 70, "multipleOf": 0.5}]},
        {"oneOf": [{"const": None}, {"$ref": "#/$defs/t"}], "$defs": {"t": text}},
    ]
    yield from (style + compact(schema) for style in [b"j", b"l", b"p", b"q"] for schema in schemas)


def grammar_seeds():
    yield rb"r^(?!a)(?<n>\d{1,3}|[^\sx-z]+?)*\u00e9.\p{Nd}?$"
    yield b'groot ::= root "+" a | a # c\na ::= [0-9]{1,2} | "(" root ")" | b*\nb ::= "\\n" b | '
    yield b'gstart: "a"i (b | /x+/s)~1..3 [INT]\n?b.2: "a".."c" start -> c\n%import common.INT'
    tag = {"begin": "<f>", "content": {"type": "any_text"}, "end": ["</f>", "<|im_end|>"]}
    yield b"t" + compact({"format": {"type": "triggered_tags", "triggers": ["<f"], "tags": [tag]}})
    yield b"t" + compact({"structures": [tag | {"schema": {}}], "triggers": ["<"]})


def reply_seeds():
    yield from (bytes([index, index, 0, 255]) + b"a" for index in range(16))


# The seeds, and the sources whose string literals are the parser's keywords.
TARGETS = {
    "safetensors": (safetensors_seeds, ["engine/checkpoint/safetensors.cc"]),
    "gguf": (gguf_seeds, ["engine/checkpoint/gguf/config.cc", "text/tokenizer/gguf_*.cc"]),
    "tokenizer": (tokenizer_seeds, ["text/tokenizer/components.cc"]),
    "schema": (schema_seeds, ["text/grammar/schema.cc", "text/grammar/formats.cc"]),
    "grammar": (grammar_seeds, ["text/grammar/notation.cc", "text/grammar/structural_tag.cc"]),
    "jinja": (jinja_seeds, ["text/jinja/*.cc"]),
    "reply": (reply_seeds, ["server/chat/formats.cc"]),
    "request": (request_seeds, ["server/openai/requests.cc", "server/openai/messages.cc"]),
}


def dictionary(patterns):
    text = "".join(file.read_text() for pattern in patterns for file in Path().glob(pattern))
    numbers = {f'"{number}"' for number in [-1, 1 << 24, 1 << 31, (1 << 63) - 1, -(1 << 63), 1e308]}
    return "\n".join(sorted(numbers | set(re.findall(r'"[\w.-]{2,40}"', text, re.ASCII))))


def run(build, name, seconds):
    seeds, sources = TARGETS[name]
    corpus = build / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)
    words = build / f"{name}.dict"
    words.write_text(dictionary(sources))
    log = build / f"{name}.log"
    command = [build / f"{name}_fuzzer", corpus, f"-dict={words}", f"-max_total_time={seconds}"]
    command += [f"-artifact_prefix={build}/{name}-", "-timeout=60", "-print_final_stats=1"]
    with log.open("w") as output:
        passed = subprocess.run(command, stderr=output).returncode == 0
    text = log.read_text(errors="replace")
    if passed:
        count = re.search(r"number_of_executed_units: (\d+)", text)[1]
        print(f"{name}: no finding in {int(count):,} executions", flush=True)
    else:
        print(f"{text[-4000:]}\n{name}: FAILED; see {log}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGETS))
    parser.add_argument("--build", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    results = [run(arguments.build, name, arguments.seconds) for name in arguments.names or TARGETS]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
