"""Grammars against the JSON Schema Test Suite, the `jsonschema` package and Python's `re`."""

import datetime
import decimal
import ipaddress
import json
import os
import random
import re
import subprocess
import urllib.parse
import uuid
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

PROBE = Path(os.environ.get("SLUICE_BUILD", "build")) / "tests" / "grammar_probe"
SUITE = Path(os.environ.get("SLUICE_TEST_DATA", "SLUICE_TEST_DATA")) / "json-schema"
needs_suite = pytest.mark.skipif(
    not SUITE.exists(), reason="needs json-schema/ in SLUICE_TEST_DATA"
)


@pytest.fixture(scope="module")
def probe():
    command = [PROBE, "tests/fixtures/models/qwen3/tokenizer.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(kind, source, **request):
            line = json.dumps({"kind": kind, "source": source, **request})
            process.stdin.write(line.encode() + b"\n")
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
            assert not reply.get("faults"), f"a mask was wrong or empty under {source}"
            return reply

        yield ask
    assert process.returncode == 0


def exact_multiple(_validator, step, value, _schema):
    """The package divides floats, and so finds that 0.07 is no multiple of 0.01."""
    if type(value) in (int, float):
        with decimal.localcontext(prec=400):
            if decimal.Decimal(repr(value)) % decimal.Decimal(repr(step)):
                yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"multipleOf": exact_multiple}
)


def text_of(value):
    return json.dumps(value, ensure_ascii=False)


def check_walks(schema, walks):
    validator = Validator(schema)
    for text in walks:
        assert validator.is_valid(json.loads(text)), f"{text} under {text_of(schema)}"


@needs_suite
def test_no_invalid_instance_of_the_suite_is_accepted_and_the_docs_give_the_coverage(probe):
    counts = Counter()
    for file in sorted(SUITE.rglob("*.json")):
        for group in json.loads(file.read_text()):
            schema, tests = group["schema"], group["tests"]
            if file.name == "format.json":  # it wants formats ignored; optional/format does not
                continue
            texts = [text_of(test["data"]) for test in tests]
            reply = probe("json", json.dumps(schema), texts=texts, walks=10)
            counts["schemas"] += 1
            if "error" in reply and "no output can satisfy" not in reply["error"]:
                assert re.search("cannot enforce `", reply["error"]), (reply, schema)
                continue
            counts["enforced"] += 1
            for test, accepted in zip(
                tests, reply["accepted"] or [False] * len(tests), strict=True
            ):
                assert test["valid"] or not accepted, (file.name, schema, test)
                counts["valid" if test["valid"] else "invalid"] += 1
                counts["accepted"] += accepted
            if "optional" not in file.parts and "\\p{" not in text_of(
                schema
            ):  # not Python's dialect
                check_walks(schema, reply["walks"])

    docs = Path("docs/structured-output.md").read_text()
    assert f"| Schemas enforced | {counts['enforced']} of {counts['schemas']} |" in docs
    assert f"| Invalid instances accepted | 0 of {counts['invalid']} |" in docs
    assert f"| Valid instances accepted | {counts['accepted']} of {counts['valid']} |" in docs


KEYS = ["a", "b", "ab", 'q"', "é"]
VALUES = [None, True, False, 0, 1, -2, 1.5, "", "a", "ab", "\n", [], [1, "a"], {}, {"a": 1}]
BOUNDS = [-100, -2.5, -1, -0.01, 0, 0.1, 1, 1.1, 7, 99.5, 1000, 2**53, 2**63 - 1, 1e25]
PATTERNS = ["a", "^a", "^[ab]+", "b[0-9]{2}", '^[a"]{2,20}$', "^(a|bc)*$", "^.{3}"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1) if rng.random() < 0.85 else rng.random() < 0.5

    def inner():
        return {"$ref": "#"} if rng.random() < 0.1 else child()

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    numbers = {
        name: lambda: rng.choice(BOUNDS)
        for name in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    } | {"multipleOf": lambda: rng.choice([2, 7, 0.5, 0.01])}
    strings = {
        "minLength": lambda: rng.randint(0, 4),
        "maxLength": lambda: rng.choice([0, 1, 3, 20]),
        "pattern": lambda: rng.choice(PATTERNS),
    }
    arrays = {"minItems": lambda: rng.randint(0, 3), "maxItems": lambda: rng.randint(0, 4)}
    objects = {
        "required": lambda: rng.sample(KEYS, 2),
        "minProperties": lambda: rng.randint(0, 3),
        "maxProperties": lambda: rng.randint(0, 3),
        "propertyNames": lambda: {"maxLength": 1},
    }
    logic = {"enum": lambda: rng.sample(VALUES, 5), "not": lambda: {"type": rng.choice(TYPES)}}
    if depth > 0:
        arrays |= {"items": inner, "prefixItems": lambda: some(inner)}
        objects |= {
            "properties": lambda: {key: inner() for key in rng.sample(KEYS, 3)},
            "patternProperties": lambda: {key: inner() for key in rng.sample(PATTERNS[:4], 2)},
            "additionalProperties": inner,
        }
        logic |= {name: lambda: some(child) for name in ["allOf", "anyOf", "oneOf"]}

    families = {"integer": numbers, "number": numbers, "string": strings, "array": arrays}
    kind = rng.choice([*families, "object", "object"])
    keywords = families.get(kind, objects)
    schema = {name: make() for name, make in keywords.items() if rng.random() < 0.4}
    schema |= {name: make() for name, make in logic.items() if rng.random() < 0.12}
    return schema | ({"type": kind} if rng.random() < 0.8 else {})


