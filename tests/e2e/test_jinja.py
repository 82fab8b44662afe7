"""The Jinja engine against jinja2, set up as transformers sets it up."""

import json
import random
import struct
from datetime import datetime
from pathlib import Path

import jinja2.sandbox
import pytest

from tests.support.template_probe import TemplateProbe

VARIABLES = {
    "text": "  Héllo, wörld 😀!\n",
    "items": [3, 1, 2, 1],
    "mapping": {"c": 2, "a": 3, "B": 1},
    "people": [
        {"name": "b", "age": 30, "tags": ["x", "y"]},
        {"name": "A", "age": 25, "tags": []},
        {"name": "c", "age": 30, "tags": ["z"]},
    ],
    "numbers": [-(2**63), 2**63 - 1, 2**64 - 1, 10**30, 1.0, 1e30, -0.5, True],
    "schema": {"type": "array", "items": {"type": "string"}, "keys": 1},
    "tree": [{"n": 1, "sub": [{"n": 2, "sub": [{"n": 3}]}, {"n": 4}]}, {"n": 5}],
}

EXPRESSIONS = [
    line
    for line in (Path(__file__).parent / "jinja_expressions.txt").read_text().splitlines()
    if line and not line.startswith("#")
]

TEMPLATES = [
    "",
    "{ } }} %} #} {x\r\nb\rc\n\n",
    "{{ 'a\\\nb' }}{{ '}}' }}{{ {'a': {'b': 1}}}}{# {{ #}{% if '%}' %}y{% endif %}",
    "a\n  {% raw %}\n {{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% for i in items %}{% if i == 1 %}a{% elif i == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for i in 'aé' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth] }}{% endfor %}",
    "{% for i in [1, 1, 2] %}{{ loop.cycle('a', 'b') }}{{ loop.changed(i) }}{% endfor %}",
    "{% for i in items if i > 1 %}{{ i }}{{ loop.last }}{{ loop['length'] }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in missing %}a{% else %}c{% endfor %}",
    "{% for i in [1] %}{% break %}{% else %}a{% endfor %}{% for i in [1] %}{% else %}b{% endfor %}",
    "{% for i in items %}{% if i == 1 %}{% continue %}{% elif i == 2 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}",
    "{% for i in items %}{% for j in items %}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for k, v in mapping.items() %}{{ k }}{{ v }}{% endfor %}{{ k }}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for i in 1, 2 %}.{% endfor %}",
    "{% for a, b in [(1, 2, 3)] %}{% endfor %}",
    "{% for i in none %}{% endfor %}",
    "{% for t in tree recursive %}({{ t.n }}:{{ loop.depth }}{{ loop(t.sub) }}){% endfor %}",
    "{% set x = 0 %}{% for i in items %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in items %}{{ y is defined }}{% set y = 1 %}{% endfor %}{{ y }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set items = items[1:] %}{{ items }}",
    "{% set a, b = 1, 2 %}{% set a, b = b, a %}{{ a }}{{ b }}",
    "{% set n = namespace(x=0) %}{% for i in items %}{% set n.x = n.x + i %}{% endfor %}{{ n.x }}",
    "{% set mapping.a = 1 %}",
    "{% set x %} a{{ 1 }}{% set y = 1 %}\n{% endset %}[{{ x }}{{ y }}]",
    "{% set x | trim | upper %} a {% endset %}{{ x }}",
    "{% set n = namespace() %}{% set n.x %}a{% endset %}{{ n.x }}{{ n['x'] }}{{ n.y }}",
    "{% filter upper | replace('A', 'b') %}a{{ 'c' }}{% endfilter %}",
    "{% set a = 0 %}{% with a = 1, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}{{ b }}",
    "{% macro m(a, b=a ~ '!', c=3) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=0, a=2) ~ m() }}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, x=3) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(30) | length }}",
    "{% macro a() %}{{ b() }}{% endmacro %}{% macro b() %}{{ x }}{% endmacro %}"
    "{% set x = 1 %}{{ a() }}{% set x = 2 %}{{ a() }}",
    "{% macro m() %}{{ i }}{% set z = 1 %}{% endmacro %}{% for i in [1] %}{{ m() }}{% endfor %}"
    "{{ z }}",
    "{% for i in items %}{% macro m() %}{{ i }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}",
    "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}"
    "{% for i in items %}{{ j() }}{{ c.next() }}{{ c.current }}{% endfor %}",
    "{% if false %}{{ 1 | nope }}{% endif %}{{ 1 if true else 1 is nope }}",
    "{% if true %}{{ 1 | nope }}{% endif %}",
    "{% set _ = items.append(1) %}",
    "{% set _ = mapping.update(a=1) %}",
    "{% if true %}",
    "{% endif %}",
    "{% if 1 %}{% endfor %}",
    "{% break %}",
    "{% set 1 = 2 %}",
    "{% set none = 2 %}",
    "{% nope %}",
    "{% include 'x' %}",
    "{# a",
    "{% raw %}a",
    "{{ }}",
    "{{ 1",
]

