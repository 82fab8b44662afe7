"""Replies as published templates spell them: recognized, parsed, and rendered back."""

import json

import pytest

from tests.conformance.test_chat_templates import (
    DATA,
    TOKENS,
    TOOLS,
    USER,
    call,
    message,
    prompt,
    say,
    transformers_prompt,
)
from tests.support.template_probe import TemplateProbe

# The format, and what ends the model's turn.
NATIVE = {
    "GLM-4.6": ("glm45", None),
    "Kimi-K2-Thinking": ("kimi_k2", "<|im_end|>"),
    "Qwen-Qwen2.5-7B-Instruct": ("hermes", "<|im_end|>"),
    "Qwen-Qwen3-0.6B": ("hermes", "<|im_end|>"),
    "Qwen3-Coder": ("qwen3_coder", "<|im_end|>"),
    "Qwen3.5-4B": ("qwen3_coder", "<|im_end|>"),
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": ("deepseek_v3", "<｜end▁of▁sentence｜>"),
    "deepseek-ai-DeepSeek-V3.1": ("deepseek_v31", "<｜end▁of▁sentence｜>"),
    "deepseek-ai-DeepSeek-V3.2": ("deepseek_v32", "<｜end▁of▁sentence｜>"),
    "deepseek-ai-DeepSeek-V4": ("deepseek_v4", "<｜end▁of▁sentence｜>"),
    "google-gemma-4-31B-it": ("gemma4", "<|tool_response>"),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama3_json", "<|eot_id|>"),
    "meta-llama-Llama-3.2-3B-Instruct": ("llama3_json", "<|eot_id|>"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("mistral", "</s>"),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral_nemo", "</s>"),
    "openai-gpt-oss-120b": ("harmony", "<|call|>"),
    "qwen3_6": ("qwen3_coder", "<|im_end|>"),
    "qwen3_instruct_2507": ("hermes", "<|im_end|>"),
}
# These render no calls, so Sluice writes them.
WRITTEN = {
    "HuggingFaceTB-SmolLM3-3B": ("hermes", "<|im_end|>"),
    "gemma3": ("hermes", "<end_of_turn>"),
    "google-gemma-2-2b-it": ("hermes", "<end_of_turn>"),
    "ibm-granite-granite-3.3-2B-Instruct": ("granite", "<|end_of_text|>"),
    "llama3": ("hermes", "<|eot_id|>"),
    "microsoft-Phi-3.5-mini-instruct": ("hermes", "<|end|>"),
}
FORMATS = NATIVE | WRITTEN
ARGUMENTS = {
    "why": ' It\'s <b>café</b> & "日本語" 😀\\\n\n\t{[,: ',
    "city": "1",
    "days": [1, 2],
    "place": {"lat": 1.5, "exact": True, "near": ["a", {}]},
    "exact": False,
    "none": None,
}
CALLS = [("weather", ARGUMENTS), ("time", {})]
IDS = ["abcdefghi", "bcdefghij"]
QUESTION = message("user", USER["content"])

pytestmark = pytest.mark.skipif(
    not (DATA / "chat-templates").is_dir(), reason="needs chat-templates/ in SLUICE_TEST_DATA"
)


class Model:
    def __init__(self, name, folder, probe):
        self.name, self.folder, self.probe = name, folder, probe
        self.format, self.end = FORMATS[name]
        self.source = (DATA / "chat-templates" / f"{name}.jinja").read_text()
        (folder / "chat_template.jinja").write_text(self.source)
        (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))

    def render(self, *messages, **options):
        return prompt(self.probe, self.folder, *messages, **options).text

    def parse(self, reply, **options):
        parsed = prompt(self.probe, self.folder, QUESTION, reply=reply, **options).parsed
        assert parsed["stable"]
        return parsed

    def reply_in(self, opening, whole):
        """What the model wrote, if `whole` is the chat after it was given `opening`."""
        if not whole.startswith(opening):  # the template leaves empty reasoning out of the history
            opening = opening[: opening.rindex("<think>")]
        assert whole.startswith(opening)
        reply = whole[len(opening) :]
        return reply.partition(self.end)[0] if self.end else reply


@pytest.fixture(scope="module")
def probe():
    with TemplateProbe() as opened:
        yield opened


@pytest.fixture
def model(request, tmp_path, probe):
    return Model(request.param, tmp_path, probe)


def for_models(names):
    return pytest.mark.parametrize("model", names, indirect=True)


def as_history(parsed):
    calls = [
        {"id": id, "name": name, "arguments": arguments}
        for id, (name, arguments) in zip(IDS, parsed["calls"], strict=False)
    ]
    return message("assistant", parsed["text"], reasoning=parsed["reasoning"], tool_calls=calls)


def calls_of(parsed):
    return [(name, json.loads(arguments)) for name, arguments in parsed["calls"]]


