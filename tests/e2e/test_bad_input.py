"""A bad request gets an OpenAI-shaped 4xx before any stream starts, and disturbs no other."""

import copy
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.server import Server, copy_model

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
USER = {"role": "user", "content": "Hello"}
VALID = {
    CHAT: {"messages": [USER], "max_tokens": 2},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 2},
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {}}}

BAD_VALUES = {
    "model": [5],
    "n": [0, -1, 129, 1.5, "2", 2**63],
    "max_tokens": [-1, "5", 2.5, True, 1e30],
    "max_completion_tokens": [-1],
    "min_tokens": [-1, 3],
    "temperature": [-0.1, 1e39, "hot", []],
    "top_p": [-0.1, 1.1],
    "top_k": [-2, 0.5],
    "min_p": [-0.1, 1.1],
    "repetition_penalty": [0, -1, 1e-300, 1e300],
    "frequency_penalty": [-2.1, 2.1],
    "presence_penalty": [-2.1, 2.1],
    "seed": ["1", 1.5, 2**64],
    "stop": [5, {}, ["x"] * 257, "x" * 1025],
    "stop_token_ids": [5, [-1], [411], [2**32]],
    "logit_bias": [[], {"x": 1}, {"": 1}, {"411": 1}, {"-1": 1}, {"5": 101}, {"5": 1, "05": 2}],
    "prompt_logprobs": [-1, 21],
    "truncate_prompt_tokens": [0, -2],
    "priority": [2**40],
    "cache_salt": [5, "x" * 1025],
    "stream_options": [True],
    "echo": ["yes"],
    "ignore_eos": [1],
}

UNSUPPORTED = [
    ({"function_call": {"name": "f"}}, "function_call"),
    ({"structured_outputs": {"whitespace_pattern": " "}}, "structured_outputs.whitespace_pattern"),
    ({"use_beam_search": True}, "use_beam_search"),
    ({"best_of": 3}, "best_of"),
    ({"suffix": "x"}, "suffix"),
    ({"bad_words": ["x"]}, "bad_words"),
    ({"allowed_token_ids": [5]}, "allowed_token_ids"),
    ({"modalities": ["text", "audio"]}, "modalities[1]"),
    ({"truncation_side": "right"}, "truncation_side"),
]


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