KINDS = ["missing", "none", "true", "0", "1.5", "''", "[]", "()", "{}", "range(1)", "namespace()"]
KINDS += ["{}.items()", "[] | select"]
TYPE_TESTS = "defined undefined none boolean true false integer float number string mapping"
TYPE_TESTS += " sequence iterable callable"


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


JINJA2 = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
JINJA2.filters["tojson"] = tojson
JINJA2.globals["raise_exception"] = raise_exception
JINJA2.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)


@pytest.fixture(scope="module")
def probe():
    with TemplateProbe() as opened:
        yield opened


def check(probe, template, variables=VARIABLES):
    """Both give the same text, or both fail."""
    try:
        expected, failure = JINJA2.from_string(template).render(variables), None
    except Exception as error:
        expected, failure = None, error
    ours = probe.render(template, variables)
    assert ours.text == expected, (template, ours.error, failure)
    return expected


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(probe, expression):
    expected = check(probe, "{{ " + expression + " }}")
    # A list of cases in which one fails on both sides would hide all the others.
    assert expected is not None or expression.count(", ") < 2 or not expression.startswith("[")


@pytest.mark.parametrize("template", TEMPLATES)
def test_template(probe, template):
    check(probe, template)


@pytest.mark.parametrize("value", KINDS)
def test_type_tests(probe, value):
    assert check(probe, " ".join(f"{{{{ ({value}) is {name} }}}}" for name in TYPE_TESTS.split()))


def test_white_space_control(probe):
    rng = random.Random(1)

    def tag():
        left, right = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        block = f"{{%{left} set x = 1 {right}%}}"
        value = f"{{{{{left} 1 {right.strip('+')}}}}}"
        return rng.choice([block, block, value, f"{{#{left} c {right}#}}"])

    def filler():
        return "".join(rng.choices([" ", " ", "\t", "\n", "\n", "\r\n", "a", "\xa0"], k=2))

    for _ in range(1500):
        template = "".join(rng.choice([tag, filler])() for _ in range(rng.randrange(1, 8)))
        assert check(probe, template) is not None


def test_floats_print_as_in_python(probe):
    rng = random.Random(2)
    floats = [struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))[0] for _ in range(300)]
    floats += [rng.randrange(1000) * 10.0**power for power in range(-12, 24) for _ in range(8)]
    assert check(probe, "{{ x }}{{ x | tojson }}", {"x": floats})


# Each turns a string into a string. The template writes only §, and the client only Ω and ω.
STEPS = [
    *["({} ~ '§')", "('§' + {} + x)", "{}[1:]", "{}[:-1]", "{}[::-1]", "({} * 2)", "m({})"],
    *["({} | trim)", "{}.upper()", "({} | lower)", "({} | title)", "{}.strip('§ ')"],
    *["({} | e ~ '')", "({} | capitalize)", "({} | default('§'))", "({} | reverse)"],
    *["{}.replace(' ', '§')", "'§ §'.replace(' ', {})", "'§'.join({}.split())", "({} | tojson)"],
    *["([{}, '§'] | string)", "({{x: {}}} | tojson(indent=1))", "({} | list | sort | join('§'))"],
    *["('§%s' % {})", "'§{{:>9}}'.format({})", "({} | indent('§', true))", "({} | center(30))"],
    *["({}.partition(' ') | join)", "({} | truncate(6, true, '§', 0))", "({}.splitlines() | join)"],
]


def test_client_text_is_traced_through_every_operation(probe):
    rng = random.Random(3)
    for _ in range(600):
        expression = "x"
        for step in rng.choices(STEPS, k=rng.randrange(1, 5)):
            expression = step.format(expression)
        template = "{% macro m(a) %}§{{ a }}{% endmacro %}{{ " + expression + " }}"
        variables = {"x": ' Ω "ω"\nΩΩ <ω '}
        assert check(probe, template, variables) is not None
        ours = probe.render(template, variables)
        assert "§" not in ours.client_text(), template
        assert "ω" not in ours.other_text().lower(), template
