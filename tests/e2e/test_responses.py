"""The Responses API, as Codex and the `openai` package use it."""

import json

import pytest

from tests.support.scripted_model import CHAT_TOOLS, CONTEXT, FUNCTIONS, SCRIPTS, reciting
from tests.support.turns import assert_same_prompt, chat_call, named_events

PATH = "/v1/responses"
TOOLS = [{"type": "function", **function} for function in FUNCTIONS]
PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin" /.*/s'},
}
MAPS = {
    "type": "namespace",
    "name": "mcp__maps",
    "description": "Maps.",
    "tools": [{"type": "function", "name": "route", "parameters": {"type": "object"}}],
}
CODEX_TOOLS = [*TOOLS, {"type": "web_search"}, MAPS, PATCH]


def content_of(item):
    if "content" in item:
        [part] = item["content"]
        return part["text"]
    return item["input" if item["type"] == "custom_tool_call" else "arguments"]


def gist(response):
    return [(item["type"], item.get("name"), content_of(item)) for item in response["output"]]


def check_item_events(events, index, item):
    """Its announcement, deltas and ending must agree with the item in the final response."""
    added, *inner, done = [event for event in events if event.get("output_index") == index]
    assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item["id"])
    assert (done["type"], done["item"]) == ("response.output_item.done", item)
    assert all(event["item_id"] == item["id"] for event in inner)
    if "content" in item:
        assert added["item"]["content"] == []
        assert all(event["content_index"] == 0 for event in inner)
        opened, *inner, closed = inner
        assert (opened["type"], opened["part"]["text"]) == ("response.content_part.added", "")
        assert (closed["type"], [closed["part"]]) == ("response.content_part.done", item["content"])
    *deltas, ended = inner
    assert "".join(event["delta"] for event in deltas) == content_of(item)
    assert ended["type"].endswith(".done") and content_of(item) in ended.values()


def both_ways(server, **body):
    """Returns the unstreamed response, once the stream has been found to say the same."""
    whole = server.call(PATH, **body)
    events = named_events(server.post(PATH, body | {"stream": True}))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert events[-1]["type"] == f"response.{whole['status']}"
    final = events[-1]["response"]
    assert final["id"] == events[0]["response"]["id"]
    assert gist(final) == gist(whole)
    assert final["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    indexes = [event["output_index"] for event in events if "output_index" in event]
    assert indexes == sorted(indexes)
    for index, item in enumerate(final["output"]):
        check_item_events(events, index, item)
    return whole


def reading(server, **body):
    def read_prompt(**more):
        usage = server.call(PATH, max_output_tokens=1, **body, **more)["usage"]
        assert server.call(f"{PATH}/input_tokens", **body)["input_tokens"] == usage["input_tokens"]
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]

    return read_prompt


def test_reasoning_and_text_are_items(scripted):
    response = both_ways(scripted, input="Hello", **reciting("thought"))
    assert gist(response) == [
        ("reasoning", None, "The user greets me."),
        ("message", None, "Good morning."),
    ]
    assert (response["status"], response["model"]) == ("completed", "scripted")
    usage = response["usage"]
    assert usage["output_tokens"] == len(SCRIPTS["thought"]) + 1
    assert 0 < usage["output_tokens_details"]["reasoning_tokens"] < usage["output_tokens"]


def test_parallel_calls_come_back_as_history(scripted):
    response = both_ways(scripted, input="Hello", tools=TOOLS, **reciting("calls"))
    assert gist(response) == [
        ("reasoning", None, "I need two tools."),
        ("message", None, "Let me look."),
        ("function_call", "weather", '{"city": "Paris"}'),
        ("function_call", "clock", "{}"),
    ]
    calls = response["output"][2:]
    assert len({call["call_id"] for call in calls}) == 2
    question = {"role": "user", "content": "Hello"}
    outputs = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": output}
        for call, output in zip(calls, ["sun", [{"type": "input_text", "text": "9"}]], strict=True)
    ]
    history = [question, *response["output"], *outputs]
    turn = {
        "role": "assistant",
        "reasoning": "I need two tools.",
        "content": "Let me look.",
        "tool_calls": [chat_call(c["call_id"], c["name"], c["arguments"]) for c in calls],
    }
    results = [
        {"role": "tool", "tool_call_id": call["call_id"], "content": text}
        for call, text in zip(calls, ["sun", "9"], strict=True)
    ]
    read = reading(scripted, input=history, tools=TOOLS)
    assert_same_prompt(scripted, read, [question, turn, *results], tools=CHAT_TOOLS)


def test_a_codex_turn_keeps_every_instruction_in_place(scripted):
    def said(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    turns = [("user", "One"), ("developer", "Ask before writing."), ("user", "Two")]
    traces = [
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "opaque"},
        {"type": "web_search_call", "status": "completed"},
    ]
    read = reading(
        scripted,
        instructions="Be brief.",
        input=[*traces, *(said(*turn) for turn in turns)],
        tools=[{"type": "web_search"}],
        tool_choice="auto",
        parallel_tool_calls=None,
        previous_response_id=None,
        reasoning=None,
        store=False,
        include=["reasoning.encrypted_content"],
        prompt_cache_key="thread",
        text={"verbosity": "low"},
    )
    chat = [{"role": role, "content": text} for role, text in [("system", "Be brief."), *turns]]
    assert_same_prompt(scripted, read, chat)


