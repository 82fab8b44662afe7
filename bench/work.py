"""The least reading and arithmetic that a workload needs, counted from a model's GGUF file."""

from dataclasses import dataclass
from pathlib import Path

import gguf

from servers import Workload


@dataclass(frozen=True)
class Work:
    """For each token that a workload's speed counts."""

    bytes: float
    operations: float  # two for each multiply-add


@dataclass
class Weights:
    bytes: int = 0
    count: int = 0


class Model:
    def __init__(self, path: Path) -> None:
        reader = gguf.GGUFReader(path)
        prefix = reader.fields["general.architecture"].contents() + "."
        keys = {
            name.removeprefix(prefix): field.contents()
            for name, field in reader.fields.items()
            if name.startswith(prefix)
        }
        heads = keys["attention.head_count"]
        head_size = keys.get("attention.key_length", keys["embedding_length"] // heads)
        kv_heads = keys.get("attention.head_count_kv", heads)
        self.kv_bytes: int = keys["block_count"] * 2 * kv_heads * head_size * 2  # of one token
        self.products_per_key: int = keys["block_count"] * 2 * heads * head_size
        # Of a layer's experts, for one token.
        self.active_share: float = keys.get("expert_used_count", 0) / (
            keys.get("expert_count") or 1
        )

        # An embedding is only looked up, unless it is the head too.
        tensors = {tensor.name: tensor for tensor in reader.tensors}
        embedding = tensors.pop("token_embd.weight")
        head = tensors.pop("output.weight", embedding)
        self.head = Weights(head.n_bytes, head.n_elements)
        self.dense, self.experts = Weights(), Weights()
        for name, tensor in tensors.items():
            kind = self.experts if "_exps." in name else self.dense
            kind.bytes += tensor.n_bytes
            kind.count += tensor.n_elements

    def step_bytes(self, rows: int) -> float:
        """Each expert that gets a row is read once. Rows are taken to choose independently and
        evenly, which touches the most: 99% of the experts, for 16 rows that take a quarter each."""
        touched = 1 - (1 - self.active_share) ** rows
        return self.dense.bytes + self.head.bytes + touched * self.experts.bytes

    def work(self, workload: Workload) -> Work:
        """Attention sees the whole context. Only decode steps count keys and values as bytes."""
        streams, prompt, steps = workload.streams, workload.input_len, workload.output_len - 1
        per_row = self.dense.count + self.active_share * self.experts.count
        prefill_products = prompt * (per_row + self.products_per_key * prompt / 2) + self.head.count
        step_products = per_row + self.products_per_key * (prompt + steps / 2) + self.head.count
        cached = self.kv_bytes * (prompt + steps / 2)
        if steps == 0:
            return Work(self.step_bytes(prompt) / prompt, 2 * prefill_products / prompt)
        if streams == 1:
            return Work(self.step_bytes(1) + cached, 2 * step_products)
        read = self.step_bytes(streams * prompt) + steps * (
            self.step_bytes(streams) + streams * cached
        )
        products = prefill_products + steps * step_products
        return Work(read / streams / workload.output_len, 2 * products / workload.output_len)