@for_models(NATIVE)
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("text", ["", "TEXT"])
def test_what_transformers_renders_is_parsed_and_renders_back(model, count, text):
    calls = CALLS[: 1 if model.format in ["llama3_json", "harmony"] else count]
    thinks = "reasoning_content" in model.source or model.format == "harmony"
    if model.format == "harmony":
        text = ""  # its template has only one place for text and reasoning
    kwargs = {"enable_thinking": thinks, "thinking": thinks}
    fields = {"reasoning_content": "THOUGHT", "thinking": "THOUGHT"} if thinks else {}
    made = [call(arguments, name, id) for id, (name, arguments) in zip(IDS, calls, strict=False)]
    chat = [USER, say("assistant", text, tool_calls=made, **fields)]
    opening = transformers_prompt(
        model.source, chat[:1], tools=TOOLS, add_generation_prompt=True, **kwargs
    )
    reply = model.reply_in(opening, transformers_prompt(model.source, chat, tools=TOOLS, **kwargs))

    options = {"tools": json.dumps(TOOLS), "chat_template_kwargs": json.dumps(kwargs)}
    parsed = model.parse(reply, **options)
    assert parsed["format"] == model.format
    assert calls_of(parsed) == calls
    assert parsed["reasoning"] == ("THOUGHT" if thinks else "")
    assert parsed["text"] == ("TEXT" if "TEXT" in reply else "")

    again = model.render(QUESTION, as_history(parsed), add_generation_prompt=False, **options)
    assert model.reply_in(model.render(QUESTION, **options), again) == reply


@for_models(WRITTEN)
def test_what_sluice_writes_is_parsed(model):
    options = {"tools": json.dumps(TOOLS)}
    said = {"text": "TEXT", "reasoning": "", "calls": [(n, json.dumps(a)) for n, a in CALLS]}
    opening = model.render(QUESTION, **options)
    whole = model.render(QUESTION, as_history(said), add_generation_prompt=False, **options)
    parsed = model.parse(model.reply_in(opening, whole), **options)
    assert (parsed["format"], parsed["text"], calls_of(parsed)) == (model.format, "TEXT", CALLS)


@for_models(FORMATS)
def test_the_model_is_shown_each_tool_once(model):
    bare = {"type": "function", "function": {"name": "BARE_TOOL"}}
    text = model.render(QUESTION, tools=json.dumps([*TOOLS, bare]))
    assert text.count("BARE_TOOL") == text.count("The time.") == 1


@for_models(FORMATS)
def test_all_that_a_reply_can_hold_is_valid_history(model):
    said = {
        "text": "TEXT",
        "reasoning": "THOUGHT",
        "calls": [("weather", '{"city": "FIRST"}'), ("weather", '{"city": "SECOND"}')],
    }
    results = [message("tool", f"RESULT_{id}", tool_call_id=id) for id in IDS]
    chat = [QUESTION, as_history(said), *results]
    for later in [[], [message("assistant", reasoning="THOUGHT"), QUESTION]]:
        text = model.render(*chat, *later, tools=json.dumps(TOOLS))
        assert all(word in text for word in ["FIRST", "SECOND", *(f"RESULT_{id}" for id in IDS)])


@pytest.mark.parametrize(
    "model, reply",
    [
        ("GLM-4.6", "\n<think>THOUGHT</think>\nTEXT"),
        ("HuggingFaceTB-SmolLM3-3B", "<think>\nTHOUGHT\n</think>\nTEXT"),
        ("Kimi-K2-Thinking", "<think>THOUGHT</think>TEXT"),
        ("Qwen-Qwen3-0.6B", "<think>\nTHOUGHT\n</think>\n\nTEXT"),
        ("Qwen3.5-4B", "THOUGHT\n</think>\n\nTEXT"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "THOUGHT\n</think>\n\nTEXT"),
        ("deepseek-ai-DeepSeek-V3.1", "THOUGHT</think>TEXT"),
        ("deepseek-ai-DeepSeek-V4", "THOUGHT</think>TEXT"),
        ("google-gemma-4-31B-it", "<|channel>thought\nTHOUGHT\n<channel|>TEXT"),
        ("ibm-granite-granite-3.3-2B-Instruct", "<think>THOUGHT</think><response>TEXT</response>"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]THOUGHT[/THINK]TEXT"),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>THOUGHT<|end|>"
            "<|start|>assistant<|channel|>final<|message|>TEXT",
        ),
    ],
    indirect=["model"],
    ids=lambda value: value[:24],
)
def test_reasoning_effort_turns_thinking_on_and_off(model, reply):
    parsed = model.parse(reply, reasoning_effort="high")
    assert (parsed["reasoning"], parsed["text"]) == ("THOUGHT", "TEXT")
    parsed = model.parse("TEXT", reasoning_effort="none")
    assert (parsed["reasoning"], parsed["text"]) == ("", "TEXT")
