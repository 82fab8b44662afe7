"""Random weights, sampled hot, write only what the format allows. Pydantic and `re` judge it."""

import enum
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from tests.support.server import Server
from tests.support.simulator import needs_any_gpu, on_any_gpu

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
HOT = {"temperature": 5, "seed": 1, "max_tokens": 1500}


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Color(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Verdict(Strict):
    color: Color
    sure: bool


class Node(Strict):
    size: Annotated[int, Field(ge=-5, le=120)]
    next: "Node | None"


class Report(Strict):
    why: Annotated[str, Field(min_length=2, max_length=12)]
    answer: Color
    code: Annotated[str, Field(pattern=r"^[A-C]\d{2,3}$")]
    share: Annotated[float, Field(gt=0, le=1)]
    tags: Annotated[list[Literal["a", 7] | bool], Field(min_length=1, max_length=3)]
    chain: Node


def with_schema(schema, strict=True):
    described = {"name": "reply", "schema": schema, "strict": strict}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def answers(server, **options):
    """The contents of a chat's choices, all of which must have finished."""
    choices = server.chat(HELLO, **HOT | options)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["message"]["content"] for choice in choices]


def test_every_reply_fits_the_schema_in_its_order_of_keys(server):
    replies = answers(server, n=32, **with_schema(Report.model_json_schema()))
    reports = [Report.model_validate_json(reply) for reply in replies]
    assert all(list(json.loads(reply)) == list(Report.model_fields) for reply in replies)
    assert {report.answer for report in reports} == set(Color)
    assert any(report.chain.next for report in reports)


@needs_any_gpu
def test_every_reply_fits_the_schema_on_a_gpu():
    with on_any_gpu("llama") as server:
        for seed in (1, None):  # exact steps, and others
            replies = answers(server, n=2, seed=seed, **with_schema(Verdict.model_json_schema()))
            assert all(Verdict.model_validate_json(reply) for reply in replies)


def test_the_openai_package_parses_a_reply(server):
    reply = server.client.chat.completions.parse(
        model="tiny", messages=HELLO, response_format=Report, **HOT
    )
    assert isinstance(reply.choices[0].message.parsed, Report)


def test_json_object(server, tokenizer):
    closing = {str(tokenizer.token_to_id(piece)): 8 for piece in '"}'}
    options = {"response_format": {"type": "json_object"}, "logit_bias": closing, "temperature": 2}
    assert all(isinstance(json.loads(reply), dict) for reply in answers(server, n=8, **options))


DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
CONTENT = {"type": "json_schema", "json_schema": DIGIT}
TAG = {
    "type": "structural_tag",
    "format": {"type": "tag", "begin": "<n>", "content": CONTENT, "end": "</n>"},
}
GBNF = 'root ::= "(" root ")" | "x"'


@pytest.mark.parametrize(
    "fields, pattern",
    [
        ({"structured_outputs": {"json": DIGIT}}, r"\d"),
        ({"structured_outputs": {"json": json.dumps(DIGIT)}}, r"\d"),
        ({"structured_outputs": {"regex": r"[a-cé]{2,5}-\d"}}, r"[a-cé]{2,5}-\d"),
        ({"structured_outputs": {"choice": ["a.b", "yes", "yes sir"]}}, r"a\.b|yes|yes sir"),
        ({"structured_outputs": {"grammar": GBNF}}, r"\(*x\)*"),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, r"<n>\d</n>"),
        ({"response_format": TAG}, r"<n>\d</n>"),
        ({"response_format": {"type": "json_object", "schema": {"const": {}}}}, r"{\s*}"),
        ({"guided_json": DIGIT}, r"\d"),
        ({"guided_regex": "a|b"}, "a|b"),
        ({"guided_choice": ["a", "b"]}, "a|b"),
        ({"guided_grammar": GBNF}, r"\(*x\)*"),
        ({"json_schema": DIGIT}, r"\d"),
        ({"grammar": GBNF}, r"\(*x\)*"),
    ],
)
def test_each_spelling_of_a_format_holds_on_both_routes(server, fields, pattern):
    completed = server.complete(["Hello", [5, 6]], n=2, **HOT, **fields)["choices"]
    for text in answers(server, n=4, **fields) + [choice["text"] for choice in completed]:
        assert re.fullmatch(pattern, text)


