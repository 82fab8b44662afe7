"""Tool calls and reasoning in chat: exact replies from a scripted model, and forced ones."""

import json

import pytest

from tests.support.scripted_model import CHAT_TOOLS, SCRIPTS, reciting
from tests.support.server import Server, refusal

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
CALLING = {"tools": CHAT_TOOLS} | reciting("calls")


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def named(name):
    return {"type": "function", "function": {"name": name}}


MOVE = tool("move", closed(to=closed(x={"enum": [1, 2]}), fast={"type": "boolean"}))
REST = tool("rest", closed())
ARGUMENTS = {
    "move": [{"to": {"x": x}, "fast": fast} for x in (1, 2) for fast in (False, True)],
    "rest": [{}],
}
HOT = {"tools": [MOVE, REST], "temperature": 5, "seed": 1}


def both_ways(server, messages=HELLO, **options):
    """The one choice as (reasoning, content, calls, finish_reason), the same if it is streamed."""
    [choice] = server.chat(messages, **options)["choices"]
    message = choice["message"]
    calls = [tuple(call["function"].values()) for call in message.get("tool_calls", [])]

    pieces = [event["choices"][0] for event in server.chat(messages, stream=True, **options)]
    deltas = [piece["delta"] for piece in pieces]
    streamed = []
    for call in (call for delta in deltas for call in delta.get("tool_calls", [])):
        if call["index"] == len(streamed):
            assert call["id"] and call["type"] == "function"
            streamed.append((call["function"]["name"], call["function"]["arguments"]))
        else:
            assert call == {"index": len(streamed) - 1, "function": call["function"]}
            [arguments] = call["function"].values()
            streamed[-1] = (streamed[-1][0], streamed[-1][1] + arguments)
    assert streamed == calls
    for key in ("reasoning", "content"):
        assert "".join(delta.get(key, "") for delta in deltas) == (message.get(key) or "")
    assert [p["finish_reason"] for p in pieces if p["finish_reason"]] == [choice["finish_reason"]]
    return message.get("reasoning"), message["content"], calls, choice["finish_reason"]


def test_reasoning_text_and_two_calls(scripted):
    calls = [("weather", '{"city": "Paris"}'), ("clock", "{}")]
    expected = ("I need two tools.", "Let me look.", calls, "tool_calls")
    assert both_ways(scripted, **CALLING) == expected
    assert both_ways(scripted, tool_choice=None, parallel_tool_calls=None, **CALLING) == expected


def test_the_openai_package_rebuilds_the_calls_and_they_are_valid_history(scripted):
    options = {"model": "scripted", "messages": HELLO, "n": 2, **reciting("calls")}
    strict = [tool(**entry["function"], strict=True) for entry in CHAT_TOOLS]
    with scripted.client.chat.completions.stream(tools=strict, **options) as stream:
        first, second = (choice.message for choice in stream.get_final_completion().choices)
    assert [call.function.parsed_arguments for call in first.tool_calls] == [{"city": "Paris"}, {}]
    assert len({call.id for call in first.tool_calls + second.tool_calls}) == 4

    message = scripted.chat(HELLO, **CALLING)["choices"][0]["message"]
    history = scripted.call("/tokenize", messages=[*HELLO, message], tools=CHAT_TOOLS)
    prompt = scripted.call("/detokenize", tokens=history["tokens"])["prompt"]
    assert "".join(SCRIPTS["calls"]) in prompt


def test_tokenize_counts_the_tools(scripted):
    prompt = scripted.chat(HELLO, return_token_ids=True, **CALLING)["prompt_token_ids"]
    assert scripted.call("/tokenize", messages=HELLO, tools=CHAT_TOOLS)["tokens"] == prompt
    assert scripted.call("/tokenize", messages=HELLO)["count"] < len(prompt)


def test_a_call_that_is_cut_short_is_not_closed(scripted):
    *_, calls, finish_reason = both_ways(scripted, max_tokens=3, **CALLING)
    assert (calls, finish_reason) == ([("weather", '{"city": "Pa')], "length")


def test_a_stop_string_releases_what_the_parser_holds(scripted):
    _, *rest = both_ways(scripted, stop="call>", **CALLING)
    assert rest == ["Let me look.\n<tool_", [], "stop"]


def test_one_call_if_they_may_not_be_parallel(scripted):
    *_, calls, finish_reason = both_ways(scripted, parallel_tool_calls=False, **CALLING)
    assert (calls, finish_reason) == ([("weather", '{"city": "Paris"}')], "tool_calls")


def test_tools_that_are_not_used_leave_plain_text(scripted):
    assert both_ways(scripted, tools=CHAT_TOOLS) == (
        None,
        "It is sunny in Paris today.",
        [],
        "stop",
    )
    *_, calls, _ = both_ways(scripted, tool_choice="none", max_tokens=9, **CALLING)
    assert calls == []


def test_an_awkward_tool_does_not_block_the_turn(scripted):
    awkward = tool("awkward", closed(x={"not": {"type": "string", "pattern": r"(a)\1"}}))
    assert len(both_ways(scripted, **CALLING | {"tools": [*CHAT_TOOLS, awkward]})[2]) == 2
    forced = {"tools": [awkward], "tool_choice": "required", "max_tokens": 1}
    assert scripted.chat(HELLO, **forced)["choices"][0]["finish_reason"] == "length"
    awkward["function"]["strict"] = True
    assert "not" in scripted.post(CHAT, {"messages": HELLO} | forced).error(400)["message"]