def test_custom_tools_take_plain_text(scripted):
    response = both_ways(scripted, input="Edit", tools=CODEX_TOOLS, **reciting("patch"))
    patch = '*** Begin\n+"quoted"'
    assert gist(response) == [("custom_tool_call", "apply_patch", patch)]
    served = [tool["name"] for tool in response["tools"]]
    assert served == ["weather", "clock", "mcp__maps", "apply_patch"]

    [call] = response["output"]
    question = {"role": "user", "content": "Edit"}
    output = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done"}
    as_function = chat_call(call["call_id"], "apply_patch", json.dumps({"input": patch}))
    chat = [
        question,
        {"role": "assistant", "tool_calls": [as_function]},
        {"role": "tool", "tool_call_id": call["call_id"], "content": "Done"},
    ]
    assert_same_prompt(scripted, reading(scripted, input=[question, call, output]), chat)


@pytest.mark.parametrize("space", ["mcp__maps", "mcp__maps__"])
def test_a_call_names_its_namespace(scripted, space):
    tools = [MAPS | {"name": space}]
    items = [{"type": "additional_tools", "tools": tools}, {"role": "user", "content": "Go"}]
    for request in ({"input": "Go", "tools": tools}, {"input": items}):
        [call] = both_ways(scripted, **request, **reciting("namespaced"))["output"]
        assert (call["type"], call["namespace"], call["name"]) == ("function_call", space, "route")


def test_allowed_tools_are_the_only_ones_offered(scripted):
    allowed = [{"type": "function", "name": "clock"}]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": allowed}
    read = reading(scripted, input="Hello", tools=CODEX_TOOLS, tool_choice=choice)
    assert_same_prompt(scripted, read, "Hello", tools=CHAT_TOOLS[1:])


def test_a_call_that_is_cut_short_is_incomplete(scripted):
    options = {"tools": TOOLS, "max_output_tokens": 3, **reciting("calls")}
    response = both_ways(scripted, input="Hello", **options)
    assert response["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in response["output"]] == ["completed"] * 2 + ["incomplete"]
    assert response["output"][-1]["arguments"] == '{"city": "Pa'


def test_effort_none_turns_thinking_off(scripted):
    read = reading(scripted, input="Hello", reasoning={"effort": "none"})
    assert_same_prompt(scripted, read, "Hello", chat_template_kwargs={"enable_thinking": False})


def test_random_weights_obey_formats_and_forced_tools(server):
    hot = {"input": "Hello", "temperature": 2, "seed": 1}
    schema = {
        "type": "object",
        "properties": {"sure": {"type": "boolean"}},
        "required": ["sure"],
        "additionalProperties": False,
    }
    text = {"format": {"type": "json_schema", "name": "x", "strict": True, "schema": schema}}
    [item] = both_ways(server, text=text, **hot)["output"]
    assert json.loads(content_of(item)) in [{"sure": True}, {"sure": False}]

    digits = {"type": "grammar", "syntax": "regex", "definition": "[0-9]{4}|[0-9]{5}"}
    tools = [*TOOLS, {"type": "custom", "name": "pin", "format": digits}]
    forced = {"tool_choice": {"type": "custom", "name": "pin"}, "parallel_tool_calls": False}
    [call] = both_ways(server, tools=tools, **forced, **hot)["output"]
    assert call["name"] == "pin" and call["input"].isdigit() and len(call["input"]) in (4, 5)


def test_the_stream_helper_builds_the_response(scripted):
    options = {"model": "scripted", "input": "Hello", "tools": TOOLS}
    with scripted.client.responses.stream(**options, extra_body=reciting("calls")) as stream:
        response = stream.get_final_response()
    assert response.output_text == "Let me look."
    assert [item.name for item in response.output[2:]] == ["weather", "clock"]


UNENFORCEABLE = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
STRICT = {"type": "function", "name": "f", "strict": True, "parameters": UNENFORCEABLE}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"background": True}, "background"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"n": 2}, "n"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"type": "web_search_call"}]}, "input"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ({"input": [{"type": "computer_call"}]}, "input[0].type"),
        ({"input": [{"role": "robot", "content": ""}]}, "input[0].role"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].type",
        ),
        ({"tools": [TOOLS[0], TOOLS[0]]}, "tools[1].name"),
        ({"tools": [{"type": "web_search"}, STRICT]}, "tools[1].parameters"),
        ({"tools": TOOLS, "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "f"}}, "tool_choice"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format.type"),
    ],
)
def test_refusals_name_the_field_before_any_stream(scripted, fields, param):
    error = scripted.post(PATH, {"input": "Hello", "stream": True} | fields).error(400)
    assert error["param"] == param
    assert error["message"].startswith(param)


def test_overflow_has_the_code_that_codex_knows(scripted):
    error = scripted.post(PATH, {"input": "x " * CONTEXT, "stream": True}).error(400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
