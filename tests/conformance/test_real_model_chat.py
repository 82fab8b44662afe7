"""A real chat model through the `openai` package, and its replies against OpenAI's schemas."""

import os
from pathlib import Path

import jsonschema
import pytest
import torch
import yaml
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


def with_nullable(schema):
    """Respells OpenAPI 3.0's `nullable`, which the file still uses, as JSON Schema."""
    if isinstance(schema, list):
        return [with_nullable(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: with_nullable(value) for key, value in schema.items()}
    return {"anyOf": [converted, {"type": "null"}]} if schema.get("nullable") is True else converted


@pytest.fixture(scope="module")
def validate():
    if "SLUICE_TEST_DATA" not in os.environ:
        pytest.skip("needs openai/openapi.yaml under SLUICE_TEST_DATA")
    text = (Path(os.environ["SLUICE_TEST_DATA"]) / "openai/openapi.yaml").read_text()
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    components = with_nullable(yaml.load(text, loader)["components"])

    def check(name, instance):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(instance)

    return check


def test_chat_replies_fit_the_schemas(server, validate):
    for extra in ({}, {"logprobs": True, "top_logprobs": 2, "n": 2, "return_token_ids": True}):
        options = {"max_tokens": 4, "stream_options": {"include_usage": True}, **extra}
        validate("CreateChatCompletionResponse", server.chat(QUESTION, **options))
        for event in server.chat(QUESTION, stream=True, **options):
            validate("CreateChatCompletionStreamResponse", event)


def test_other_replies_fit_the_schemas(server, validate):
    for extra in ({}, {"logprobs": 2, "n": 2}):
        validate("CreateCompletionResponse", server.complete("Once", max_tokens=4, **extra))
    # The schema has no room for a chunk that is not its choice's last, so each choice gets one.
    usage = {"include_usage": True}
    for event in server.complete("Once", max_tokens=1, stream=True, stream_options=usage):
        validate("CreateCompletionResponse", event)
    validate("ListModelsResponse", server.get("/v1/models").json())
    validate("Model", server.get(f"/v1/models/{MODEL}").json())
    validate("ErrorResponse", server.post("/v1/completions", {"prompt": 5}).json())
    with pytest.raises(jsonschema.ValidationError):
        validate("CreateChatCompletionResponse", server.complete("Once", max_tokens=1))
