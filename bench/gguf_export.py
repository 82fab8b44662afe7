"""Writes a checkpoint as GGUF, so that llama-server runs the same weights.

The default models, two plain Llamas, are written here, which needs no PyTorch. Any other is left to
llama.cpp's converter.
"""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from checkpoints import Bf16, Checkpoint, Config

PLAIN_LLAMAS = ["smollm2-135m", "llama-3.2-1b"]
FILE_TYPES = {"bf16": gguf.LlamaFileType.MOSTLY_BF16, "f16": gguf.LlamaFileType.MOSTLY_F16}


def add_dimensions(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    tokenizer, config = checkpoint.read_json("tokenizer.json"), checkpoint.config
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    texts = {index: text for text, index in tokenizer["model"]["vocab"].items()} | added
    ids = range(config["vocab_size"])
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")  # the real model's; the random one is sent only ids
    writer.add_token_list([texts[index] for index in ids])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in ids]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.read_json("tokenizer_config.json")["chat_template"])


def interleave_rope_pairs(weight: Bf16, head_dim: int) -> Bf16:
    """transformers rotates a head's rows i and i + head_dim / 2; llama.cpp rotates neighbours."""
    halves = weight.reshape(-1, 2, head_dim // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def add_tensors(writer: gguf.GGUFWriter, checkpoint: Checkpoint, dtype: str) -> None:
    config = checkpoint.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, bits in checkpoint.tensors():
        name = names.get_name(source_name, try_suffixes=[".weight"])
        if name is None:
            raise ValueError(f"GGUF has no name for {source_name}")
        if ".q_proj." in source_name or ".k_proj." in source_name:
            bits = interleave_rope_pairs(bits, config["head_dim"])
        if bits.ndim == 2 and dtype == "bf16":
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:  # llama.cpp wants its norms in f32
            values = (bits.astype(np.uint32) << 16).view(np.float32)
            writer.add_tensor(name, values.astype(np.float16) if bits.ndim == 2 else values)


def write_llama(checkpoint: Checkpoint, dtype: str, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(FILE_TYPES[dtype])
    add_dimensions(writer, checkpoint.config)
    add_tokenizer(writer, checkpoint)
    add_tensors(writer, checkpoint, dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*arguments: str | Path) -> None:
    command = [str(argument) for argument in arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")


@dataclass(frozen=True)
class Exporter:
    work_dir: Path
    converter: list[str]  # the command that runs convert_hf_to_gguf.py
    llama_quantize: Path

    def file(self, checkpoint: Checkpoint, kind: str) -> Path:
        """Of bf16, f16, or a type such as Q4_K_M. It is written unless it is there already."""
        path = self.work_dir / f"{checkpoint.name}-{kind}.gguf"
        if path.exists():
            return path
        partial = path.with_suffix(".partial")
        if kind not in FILE_TYPES:
            run(self.llama_quantize, self.file(checkpoint, "f16"), partial, kind)
        elif checkpoint.name in PLAIN_LLAMAS:
            write_llama(checkpoint, kind, partial)
        else:
            run(*self.converter, checkpoint.folder, "--outtype", kind, "--outfile", partial)
        return partial.rename(path)