BAD_SHAPES = [
    (CHAT, {"messages": None}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": "Hello"}, "messages"),
    (CHAT, {"messages": [USER, 5]}, "messages[1]"),
    (CHAT, {"messages": [{"content": "x"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
    (CHAT, user(None), "messages[0].content"),
    (CHAT, user(5), "messages[0].content"),
    (CHAT, user([{"type": "text"}]), "messages[0].content[0].text"),
    (CHAT, user([{"type": "image_url", "image_url": {}}]), "messages[0].content[0].type"),
    (CHAT, {"functions": [TOOL["function"]]}, "functions"),
    (CHAT, {"chat_template": "{{ 1 }}"}, "chat_template"),
    (CHAT, {"chat_template_kwargs": [1]}, "chat_template_kwargs"),
    (CHAT, {"logprobs": 1}, "logprobs"),
    (CHAT, {"top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    (COMPLETIONS, {"tools": [TOOL]}, "tools"),
    (COMPLETIONS, {"tool_choice": "required"}, "tool_choice"),
    (COMPLETIONS, {"thinking_token_budget": 5}, "thinking_token_budget"),
    (COMPLETIONS, {"prompt": None}, "prompt"),
    (COMPLETIONS, {"prompt": 5}, "prompt"),
    (COMPLETIONS, {"prompt": []}, "prompt"),
    (COMPLETIONS, {"prompt": [[5], []]}, "prompt"),
    (COMPLETIONS, {"prompt": "", "add_special_tokens": False}, "prompt"),
    (COMPLETIONS, {"prompt": [5, "x"]}, "prompt[1]"),
    (COMPLETIONS, {"prompt": [-1]}, "prompt"),
    (COMPLETIONS, {"prompt": [2**32 + 5]}, "prompt"),
    (COMPLETIONS, {"prompt": ["x"] * 9, "n": 128}, "prompt"),
    (COMPLETIONS, {"logprobs": -1}, "logprobs"),
    (COMPLETIONS, {"logprobs": 21, "echo": True}, "logprobs"),
    (COMPLETIONS, {"stop": ["x", 5]}, "stop[1]"),
    ("/tokenize", {}, "prompt"),
    ("/tokenize", {"prompt": "x", "messages": [USER]}, "prompt"),
    ("/detokenize", {}, "tokens"),
    ("/detokenize", {"tokens": [411]}, "tokens"),
]


def assert_refused(server, path, fields, param):
    error = server.post(path, VALID.get(path, {}) | {"stream": True} | fields).error(400)
    assert (error["type"], error["param"]) == ("invalid_request_error", param), fields
    assert error["message"].startswith(param)
    return error["message"]


@pytest.mark.parametrize("field", BAD_VALUES)
def test_bad_values_are_named(server, field):
    for path in VALID:
        for value in BAD_VALUES[field]:
            assert_refused(server, path, {field: value}, field)


def test_bad_shapes_are_named(server):
    for path, fields, param in BAD_SHAPES:
        assert_refused(server, path, fields, param)


def test_unsupported_features_are_refused_by_name(server):
    for path in VALID:
        for fields, param in UNSUPPORTED:
            assert "not supported" in assert_refused(server, path, fields, param)


MALFORMED = {
    "empty": b"",
    "cut": b'{"prompt": "x"',
    "trailing": b'{"prompt": "x"} x',
    "not an object": b"[]",
    "null": b"null",
    "nan": b'{"prompt": "x", "temperature": NaN}',
    "overflow": b'{"prompt": "x", "temperature": 1e999}',
    "invalid utf-8": b'{"prompt": "\xff\xc3"}',
    "lone surrogate": b'{"prompt": "\\ud83d"}',
    "long unfinished string": b'{"prompt": "' + "é".encode() * 100_000,
    "deep": b'{"prompt": "x", "extra": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_json(server, name):
    for path in (CHAT, COMPLETIONS, "/tokenize", "/detokenize"):
        message = server.post(path, MALFORMED[name]).error(400)["message"]
        assert "JSON" in message
        assert len(message) < 400


def test_an_object_with_very_many_keys_is_read(server):
    """Enough of them for quadratic time to be minutes."""
    extra = {f"key{i}": i for i in range(300_000)}
    assert server.complete("Hi", max_tokens=1, extra=extra)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("stream", [False, True])
def test_context_overflow_names_both_lengths(server, stream):
    chat = user("gate " * 3000)
    for path, body, numbers in [
        (CHAT, chat, [server.call("/tokenize", **chat)["count"]]),
        (COMPLETIONS, {"prompt": [5] * 2048}, []),
        (COMPLETIONS, {"prompt": [5] * 2000, "max_tokens": 49}, [2000, 49]),
        (COMPLETIONS, {"prompt": [5], "max_tokens": 2**63 - 1}, [2**63 - 1]),
        (COMPLETIONS, {"prompt": [5], "min_tokens": 2**40}, [2**40]),
    ]:
        error = server.post(path, body | {"stream": stream}).error(400)
        assert error["code"] == "context_length_exceeded"
        assert error["message"].startswith("This model's maximum context length is 2048 tokens")
        assert all(f" {number} " in error["message"] for number in numbers)


def test_one_bad_prompt_stops_the_whole_batch(server):
    before = server.metric("request_success_total")
    server.post(COMPLETIONS, {"prompt": [[5], [5] * 3000]}).error(400)
    assert server.metric("request_success_total") == before


def test_a_template_that_objects_or_is_missing_gives_400():
    with Server("gpt2") as server:
        assert "template" in server.post(CHAT, VALID[CHAT]).error(400)["message"]
    with Server("llama", "--chat-template", "{{ raise_exception('no thanks') }}") as server:
        assert "no thanks" in server.post(CHAT, VALID[CHAT]).error(400)["message"]


def test_non_finite_logits_fail_only_their_own_request(tmp_path):
    folder = copy_model("gpt2", tmp_path)
    weights = load_file(folder / "model.safetensors")
    weights["transformer.wpe.weight"][20] = np.nan
    save_file(weights, folder / "model.safetensors")
    body = {"prompt": [5, 6], "max_tokens": 50, "ignore_eos": True}
    with Server(folder) as server:
        assert "NaN" in server.post(COMPLETIONS, body).error(500)["message"]
        assert server.complete(**body, stream=True)[-1]["error"]["type"] == "server_error"
        assert server.complete([5, 6], ignore_eos=True)["usage"]["completion_tokens"] == 16
        assert server.metric("request_success_total", finished_reason="error") == 2
        server.wait_until_idle()


def mutated(body, rng):
    """The body with one value, at any depth, replaced by something of any type."""
    junk = [None, True, -1, 0, 1, 2**63, 0.5, "", "x\0é", [], [[]], [None], {}, {"type": "text"}]
    body = parent = copy.deepcopy(body)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or not parent[key] or rng.random() < 0.3:
            parent[key] = rng.choice(junk)
            return body
        parent = parent[key]


def test_mangled_requests_never_give_5xx_or_disturb_a_good_one(server):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    messages = [*user([{"type": "text", "text": "x"}])["messages"]]
    messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "y"}]
    schema = {"type": "array", "items": {"enum": [1]}, "minItems": 1}
    shared = {"n": 2, "stop": ["x"], "logit_bias": {"5": 1}, "echo": True, "prompt_logprobs": 1}
    shared |= {"stream": False, "stream_options": {"include_usage": True}, "min_tokens": 1}
    shared |= {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    chat = {"messages": messages, "chat_template_kwargs": {"a": 1}, "logprobs": True}
    chat |= {"tools": [TOOL], "tool_choice": TOOL, "thinking_token_budget": 1}
    bodies = {
        CHAT: shared | chat,
        COMPLETIONS: shared | {"prompt": [[5, 6], "x"], "logprobs": 1, "truncate_prompt_tokens": 1},
    }

    def mangle():
        rng = random.Random(0)
        for _ in range(300):
            for path, body in bodies.items():
                request = mutated(body, rng) | {"max_tokens": rng.randrange(3)}
                reply = server.post(path, request)
                assert reply.status in (200, 400), json.dumps(request)

    def good():
        return server.complete("Hello", max_tokens=50, seed=1, logprobs=1)["choices"]

    expected = good()
    with ThreadPoolExecutor(1) as pool:
        mangling = pool.submit(mangle)
        while not mangling.done():
            assert good() == expected
        mangling.result()
