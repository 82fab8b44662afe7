"""What a JSON schema adds to the first token and to decoding, with a vocabulary of 150,000.

The model has random weights. Its vocabulary is a BPE trained as Qwen's is split, on Python's
standard library and on made-up words in four scripts.
"""

import argparse
import contextlib
import http.client
import importlib
import itertools
import json
import random
import statistics
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from checkpoints import SHAPES, byte_level_alphabet, write_random_weights
from servers import HOST, Server, running, sluice_command

VOCABULARY = 150_000
SPLIT = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# The first letter, how many there are, the longest word, and how many words.
SCRIPTS = [
    (0x4E00, 5000, 2, 20_000),
    (0x430, 32, 6, 5000),
    (0x627, 20, 5, 4000),
    (97, 26, 6, 30_000),
]

Schema = dict[str, Any]


def record(**properties: Schema) -> Schema:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def typical_schema(first_key: str) -> Schema:
    """As Pydantic writes them. A new first key makes it one that no cache has seen."""
    text = {"type": "string"}
    item = record(name=text, count={"type": "integer", "minimum": 1}, price={"type": "number"})
    return record(
        **{first_key: text},
        status={"enum": ["open", "paid", "shipped"]},
        placed={"type": "string", "format": "date"},
        note={"anyOf": [{"type": "string", "maxLength": 200}, {"type": "null"}]},
        items={"type": "array", "items": {"$ref": "#/$defs/item"}, "minItems": 8},
    ) | {"$defs": {"item": item}}


def typical_reply(first_key: str) -> str:
    items = [{"name": "a box of blue pencils", "count": 12, "price": 3.5}] * 8
    order = {"status": "paid", "placed": "2024-02-29", "note": "Leave it by the door, please."}
    return json.dumps({first_key: "Ada Lovelace of London", **order, "items": items}, indent=2)


def training_text() -> Iterator[str]:
    library = Path(sysconfig.get_path("stdlib"))
    for file in sorted(library.rglob("*.py")):
        if "site-packages" not in file.parts and "test" not in file.parts:
            yield file.read_text("utf-8", errors="ignore")
    rng = random.Random(0)
    for first, letters, longest, count in SCRIPTS:
        for _ in range(count):
            codes = rng.choices(range(first, first + letters), k=rng.randint(2, longest))
            yield (" " * (first < 0x4E00) + "".join(map(chr, codes)) + "\n") * 3


def write_model(folder: Path) -> None:
    library = importlib.import_module("tokenizers")  # build/oracle's, since 1.0 cannot train
    splitters = library.pre_tokenizers
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.pre_tokenizer = splitters.Sequence(
        [
            splitters.Split(library.Regex(SPLIT), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = library.decoders.ByteLevel()
    trainer = library.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|end|>"],
        initial_alphabet=byte_level_alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_text(), trainer)
    if tokenizer.get_vocab_size() < VOCABULARY:
        raise RuntimeError(f"the text made only {tokenizer.get_vocab_size()} tokens")
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))

    config = json.loads((SHAPES / "smollm2-135m" / "config.json").read_text())
    config |= {"vocab_size": VOCABULARY, "head_dim": 64, "bos_token_id": 0, "eos_token_id": 0}
    write_random_weights(config, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def time_masks(probe: Path, folder: Path) -> None:
    """Without a model, along a reply such as a real one writes."""
    keys = ["customer", "buyer", "buyer"]
    asks = [
        {"kind": "json", "source": json.dumps(typical_schema(key)), "timed": typical_reply(key)}
        for key in keys
    ]
    lines = "\n".join(map(json.dumps, asks))
    command = [probe, folder / "tokenizer.json"]
    output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout
    print("| Schema | Compiling, ms | First mask | Mean mask | Median | Slowest |")
    print("|---|---|---|---|---|---|")
    for title, line in zip(["The first", "Another", "Cached"], output.splitlines(), strict=True):
        reply = json.loads(line)
        if reply["faults"]:
            raise RuntimeError("the reply did not fit its schema")
        masks = reply["mask_ms"]
        cells = [reply["compile_ms"], masks[0], statistics.mean(masks), statistics.median(masks)]
        print(f"| {title} |", *(f"{cell:.2f} |" for cell in [*cells, max(masks)]))


def time_stream(server: Server, body: dict[str, Any]) -> tuple[float, float]:
    """Milliseconds to the first token, and for each one after it."""
    body = body | {"stream": True, "stream_options": {"include_usage": True}}
    with contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=60)) as client:
        start = time.monotonic()
        client.request("POST", "/v1/completions", json.dumps(body))
        response = client.getresponse()
        if response.status != 200:
            raise RuntimeError(f"the request failed: {response.read()!r}")
        events = [(time.monotonic(), line) for line in response if line.startswith(b"data: {")]
    tokens = json.loads(events[-1][1].removeprefix(b"data: "))["usage"]["completion_tokens"]
    return 1000 * (events[0][0] - start), 1000 * (events[-1][0] - events[0][0]) / (tokens - 1)


def time_server(sluice: Path, folder: Path, threads: int, runs: int) -> None:
    # Random weights would never close a string. This closes one every ten tokens or so.
    closing = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]['",']
    body = {"prompt": "An order, in JSON:", "max_tokens": 96, "logit_bias": {closing: 10}}
    keys = (f"customer_{number}" for number in itertools.count())
    formats: dict[str, Callable[[], dict[str, Any]]] = {
        "None": lambda: {"ignore_eos": True},
        "New": lambda: {"structured_outputs": {"json": typical_schema(next(keys))}},
        "Cached": lambda: {"structured_outputs": {"json": typical_schema("customer")}},
    }
    times: dict[str, list[tuple[float, float]]] = {title: [] for title in formats}
    with running(sluice_command(sluice, str(folder), threads)) as server:
        for seed, (title, extra) in itertools.product(range(runs + 1), formats.items()):
            times[title].append(time_stream(server, body | extra() | {"seed": seed}))
    print("\n| Schema | First token, ms | Each later token, ms |\n|---|---|---|")
    for title, pairs in times.items():
        first, later = (statistics.median(column) for column in zip(*pairs[1:], strict=True))
        print(f"| {title} | {first:.1f} | {later:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=5, help="0 times only the masks")
    arguments = parser.parse_args()
    folder = arguments.build / "bench" / "large-vocabulary"
    if not (folder / "config.json").exists():
        write_model(folder)
    time_masks(arguments.build / "tests" / "grammar_probe", folder)
    if arguments.runs:
        time_server(arguments.build / "sluice", folder, arguments.threads, arguments.runs)


if __name__ == "__main__":
    main()