def test_random_weights_make_valid_calls_when_they_must(server):
    """The tiny Llama's template knows no tools, so this is the generic format."""
    choices = server.chat(HELLO, tool_choice="required", n=16, **HOT)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"tool_calls"}
    assert {choice["message"]["content"] for choice in choices} == {None}
    calls = [call["function"] for choice in choices for call in choice["message"]["tool_calls"]]
    assert all(json.loads(call["arguments"]) in ARGUMENTS[call["name"]] for call in calls)
    assert {call["name"] for call in calls} == set(ARGUMENTS)
    assert len(calls) > len(choices)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_named_tool_is_called(server, name):
    *_, calls, finish_reason = both_ways(server, tool_choice=named(name), **HOT)
    assert finish_reason == "tool_calls"
    assert {called for called, _ in calls} == {name}
    assert all(json.loads(arguments) in ARGUMENTS[name] for _, arguments in calls)


@pytest.mark.parametrize(
    "fields, param",
    [
        ({"tools": {}}, "tools"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"tools": [REST, REST]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [REST], "tool_choice": "any"}, "tool_choice"),
        ({"tools": [REST], "tool_choice": named("move")}, "tool_choice"),
        ({"tools": [REST], "tool_choice": {"type": "allowed_tools"}}, "tool_choice.type"),
        ({"parallel_tool_calls": "yes"}, "parallel_tool_calls"),
        ({"thinking_token_budget": -2}, "thinking_token_budget"),
        ({"reasoning_effort": 3}, "reasoning_effort"),
    ],
)
def test_bad_fields_are_named(server, fields, param):
    error = server.post(CHAT, {"messages": HELLO, "stream": True} | fields).error(400)
    assert error["param"].startswith(param)
    assert error["message"].startswith(param)


def test_reasoning_is_split_from_the_answer_and_counted(scripted):
    thought = reciting("thought")
    assert both_ways(scripted, **thought) == ("The user greets me.", "Good morning.", [], "stop")
    assert both_ways(scripted, include_reasoning=False, **thought)[:2] == (None, "Good morning.")
    assert both_ways(scripted, max_tokens=1, **thought) == ("The user", None, [], "length")
    usage = scripted.chat(HELLO, **thought)["usage"]
    assert (usage["completion_tokens"], usage["completion_tokens_details"]) == (
        4,
        {"reasoning_tokens": 2},
    )


def test_completions_are_not_parsed(scripted):
    [choice] = scripted.complete("Hello", **reciting("calls"))["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("".join(SCRIPTS["calls"]), "stop")


def test_a_format_begins_after_the_reasoning(scripted):
    options = {"guided_choice": ["Good morning."], **reciting("thought")}
    assert both_ways(scripted, **options)[:2] == ("The user greets me.", "Good morning.")
    for off in ({"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}):
        assert both_ways(scripted, **options, **off)[:2] == (None, "Good morning.")


@pytest.fixture(scope="module")
def thinker():
    """Random weights, behind a template that opens the reasoning."""
    template = "{{ messages[-1].content }}{% if add_generation_prompt %}<think>\n{% endif %}"
    flags = ["--reasoning-parser", "deepseek_r1", "--tool-call-parser", "hermes"]
    flags += ["--enable-auto-tool-choice", "--enable-force-include-usage"]
    with Server("llama", "--chat-template", template, *flags) as running:
        yield running


@pytest.mark.parametrize("budget", [0, 7])
def test_a_budget_ends_the_reasoning(thinker, tokenizer, budget):
    options = {"max_tokens": 30, "ignore_eos": True, "seed": 1, "return_token_ids": True}
    [free] = thinker.chat(HELLO, thinking_token_budget=-1, **options)["choices"]
    assert free["message"]["content"] is None

    [choice] = thinker.chat(HELLO, thinking_token_budget=budget, **options)["choices"]
    forced = free["token_ids"][:budget] + tokenizer.encode("</think>", add_special_tokens=False).ids
    assert choice["token_ids"][: len(forced)] == forced
    assert choice["message"]["content"]


def test_formats_and_calls_follow_a_budget(thinker):
    options = {"thinking_token_budget": 5, "n": 8, "temperature": 5, "seed": 1}
    for choice in thinker.chat(HELLO, guided_regex=r"\d{3}", **options)["choices"]:
        assert choice["message"]["reasoning"]
        assert choice["message"]["content"].isdigit()
    for choice in thinker.chat(HELLO, tools=[REST], tool_choice="required", **options)["choices"]:
        assert choice["finish_reason"] == "tool_calls"


def test_usage_can_be_forced_into_streams(thinker):
    last = thinker.chat(HELLO, max_tokens=3, ignore_eos=True, stream=True)[-1]
    assert last["choices"] == []
    assert last["usage"]["completion_tokens_details"] == {"reasoning_tokens": 3}


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_an_unknown_parser_stops_the_start(flag):
    assert flag in refusal("llama", flag, "nonsense")
