"""Teacher-forced scores of real models against transformers in float32."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from tests.support.server import ROOT, Server

TOKENS = 600  # several attention segments, and more than one step's budget
ALTERNATIVES = 20
# Now and then the two round a key to neighbouring f16 values.
TOLERANCE = 0.02


class HalfCache(DynamicCache):
    """Keeps keys and values as Sluice does. That alone moves SmolLM2's scores by up to 0.06."""

    def update(self, keys, values, *arguments, **options):
        return super().update(keys.half().float(), values.half().float(), *arguments, **options)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_scores_agree_with_transformers(name):
    text = (ROOT / "LICENSE").read_text()
    tokens = AutoTokenizer.from_pretrained(name).encode(" ".join(text.split()))[:TOKENS]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        expected, unrounded = (
            model(torch.tensor([tokens]), past_key_values=cache).logits[0, :-1].log_softmax(-1)
            for cache in (HalfCache(), DynamicCache())
        )
    best = unrounded.topk(ALTERNATIVES).indices
    drift = (expected - unrounded).gather(1, best).abs().max()
    print(f"{name}: an f16 cache moves transformers' own scores by up to {drift:.4f}")

    with Server(name, "--device", "cpu", "--max-num-batched-tokens", 250) as server:
        reply = server.complete(tokens, max_tokens=1, prompt_logprobs=ALTERNATIVES)
    scored = reply["choices"][0]["prompt_logprobs"][1:]
    assert len(scored) == TOKENS - 1

    errors = []
    for row, scores, token in zip(expected, scored, tokens[1:], strict=True):
        found = {int(key): entry["logprob"] for key, entry in scores.items()}
        assert token in found
        errors += [abs(logprob - row[key].item()) for key, logprob in found.items()]
        best, second = row.topk(2).values
        if best - second > 2 * TOLERANCE:
            assert max(found, key=found.get) == row.argmax()
    print(f"{name}: largest error {max(errors):.4f}, mean {sum(errors) / len(errors):.5f}")
    assert max(errors) < TOLERANCE