def test_a_model_that_loves_white_space_still_finishes(server, tokenizer):
    spaces = {str(tokenizer.token_to_id(piece)): 100 for piece in "ĠĊĉ"}
    [reply] = answers(
        server, temperature=0, logit_bias=spaces, **with_schema(Verdict.model_json_schema())
    )
    Verdict.model_validate_json(reply)


def test_white_space_can_be_fixed():
    with Server("llama", "--structured-outputs-config.disable_any_whitespace", "true") as server:
        for reply in answers(server, n=8, **with_schema(Verdict.model_json_schema())):
            assert reply == json.dumps(json.loads(reply), ensure_ascii=False)


@pytest.mark.parametrize("options", [{"ignore_eos": True}, {"min_tokens": 100}])
def test_the_end_is_put_off_only_as_far_as_the_format_allows(server, options):
    replies = answers(server, n=4, structured_outputs={"regex": "7{1,9}"}, **options)
    assert set(replies) == {"7" * 9}


def test_a_cut_reply_says_so(server):
    [choice] = server.chat(HELLO, max_tokens=3, guided_regex="7{9}")["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("777", "length")


def test_a_continued_message_counts_as_the_start_of_the_format(server):
    def continuing(start):
        messages = [*HELLO, {"role": "assistant", "content": start}]
        return {"messages": messages, "continue_final_message": True, "guided_regex": "one-two"}

    assert server.call(CHAT, **continuing("one-"))["choices"][0]["message"]["content"] == "two"
    assert server.post(CHAT, continuing("three")).error(400)["param"] == "continue_final_message"


def test_a_reply_is_the_same_streamed_and_in_company(server):
    options = HOT | with_schema(Report.model_json_schema())

    def streamed(_):
        server.complete("Hello", max_tokens=20)
        events = server.chat(HELLO, stream=True, **options)
        return "".join(event["choices"][0]["delta"]["content"] for event in events)

    [alone] = answers(server, **options)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(streamed, range(4))) == {alone}


UNIQUE = {"type": "array", "items": DIGIT, "maxItems": 3, "uniqueItems": True}
SCHEMA_FIELD = "response_format.json_schema.schema"


@pytest.mark.parametrize(
    "fields, param, word",
    [
        (with_schema(UNIQUE), SCHEMA_FIELD, "uniqueItems"),
        (with_schema({"type": "string", "pattern": r"(a)\1"}), SCHEMA_FIELD, "pattern"),
        (with_schema({"$ref": "#/$defs/absent"}), SCHEMA_FIELD, "$ref"),
        (with_schema(5), SCHEMA_FIELD, "object"),
        ({"response_format": {"type": "json_schema"}}, SCHEMA_FIELD, "required"),
        ({"response_format": {"type": "yaml"}}, "response_format.type", "json_schema"),
        ({"structured_outputs": {"json": UNIQUE}}, "structured_outputs.json", "uniqueItems"),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json", "JSON"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex", ""),
        ({"structured_outputs": {"grammar": "root ::= x"}}, "structured_outputs.grammar", ""),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice", "at least one"),
        ({"guided_choice": ["x"] * 10_001}, "guided_choice", "at most"),
        ({"structured_outputs": {"regexp": "a"}}, "structured_outputs", "regex"),
        ({"guided_regex": "a", **with_schema(DIGIT)}, SCHEMA_FIELD, "guided_regex"),
    ],
)
def test_what_cannot_be_enforced_is_refused_before_the_stream(server, fields, param, word):
    error = server.post(CHAT, {"messages": HELLO, "stream": True} | fields).error(400)
    assert error["param"] == param
    assert word in error["message"]


def test_a_schema_that_is_not_strict_is_enforced_as_far_as_it_can_be(server):
    for reply in answers(server, n=4, **with_schema(UNIQUE, strict=False)):
        assert len(digits := json.loads(reply)) <= 3
        assert set(digits) <= set(range(10))


def test_enormous_schemas_are_refused_while_other_requests_go_on(server):
    enormous = with_schema({"enum": [f"value {i}" for i in range(200_000)]})

    def refused(_):
        return server.post(CHAT, {"messages": HELLO} | enormous).error(400)["param"]

    with ThreadPoolExecutor(2) as pool:
        refusals = pool.map(refused, range(2))
        assert answers(server, guided_choice=["fine"]) == ["fine"]
        assert set(refusals) == {SCHEMA_FIELD}
