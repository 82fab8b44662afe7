"""Published chat templates: against transformers' renderer, and on what clients really send."""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template, render_jinja_template

from tests.support.template_probe import TemplateProbe

DATA = Path(os.environ.get("SLUICE_TEST_DATA", "SLUICE_TEST_DATA"))
TEMPLATES = sorted((DATA / "chat-templates").glob("*.jinja"))
NO_DATA = pytest.param(None, marks=pytest.mark.skip("needs chat-templates/ in SLUICE_TEST_DATA"))
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

AWKWARD = ' It\'s <b>café</b> & "日本語" 😀\\\n\n\t{{ x }}\u3000'
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Today's <forecast> for a café.",
            "parameters": {
                "type": "object",
                "properties": {
                    "why": {"type": "string", "description": "A reason.", "nullable": True},
                    "city": {"type": "string", "enum": ["Köln", "東京"], "default": "Köln"},
                    "days": {"type": "array", "items": {"type": "integer", "maximum": 2**64 - 1}},
                    "tags": {"type": "array"},
                    "unit": {"oneOf": [{"type": "string"}, {"type": "number", "minimum": 0.5}]},
                    "place": {
                        "type": "object",
                        "properties": {"lat": {"type": "number"}, "exact": {"type": "boolean"}},
                        "required": ["lat"],
                    },
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "time",
            "description": "The time.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
ARGUMENTS = {"why": AWKWARD, "days": [1, 2], "place": {"lat": 1e-7, "exact": True, "x": None}}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(arguments, name="weather", id="abcdefghi"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


USER, ANSWER, SYSTEM = say("user", "Hello"), say("assistant", "Hi."), say("system", "Be brief.")
RESULT = say("tool", '{"sky": "clear"}', tool_call_id="abcdefghi")
PLAIN_CHATS = [
    [USER],
    [USER, ANSWER],
    [USER, ANSWER, say("user", AWKWARD), say("assistant", AWKWARD), USER],
    [SYSTEM, USER],
    [say("system", AWKWARD), say("user", "", name="ann"), ANSWER, USER],
    [USER, say("assistant", "<think>\nHm.\n</think>\n\nHi."), USER],
]
CHATS = [
    *PLAIN_CHATS,
    [],
    [say("developer", "Be brief."), USER],
    [SYSTEM, USER, ANSWER, SYSTEM, USER],
    [USER, USER],
    [say("user", [{"type": "text", "text": AWKWARD}, {"type": "image"}])],
    [USER, say("assistant", "Hi.", reasoning_content=" Hm. ", thinking="Hm.", reasoning="Hm.")],
    [USER, say("assistant", "", tool_calls=[call(ARGUMENTS)], reasoning_content="Hm."), RESULT],
    [SYSTEM, USER, say("assistant", None, tool_calls=[call(ARGUMENTS)]), RESULT, ANSWER, USER],
    [USER, say("assistant", "So.", tool_calls=[call({}, "time"), call(ARGUMENTS)]), RESULT, RESULT],
    [USER, {"role": "assistant", "tool_calls": [call(json.dumps(ARGUMENTS))]}, RESULT],
]
KWARGS = [
    {},
    {"enable_thinking": False, "date_string": "1 May 2025"},
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    {"builtin_tools": ["browser", "python"], "tools_in_user_message": False},
    {"documents": [{"doc_id": 1, "title": "é", "text": "x"}], "controls": {"citations": True}},
]


@pytest.fixture(scope="module")
def probe():
    with TemplateProbe() as opened:
        yield opened


@pytest.fixture(scope="module", params=TEMPLATES or [NO_DATA], ids=lambda path: path and path.stem)
def source(request):
    return request.param.read_text()


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    (path / "chat_template.jinja").write_text(source)
    (path / "tokenizer_config.json").write_text(json.dumps(TOKENS))
    return path


def transformers_prompt(source, chat, **options):
    """None if it fails."""
    # Some templates were edited for other engines, and need a filter or mutation that it lacks.
    environment = _compile_jinja_template(source).environment
    environment.filters["from_json"] = json.loads
    environment.is_safe_attribute = lambda *_: True
    try:
        return render_jinja_template([chat], chat_template=source, **TOKENS, **options)[0][0]
    except Exception:
        return None


def message(role, *parts, **fields):
    return {"role": role, "parts": parts, **fields}


def as_conversation(chat):
    return [message(m["role"], m["content"], name=m.get("name")) for m in chat]


def prompt(probe, folder, *messages, **options):
    rendered = probe.chat(folder, messages, **options)
    assert rendered.error is None
    return rendered


def tool_turns(arguments, *parts):
    calls = [{"id": "call_0123456789", "name": "weather", "arguments": arguments}]
    return [
        message("user", "QUESTION"),
        message("assistant", *parts, tool_calls=calls),
        message("tool", "RESULT", tool_call_id="call_0123456789"),
    ]


def test_engine_matches_transformers(probe, source):
    rendered = 0
    for chat in CHATS:
        for kwargs in KWARGS:
            for tools, opens_reply in [(None, True), (TOOLS, True), (None, False), (TOOLS, False)]:
                options = {"tools": tools, "add_generation_prompt": opens_reply, **kwargs}
                expected = transformers_prompt(source, chat, **options)
                variables = {"messages": chat, "documents": None, **TOKENS, **options}
                ours = probe.render(source, variables)
                assert ours.text == expected, (chat, options, ours.error)
                rendered += expected is not None
    assert rendered >= 100


def test_normalizing_leaves_plain_chats_alone(probe, source, folder):
    for chat in PLAIN_CHATS:
        for kwargs in KWARGS[:3]:
            expected = transformers_prompt(source, chat, add_generation_prompt=True, **kwargs)
            if expected is None:
                assert "System role not supported" in source
                continue
            options = {"chat_template_kwargs": json.dumps(kwargs)}
            assert prompt(probe, folder, *as_conversation(chat), **options).text == expected


@pytest.mark.parametrize("start", ["Sure", "Sure, ", " Sure\n", "", "<think>a</think>b"])
def test_continue_final_message(probe, source, folder, start):
    chat = [USER, say("assistant", start)]
    options = {"continue_final_message": True, "add_generation_prompt": False}
    ours = probe.chat(folder, as_conversation(chat), **options)
    assert ours.text == transformers_prompt(source, chat, **options)


def test_tool_calls_reach_the_template_as_objects(probe, source, folder):
    ours = prompt(probe, folder, *tool_turns(json.dumps(ARGUMENTS)), tools=json.dumps(TOOLS)).text
    assert "RESULT" in ours
    assert "None" not in ours.replace("x:None", "")  # Gemma 4's spelling of a null argument
    if "tool_calls" not in source:
        assert json.dumps({"name": "weather", "arguments": ARGUMENTS}, ensure_ascii=False) in ours
        return
    id = "call_0123456789" if "length 9" not in source else ours.split('"id": "')[1][:9]
    expected = [
        transformers_prompt(
            source,
            [
                say("user", "QUESTION"),
                say("assistant", content, tool_calls=[call(ARGUMENTS, id=id)]),
                say("tool", "RESULT", tool_call_id=id),
            ],
            tools=TOOLS,
            add_generation_prompt=True,
        )
        for content in ["", None]
    ]
    if "You can call these tools" in ours:  # the template renders calls, but lists no tools
        assert not any("forecast" in text for text in expected if text)
        ours = prompt(probe, folder, *tool_turns(json.dumps(ARGUMENTS))).text
    assert ours in expected


def test_any_arguments_are_valid_history(probe, source, folder):
    empty = prompt(probe, folder, *tool_turns("{}")).text
    for arguments in ["", "null"]:
        assert prompt(probe, folder, *tool_turns(arguments)).text == empty
    assert prompt(probe, folder, *tool_turns("{}", "")).text == empty
    for arguments in ['{"BROKEN', '["BROKEN"]', "BROKEN" + "[" * 1000]:
        text = prompt(probe, folder, *tool_turns(arguments)).text
        assert "BROKEN" in text


@pytest.mark.parametrize("role", ["system", "developer"])
def test_instructions_stay_where_they_are(probe, folder, role):
    layouts = ["IU", "SIU", "IIU", "UI", "UAIU", "SUAIU", "UAI", "UIAU", "SUAUI", "UAIIU"]
    roles = {"S": "system", "I": role, "U": "user", "A": "assistant"}
    for layout in layouts:
        words = [f"WORD{i}" for i in range(len(layout))]
        chat = [message(roles[letter], word) for letter, word in zip(layout, words, strict=True)]
        text = prompt(probe, folder, *chat).text
        assert all(text.count(word) == 1 for word in words), (layout, text)
        # Some templates move the opening instructions to the last user turn.
        positions = [text.index(word) for word in words[layout.index("U") :]]
        assert positions == sorted(positions), (layout, text)


def test_a_late_instruction_keeps_the_prefix(probe, folder):
    chat = tool_turns('{"city": "Köln"}')
    before = prompt(probe, folder, *chat).text
    after = prompt(probe, folder, *chat, message("system", "REMINDER")).text
    shared = before[: before.index("RESULT") + len("RESULT")]
    assert after.startswith(shared)
    assert "REMINDER" in after[len(shared) :]


def test_parts_equal_plain_text(probe, folder):
    def chat(*parts):
        turns = tool_turns("{}", *parts)
        return [message("system", *parts), *({**turn, "parts": parts} for turn in turns)]

    assert prompt(probe, folder, *chat("a", "b")) == prompt(probe, folder, *chat("a\nb"))


def test_reasoning_finds_its_field(probe, source, folder):
    chat = tool_turns("{}")
    chat[1]["reasoning"] = "THOUGHT"
    text = prompt(probe, folder, *chat, chat_template_kwargs='{"enable_thinking": true}').text
    assert ("THOUGHT" in text) == any(
        field in source for field in ["reasoning_content", "message.thinking", "block['thinking']"]
    )


def test_exactly_client_text_is_marked(probe, folder):
    calls = [{"id": "ΩI", "name": "ΩF", "arguments": '{"city": "§"}'}]
    chat = [
        message("system", "ΩS"),
        message("user", " ΩU ", name="ΩN"),
        message("assistant", "§A"),
        message("developer", "ΩD"),
        message("user", "Ω"),
        message("assistant", tool_calls=calls),
        message("tool", "ΩT", tool_call_id="ΩI"),
    ]
    tools = json.dumps(TOOLS).replace("Today", "Ω").replace("<forecast>", "")
    kwargs = json.dumps({"date_string": "Ω", "reasoning_effort": "Ω"})
    rendered = prompt(probe, folder, *chat, tools=tools, chat_template_kwargs=kwargs)
    assert "Ω" not in rendered.other_text()
    assert all(word in rendered.client_text() for word in ["ΩU", "ΩD", "ΩT"])
    assert not set("§<[") & set(rendered.client_text())


def test_a_published_model_folder(probe):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    folder = Path(hf_hub_download(name, "tokenizer_config.json")).parent
    for chat in PLAIN_CHATS:
        expected = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        assert prompt(probe, folder, *as_conversation(chat)).text == expected
