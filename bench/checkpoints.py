"""The models of the comparison, as folders of safetensors."""

import itertools
import json
import math
import shutil
import string
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

SHAPES = Path(__file__).parent / "shapes"
RANDOM_MODELS = ["llama-3.2-1b"]
REAL_MODELS = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite-3.1-1b-a400m": "ibm-granite/granite-3.1-1b-a400m-instruct",
}

# NumPy has no bfloat16, so tensors are held as the upper halves of floats.
Bf16 = NDArray[np.uint16]
Config = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    source: str  # what `sluice serve` is given
    folder: Path

    def read_json(self, name: str) -> Config:
        return dict(json.loads((self.folder / name).read_text("utf-8")))

    @property
    def config(self) -> Config:
        config = self.read_json("config.json")
        config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
        return config

    @property
    def weight_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("model*.safetensors"))

    def tensors(self) -> Iterator[tuple[str, Bf16]]:
        data = np.memmap(self.folder / "model.safetensors", mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{self.folder}: {name} is {entry['dtype']}, not BF16")
            begin, end = entry["data_offsets"]
            yield name, data[start + begin : start + end].view(np.uint16).reshape(entry["shape"])


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Of a Llama with a tied head."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (config["vocab_size"], hidden)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    shapes["norm"] = (hidden,)
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def write_random_weights(config: Config, path: Path) -> None:
    shapes = tensor_shapes(config)
    header, offset = {}, 0
    for name, shape in shapes.items():
        end = offset + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)

    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for shape in shapes.values():
            if len(shape) == 1:
                values = np.ones(shape, np.float32)
            else:  # multiples of 2^-12, which bf16 and f16 both hold exactly
                values = random.integers(-127, 128, shape, np.int8) * np.float32(2**-12)
            values.view(np.uint16)[..., 1::2].copy().tofile(file)


def byte_level_alphabet() -> list[str]:
    """GPT-2's: printable Latin-1 stands for itself, and the other bytes follow from U+0100."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    return [chr(code) for code in [*printable, *range(0x100, 0x200 - len(printable))]]


def write_tokenizer(config: Config, folder: Path) -> None:
    """Every id is a byte or a short word, so that each token generated is streamed as text."""
    specials = {"bos_token": "<|begin|>", "eos_token": "<|end|>"}
    words = (
        "".join(letters)
        for length in itertools.count(2)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    merged = list(itertools.islice(words, config["vocab_size"] - 256 - len(specials)))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": config[f"{role}_id"], "content": text, "special": True, **flags}
            for role, text in specials.items()
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: index for index, text in enumerate(byte_level_alphabet() + merged)},
            "merges": [f"{word[:-1]} {word[-1]}" for word in merged],
        },
    }
    template = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({**specials, "chat_template": template})
    )


def prepare(name: str, work_dir: Path) -> Checkpoint:
    """Writes seeded random weights once, or finds a real model: by its name here, as a folder, or
    on the hub."""
    if name not in RANDOM_MODELS:
        source = REAL_MODELS.get(name, name)
        if name not in REAL_MODELS and Path(name).is_dir():
            return Checkpoint(Path(name).resolve().name, source, Path(name))
        files = ["*.json", "*.jinja", "model*.safetensors", "tokenizer.model"]
        others = ["*/*"]  # such as training logs and ONNX exports
        snapshot = snapshot_download(source, allow_patterns=files, ignore_patterns=others)
        return Checkpoint(name.replace("/", "--"), source, Path(snapshot))

    folder = work_dir / name
    if not folder.exists():
        partial = work_dir / f"{name}.partial"
        shutil.copytree(SHAPES / name, partial, dirs_exist_ok=True)
        config = json.loads((partial / "config.json").read_text())
        write_tokenizer(config, partial)
        write_random_weights(config, partial / "model.safetensors")
        partial.rename(folder)
    return Checkpoint(name, str(folder), folder)
