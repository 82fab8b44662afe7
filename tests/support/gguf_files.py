"""GGUF files for tests, all written by the gguf package."""

import json
from pathlib import Path

import gguf
import numpy as np

GGUFS = Path(__file__).parents[1] / "fixtures/gguf"


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def edited(name, path, keys=None, tensors=None):
    """Copies a fixture. A key or tensor that is given as None is left out, and a tensor may be
    given as an array, a pair of bytes and their type, or a function of the old bytes."""
    keys, tensors = dict(keys or {}), dict(tensors or {})
    reader = gguf.GGUFReader(GGUFS / f"{name}.gguf")
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()
    for key, field in reader.fields.items():
        if key not in keys and not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    old = {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors}
    for tensor, value in (old | tensors).items():
        if callable(value):
            value = (value(old[tensor][0]), old[tensor][1])
        if isinstance(value, tuple):
            writer.add_tensor(tensor, value[0], raw_dtype=value[1])
        elif value is not None:
            writer.add_tensor(tensor, value)
    finish(writer)
    return path


def byte_level_vocabulary(tokenizer_json, pre_tokenizer, path):
    """Only a tokenizer's tables, so that all else has to follow from the pre-tokenizer's name."""
    source = json.loads(tokenizer_json.read_text("utf-8"))
    tokens = {i: (text, gguf.TokenType.NORMAL) for text, i in source["model"]["vocab"].items()}
    for added in source["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    merges = source["model"]["merges"]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([tokens[i][0] for i in range(len(tokens))])
    writer.add_token_types([tokens[i][1] for i in range(len(tokens))])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    if "<s>" in source["model"]["vocab"]:
        writer.add_bos_token_id(source["model"]["vocab"]["<s>"])
    finish(writer)
    return path
