"""Teacher-forced scores of real models against transformers in float32."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.server import ROOT, Server

TOKENS = 600  # several attention segments, and more than one step's budget
ALTERNATIVES = 20
# transformers keeps keys and values in float32, and Sluice rounds them to f16.
TOLERANCE = 0.05


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_scores_agree_with_transformers(name):
    text = (ROOT / "LICENSE").read_text()
    tokens = AutoTokenizer.from_pretrained(name).encode(" ".join(text.split()))[:TOKENS]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        expected = model(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1)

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