def test_every_walk_under_a_random_schema_is_valid(probe):
    rng = random.Random(0)
    finished = 0
    for _ in range(1000):
        schema = random_schema(rng, depth=2)
        texts = [text_of(value) for value in VALUES + BOUNDS]
        reply = probe("json", json.dumps(schema), texts=texts, walks=6)
        accepted = [text for text, ok in zip(texts, reply["accepted"], strict=False) if ok]
        check_walks(schema, reply["walks"] + accepted)
        finished += len(reply["walks"])
    assert finished > 2500


def test_a_number_is_accepted_exactly_if_it_is_within_bounds(probe):
    rng = random.Random(0)

    def number():
        return round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 3), rng.choice([None, 1, 2])) + 0

    for _ in range(150):
        low, high = sorted([number(), number()])
        schema = {
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
        }
        near = [round(edge + step, 3) for edge in (low, high) for step in (-1, -0.001, 0, 0.001, 1)]
        values = [value + 0 for value in near + [number() for _ in range(20)]]
        reply = probe("json", json.dumps(schema), texts=[text_of(value) for value in values])
        assert reply["accepted"] == [Validator(schema).is_valid(value) for value in values], schema


def random_pattern(rng, depth):
    def part():
        if depth > 0 and rng.random() < 0.4:
            atom = f"({random_pattern(rng, depth - 1)})"
        elif rng.random() < 0.1:
            return rng.choice("^$")
        else:
            atom = rng.choice(["a", "b", "é", ".", "[^a]", "[a-é]", r"\w", r"\W", "😀"])
        return atom + rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])

    options = rng.randint(1, 2)
    return "|".join("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(options))


def test_patterns_match_what_python_s_do(probe):
    rng = random.Random(0)
    texts = sorted({"".join(rng.choices("abé😀", k=rng.randint(0, 4))) for _ in range(120)})
    for _ in range(200):
        pattern = random_pattern(rng, depth=1)
        theirs = re.compile(pattern, re.ASCII)
        schema = json.dumps({"type": "string", "pattern": pattern})
        for reply, match in [
            (probe("regex", pattern, texts=texts), theirs.fullmatch),
            (probe("json", schema, texts=[text_of(text) for text in texts]), theirs.search),
        ]:
            accepted = reply["accepted"] or [False] * len(texts)
            assert accepted == [bool(match(text)) for text in texts], (pattern, reply.get("error"))


@pytest.mark.parametrize(
    ("name", "parse"),
    [
        ("date", datetime.date.fromisoformat),
        ("time", datetime.time.fromisoformat),
        ("date-time", datetime.datetime.fromisoformat),
        ("ipv4", ipaddress.IPv4Address),
        ("ipv6", ipaddress.IPv6Address),
        ("uuid", uuid.UUID),
        ("uri", lambda text: urllib.parse.urlsplit(text).scheme[0]),
        ("hostname", lambda text: text.encode("idna")),
    ],
)
def test_python_parses_every_walk_under_a_format(probe, name, parse):
    walks = probe("json", json.dumps({"type": "string", "format": name}), walks=100)["walks"]
    assert len(walks) > 50
    for text in walks:
        parse(json.loads(text))
