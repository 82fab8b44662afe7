"""Anthropic's Messages API, as Claude Code uses it."""

import json

import pytest

from tests.support.scripted_model import CHAT_TOOLS, CITY, CONTEXT, NOTHING, SCRIPTS, reciting
from tests.support.server import Server
from tests.support.turns import BLOCK_SIZE, assert_same_prompt, chat_call, named_events

PATH = "/v1/messages"
HELLO = {"role": "user", "content": "Hello"}
REQUEST = {"messages": [HELLO], "max_tokens": 100}
ADAPTIVE = {"type": "adaptive"}
TOOLS = [
    {"name": "weather", "description": "Today's weather.", "input_schema": CITY},
    {"name": "clock", "input_schema": NOTHING, "defer_loading": True},
]


def text(words):
    return {"type": "text", "text": words}


def gather(events):
    """The message that a stream builds, which must have one block open at a time."""
    start, *middle, ending, stop = [event for event in events if event["type"] != "ping"]
    kinds = [event["type"] for event in (start, ending, stop)]
    assert kinds == ["message_start", "message_delta", "message_stop"]
    blocks, block = start["message"]["content"], None
    for event in middle:
        assert event["index"] == len(blocks)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            [(key, piece)] = [entry for entry in event["delta"].items() if entry[0] != "type"]
            block[key] = block.get(key, "") + piece
        else:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
            blocks.append(block)
            block = None
    assert block is None
    assert prompt_length(start["message"]["usage"]) == prompt_length(ending["usage"])
    return start["message"] | ending["delta"] | {"usage": ending["usage"]}


def prompt_length(usage):
    return sum(count for name, count in usage.items() if name.endswith("input_tokens"))


def gist(message):
    blocks = [block | {"id": None} for block in message["content"]]
    return blocks, message["stop_reason"], message["stop_sequence"]


def both_ways(server, **fields):
    """Returns the unstreamed message, once the stream has been found to say the same."""
    whole = server.call(PATH, **REQUEST | fields)
    streamed = gather(named_events(server.post(PATH, REQUEST | fields | {"stream": True})))
    assert gist(streamed) == gist(whole)
    assert streamed["usage"]["output_tokens"] == whole["usage"]["output_tokens"]
    return whole


def reading(server, **body):
    def read_prompt(**more):
        usage = server.call(f"{PATH}?beta=true", max_tokens=1, **body, **more)["usage"]
        assert server.call(f"{PATH}/count_tokens", **body)["input_tokens"] == prompt_length(usage)
        return prompt_length(usage), usage["cache_read_input_tokens"]

    return read_prompt


def refusal(reply, status, kind):
    assert reply.status == status, reply.body
    body = reply.json()
    assert (body["type"], body["error"]["type"]) == ("error", kind)
    return body["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "words", "reason", "sequence"),
    [
        ({}, "It is sunny in Paris today.", "end_turn", None),
        ({"max_tokens": 2}, "It is sunny in Paris", "max_tokens", None),
        ({"max_tokens": 32000}, "It is sunny in Paris today.", "end_turn", None),
        ({"stop_sequences": ["y in P"]}, "It is sunn", "stop_sequence", "y in P"),
    ],
)
def test_stop_reasons(scripted, fields, words, reason, sequence):
    message = both_ways(scripted, **fields)
    assert message["content"] == [text(words)]
    assert (message["stop_reason"], message["stop_sequence"]) == (reason, sequence)


def test_a_reply_may_run_into_the_end_of_the_context(scripted):
    question = {"role": "user", "content": SCRIPTS["plain"][0] * (CONTEXT - 100)}
    options = {"max_tokens": 32000, "ignore_eos": True}
    message = both_ways(scripted, messages=[question], **options)
    assert message["stop_reason"] == "model_context_window_exceeded"
    assert prompt_length(message["usage"]) + message["usage"]["output_tokens"] == CONTEXT


def test_a_final_assistant_message_is_continued(scripted):
    for content in ("It is sunny", [text("It is sunny")]):
        message = both_ways(scripted, messages=[HELLO, {"role": "assistant", "content": content}])
        assert message["content"] == [text(" in Paris today.")]


def test_thinking_is_off_unless_asked_for(scripted):
    for thinking, enabled in [(None, False), ({"type": "disabled"}, False), (ADAPTIVE, True)]:
        read = reading(scripted, messages=[HELLO], thinking=thinking)
        switch = {"enable_thinking": enabled}
        assert_same_prompt(scripted, read, "Hello", chat_template_kwargs=switch)

    thought, answer = both_ways(scripted, thinking=ADAPTIVE, **reciting("thought"))["content"]
    assert (thought["thinking"], answer) == ("The user greets me.", text("Good morning."))
    assert thought["signature"]
    hidden = ADAPTIVE | {"display": "omitted"}
    assert both_ways(scripted, thinking=hidden, **reciting("thought"))["content"] == [answer]


def test_the_thinking_budget_closes_the_thought(scripted):
    thinking = {"type": "enabled", "budget_tokens": 0}
    message = both_ways(scripted, thinking=thinking, **reciting("thought"))
    assert message["content"][0]["thinking"] == "The user"


