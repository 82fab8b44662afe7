"""A real chat model through the `openai` package."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.server import Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def server():
    with Server(MODEL) as running:
        yield running


def chat(server, messages, **options):
    return server.client.chat.completions.create(
        model=MODEL, messages=messages, temperature=0, **options
    )


def test_answers_and_stops_by_itself(server):
    [choice] = chat(server, QUESTION).choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"
    chunks = chat(server, QUESTION, stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == choice.message.content


def test_a_second_turn_reuses_the_first(server):
    first = chat(server, QUESTION)
    follow_up = {"role": "user", "content": "And what is the capital of Italy?"}
    second = chat(server, [*QUESTION, first.choices[0].message, follow_up])
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens / 2


def test_a_count_ends_at_its_stop_string(server):
    chunks = server.client.completions.create(
        model=MODEL, prompt="1, 2, 3, 4,", temperature=0, stop=["7, 8"], stream=True
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == " 5, 6, "


def test_prompt_and_logprobs_agree_with_transformers(server):
    reply = chat(server, QUESTION, logprobs=True, extra_body={"return_token_ids": True})
    prompt, [choice] = reply.prompt_token_ids, reply.choices
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rendered = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
    assert prompt == tokenizer.encode(rendered, add_special_tokens=False)

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + choice.token_ids])).logits[0, len(prompt) - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(logits)), choice.token_ids].tolist()
    assert [entry.logprob for entry in choice.logprobs.content] == pytest.approx(expected, abs=0.05)
