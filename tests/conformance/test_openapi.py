"""Every reply and stream event of the OpenAI routes, against OpenAI's own schemas."""

import os
import signal
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.scripted_model import CHAT_TOOLS, FUNCTIONS, reciting
from tests.support.server import PATIENCE, Reply, Server, slow_model_in
from tests.support.turns import named_events

USAGE = {"stream_options": {"include_usage": True}}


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

    def check(name, *instances):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        for instance in instances:
            jsonschema.Draft202012Validator(schema).validate(instance)

    return check


def test_the_schemas_can_fail(scripted, validate):
    with pytest.raises(jsonschema.ValidationError):
        validate("CreateChatCompletionResponse", scripted.complete("Once"))
    with pytest.raises(jsonschema.ValidationError):
        validate("Response", scripted.call("/v1/responses", input="Hello") | {"output": [{}]})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"logprobs": True, "top_logprobs": 2, "n": 2, "return_token_ids": True},
        reciting("thought"),
        {"tools": CHAT_TOOLS, **reciting("calls")},
        {"tools": CHAT_TOOLS, "max_tokens": 3, **reciting("calls")},
        {"tools": CHAT_TOOLS, **reciting("namespaced")},
    ],
)
def test_chat(scripted, validate, options):
    validate("CreateChatCompletionResponse", scripted.chat("Hello", **options))
    events = scripted.chat("Hello", stream=True, **USAGE, **options)
    validate("CreateChatCompletionStreamResponse", *events)


def test_completions(scripted, validate):
    for extra in ({}, {"logprobs": 2, "n": 2}):
        validate("CreateCompletionResponse", scripted.complete("Once", **extra))
    # The schema has no room for a chunk that is not its choice's last, so each choice gets one.
    events = scripted.complete("Once", max_tokens=1, stream=True, **USAGE)
    validate("CreateCompletionResponse", *events)


TOOLS = [
    *({"type": "function", **function} for function in FUNCTIONS),
    {"type": "custom", "name": "apply_patch"},
    {
        "type": "namespace",
        "name": "mcp__maps",
        "description": "Maps.",
        "tools": [{"type": "function", "name": "route"}],
    },
    {"type": "web_search"},
]


@pytest.mark.parametrize(
    "options",
    [
        {"instructions": "Be brief.", "metadata": {"a": "b"}, "temperature": 0},
        {"reasoning": {"effort": "low"}, **reciting("thought")},
        {"tools": TOOLS, **reciting("calls")},
        {"tools": TOOLS, "max_output_tokens": 3, **reciting("calls")},
        {"tools": TOOLS, **reciting("patch")},
        {"tools": TOOLS, **reciting("namespaced")},
    ],
)
def test_responses(scripted, validate, options):
    body = {"input": "Hello", **options}
    validate("Response", scripted.call("/v1/responses", **body))
    events = named_events(scripted.post("/v1/responses", body | {"stream": True}))
    validate("ResponseStreamEvent", *events)
    validate("TokenCountsResource", scripted.call("/v1/responses/input_tokens", **body))


def test_a_response_that_fails(validate, tmp_path):
    body = {"input": "Hello", "ignore_eos": True, "stream": True}
    with (
        Server(*slow_model_in(tmp_path), "--shutdown-timeout", 0) as server,
        closing(server.begin("POST", "/v1/responses", body)) as connection,
    ):
        response = connection.getresponse()
        server.process.send_signal(signal.SIGTERM)
        last = named_events(Reply.of(response))[-1]
        assert server.process.wait(PATIENCE) == 0
    validate("ResponseFailedEvent", last)


def test_embeddings(validate):
    with Server("llama", "--runner", "pooling") as server:
        validate("CreateEmbeddingResponse", server.call("/v1/embeddings", input=["a", "b"]))


def test_models_and_errors(scripted, validate):
    validate("ListModelsResponse", scripted.get("/v1/models").json())
    validate("Model", scripted.get("/v1/models/scripted").json())
    for path in ("completions", "chat/completions", "responses", "embeddings", "nothing"):
        validate("ErrorResponse", scripted.post(f"/v1/{path}", {}).json())