def test_parallel_calls_come_back_as_history(scripted):
    message = both_ways(scripted, tools=TOOLS, thinking=ADAPTIVE, **reciting("calls"))
    _, said, weather, clock = message["content"]
    assert (said, message["stop_reason"]) == (text("Let me look."), "tool_use")
    assert (weather["name"], weather["input"]) == ("weather", {"city": "Paris"})
    assert (clock["name"], clock["input"]) == ("clock", {})

    results = [
        text("Go on."),
        {"type": "tool_result", "tool_use_id": weather["id"], "content": [text("sun")]},
        {"type": "tool_result", "tool_use_id": clock["id"], "content": "none", "is_error": True},
    ]
    history = [
        HELLO,
        {"role": "assistant", "content": message["content"]},
        {"role": "user", "content": results},
    ]
    calls = [chat_call(c["id"], c["name"], json.dumps(c["input"])) for c in (weather, clock)]
    thought = {"reasoning": "I need two tools."}
    chat = [
        HELLO,
        {"role": "assistant", "content": "Let me look.", "tool_calls": calls, **thought},
        {"role": "tool", "tool_call_id": weather["id"], "content": "sun"},
        {"role": "tool", "tool_call_id": clock["id"], "content": "Error:\nnone"},
        {"role": "user", "content": "Go on."},
    ]
    tools = [{"type": "web_search_20250305", "name": "web_search"}, *TOOLS]
    read = reading(scripted, messages=history, tools=tools, thinking=ADAPTIVE)
    assert_same_prompt(scripted, read, chat, tools=CHAT_TOOLS)


def test_a_call_that_is_cut_short_still_has_an_object(scripted):
    options = {"max_tokens": 3, "tools": TOOLS, "thinking": ADAPTIVE, **reciting("calls")}
    message = scripted.call(PATH, **REQUEST | options)
    assert (message["stop_reason"], message["content"][-1]["input"]) == ("max_tokens", {})


def test_claude_codes_turns_reuse_the_cache(scripted):
    def ask(messages, nonce):
        attribution = f"x-anthropic-billing-header: cc_version=2.1; cch={nonce};"
        system = [text(attribution), text("Be brief.") | {"cache_control": {"type": "ephemeral"}}]
        extras = {
            "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
            "metadata": {"user_id": "someone"},
            "output_config": {"effort": "max"},
        }
        options = {"system": system, "tools": TOOLS, "thinking": ADAPTIVE, **extras}
        return scripted.call(PATH, messages=messages, max_tokens=1, **options)["usage"]

    messages = [HELLO]
    before = ask(messages, 0)
    for turn in (1, 2):
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "clock", "input": {}}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"]}]},
            {"role": "system", "content": f"Reminder {turn}."},
        ]
        usage = ask(messages, turn)
        assert usage["cache_read_input_tokens"] > prompt_length(before) - BLOCK_SIZE
        before = usage


def test_only_the_attribution_line_is_left_out(scripted):
    document = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Hi"}}
    read = reading(
        scripted,
        system="x-anthropic-billing-header: cch=1;\n\nBe brief.",
        messages=[{"role": "user", "content": [document]}],
        thinking=ADAPTIVE,
    )
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Note\nHi"}]
    assert_same_prompt(scripted, read, chat)


def test_random_weights_obey_formats_and_forced_tools(server):
    hot = {"temperature": 2, "seed": 1, "max_tokens": 500}
    schema = {
        "type": "object",
        "properties": {"side": {"enum": ["left", "right"]}},
        "required": ["side"],
        "additionalProperties": False,
    }
    sides = [{"side": "left"}, {"side": "right"}]
    config = {"format": {"type": "json_schema", "schema": schema}}
    [block] = both_ways(server, output_config=config, **hot)["content"]
    assert json.loads(block["text"]) in sides

    turn = {"name": "turn", "input_schema": schema}
    for tools, choice in [([turn], {"type": "any"}), ([*TOOLS, turn], {"type": "tool", **turn})]:
        choice["disable_parallel_tool_use"] = True
        [block] = both_ways(server, tools=tools, tool_choice=choice, **hot)["content"]
        assert block["name"] == "turn" and block["input"] in sides


UNENFORCEABLE = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"n": 2}, "n"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "system", "content": ""}]}, "messages"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "assistant"}]}, "messages[0].content"),
        ({"messages": [HELLO | {"content": [{"type": "image"}]}]}, "messages[0].content[0].type"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "thinking.budget_tokens"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
        (
            {"tools": [{"name": "f", "strict": True, "input_schema": UNENFORCEABLE}]},
            "tools[0].input_schema",
        ),
        ({"tools": TOOLS, "tool_choice": {"type": "required"}}, "tool_choice.type"),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}},
            "output_config.format.schema",
        ),
    ],
)
def test_refusals_name_the_field_before_any_stream(scripted, fields, field):
    reply = scripted.post(PATH, REQUEST | {"stream": True} | fields)
    assert refusal(reply, 400, "invalid_request_error").split()[0].rstrip(":") == field


def test_overflow_has_the_words_that_claude_code_knows(scripted):
    reply = scripted.post(PATH, REQUEST | {"system": "x " * CONTEXT})
    assert refusal(reply, 400, "invalid_request_error").startswith("prompt is too long")


def test_the_transports_refusals_have_anthropics_shape():
    with Server("llama", "--api-key", "secret", "--max-body-bytes", 1024) as server:
        key = {"x-api-key": "secret", "anthropic-version": "2023-06-01", "anthropic-beta": "any"}
        assert server.post(PATH, REQUEST, key).status == 200
        refusal(server.post(PATH, REQUEST), 401, "authentication_error")
        refusal(server.post(PATH, REQUEST | {"model": "claude"}, key), 404, "not_found_error")
        refusal(server.post(f"{PATH}/batches", {}, key), 404, "not_found_error")
        refusal(server.request("GET", PATH, headers=key), 405, "invalid_request_error")
        refusal(server.post(PATH, b" " * 2048, key), 413, "invalid_request_error")
        server.post("/v1/responses", {}).error(401)
