// What has no counterpart in jinja2: limits, errors, client spans, threads and memory.
// tests/e2e/test_jinja.py compares the language itself.
#include "text/jinja/template.h"

#include <future>
#include <string>
#include <vector>

#include "tests/support/catch.h"
#include "text/jinja/json.h"

namespace sluice::text::jinja {
namespace {

Text render_text(const std::string& source, std::string_view variables = "{}",
                 const Limits& limits = {}) {
  return Template(source).render(parse_json(variables, Origin::kClient).as_dict(), limits);
}

std::string render(const std::string& source, const Limits& limits = {}) {
  return std::string(render_text(source, "{}", limits).view());
}

// With client text between « and ».
std::string marked(const std::string& source, std::string_view variables) {
  const Text text = render_text(source, variables);
  std::string out(text.view());
  for (std::size_t left = text.client_spans().size(); left > 0; --left) {
    const auto span = text.client_spans()[left - 1];
    out.insert(span.end, "»").insert(span.begin, "«");
  }
  return out;
}

std::string times(std::size_t count, std::string_view piece) {
  std::string out;
  for (std::size_t i = 0; i < count; ++i) out += piece;
  return out;
}

TEST_CASE("client spans are exact") {
  const std::string_view variables = R"({"x": " ab\"c ", "d": {"k": ["v", 1]}, "j": "[\"s\"]"})";
  CHECK(marked("<{{ x }}{{ x[:2] }}>", variables) == "<« ab\"c  a»>");
  CHECK(marked("{{ ('<' + x | trim + '>')[:3] }}", variables) == "<«ab»");
  CHECK(marked("{{ x.replace('b', '--') }}", variables) == "« a»--«\"c »");
  CHECK(marked("{{ d | tojson }}", variables) == R"({"«k»": ["«v»", 1]})");
  CHECK(marked("{{ x | tojson }}", variables) == R"("« ab\"c »")");
  CHECK(marked("{% set y %}[{{ x[1] }}]{% endset %}{{ y | upper }}", variables) == "[«A»]");
  CHECK(marked("{{ (j | from_json)[0] }}{{ '\"t\"' | from_json }}", variables) == "«s»t");
  CHECK(marked("{{ strftime_now(x) }}|{{ x.format() }}", variables) == "« ab\"c »|« ab\"c »");
  CHECK(marked("{{ x[:0] }}{{ x | length }}", variables) == "6");
}

TEST_CASE("errors name the line") {
  CHECK_THROWS_WITH(render("a\n{% if %}"), "line 2: expected an expression, got '%}'");
  CHECK_THROWS_WITH(render("\n\n{{ 'a\n\n"), "line 3: the string is never closed");
  CHECK_THROWS_WITH(render("{% for a in b %}\nx"), "line 2: expected 'endfor' before the end");
  CHECK_THROWS_WITH(render("\n{% include 'x' %}"), "line 2: unsupported tag 'include'");
  CHECK_THROWS_WITH(Template("{#\n#}{{ x | urlize }}"), "line 2: unsupported filter 'urlize'");
  CHECK_THROWS_WITH(Template("\ncaf\xE9"), "line 2: the template is not valid UTF-8");
  CHECK_THROWS_WITH(render("\r\n{{ [1,\n a.b] }}"), "line 3: 'a' is undefined");
  CHECK_THROWS_WITH(render("{% macro m() %}\n{{ 'a' + 1 }}{% endmacro %}\n{{ m() }}"),
                    "line 2: cannot compute str + int");
  CHECK_THROWS_WITH(render("{% macro m() %}\n{{ 1 }}{% endmacro %}\n{{ m().nope() }}"),
                    "line 3: str has no method 'nope'");
  CHECK_THROWS_AS(render("{{ raise_exception('No.') }}"), RaisedError);
  CHECK_THROWS_WITH(render("{{ raise_exception('No.') }}"), "No.");
}

TEST_CASE("steps are limited") {
  const std::string source =
      GENERATE("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
               "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(40) }}",
               "{% set s = 'a' * 50000 %}{% for a in range(999) %}{{ 'b' in s }}{% endfor %}",
               "{% set n = namespace(a=1, b=1) %}{% for i in range(60) %}"
               "{% set n.a, n.b = [n.a, n.a], [n.b, n.b] %}{% endfor %}{{ n.a == n.b }}");
  CHECK_THROWS_WITH(render(source, {.steps = 100'000}), ContainsSubstring("100000 steps"));
}

TEST_CASE("memory is limited") {
  const std::string source = GENERATE(
      "{{ 'a' * 2 ** 62 }}", "{{ [1] * 2 ** 62 }}", "{{ 'a' | center(2 ** 62) }}",
      "{{ [1] | tojson(indent=2 ** 62) }}", "{{ [1] | batch(2 ** 62, 0) }}",
      "{{ ('a' * 999).replace('', 'b' * 999) }}", "{{ ('a' * 9999) | list }}",
      "{% for i in range(999) %}{{ 'a' * 999 }}{% endfor %}",
      "{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
      "{% set l = [1] %}{% for i in range(99) %}{{ l.extend(l) }}{% endfor %}");
  CHECK_THROWS_WITH(render(source, {.bytes = 200'000}), ContainsSubstring("200000 bytes"));
}

TEST_CASE("memory that is freed can be used again") {
  CHECK(render("{% for i in range(999) %}{% set s = 'a' * 999 %}{% endfor %}.",
               {.bytes = 200'000}) == ".");
}

TEST_CASE("depth is limited when parsing") {
  const auto nested = [](std::string_view open, std::string_view close = "") {
    return times(999, open) + "a" + times(999, close);
  };
  for (const std::string& source :
       {"{{ " + nested("(", ")") + " }}", "{{ " + nested("a[", "]") + " }}",
        "{{ " + nested("not ") + " }}", "{{ " + nested("- ") + " }}",
        "{{ " + nested("1 if 1 else ") + " }}", "{% set " + nested("(", ")") + " = 1 %}",
        nested("{% if 1 %}", "{% endif %}")}) {
    CHECK_THROWS_WITH(render(source), ContainsSubstring("nests too deeply"));
  }
}

TEST_CASE("depth is limited when running") {
  const std::string cycle = "{% set l = [] %}{% set _ = l.append(l) %}";
  const std::string source =
      GENERATE_COPY(as<std::string>(), "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
                    "{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}",
                    "{{ 1" + times(9999, " + 1") + " }}", cycle + "{{ l }}",
                    cycle + "{{ l | tojson }}", cycle + "{{ l | map(*['map'] * 999) }}");
  CHECK_THROWS_WITH(render(source), ContainsSubstring("deeper than 512"));
  CHECK_THROWS_WITH(parse_json(times(9999, "["), Origin::kClient), ContainsSubstring("deeper"));
}

TEST_CASE("integers do not wrap") {
  const std::string expression =
      GENERATE("2 ** 63", "2 ** 62 * 2", "2 ** 62 + 2 ** 62", "-(2 ** 62 * -2)",
               "2 ** 62 * -2 // -1", "1e19 | int", "9223372036854775808");
  CHECK_THROWS_WITH(render("{{ " + expression + " }}"), ContainsSubstring("64"));
}

TEST_CASE("a template can change its own containers, but not its input") {
  CHECK(render("{% set l = [1] %}{% set _ = [l.append(2), l.extend(l), l.insert(-1, 3)] %}"
               "{{ l.pop(0) }}{{ l.pop() }}{{ l.remove(1) }}{{ l }}") == "12None[2, 3]");
  CHECK(render("{% set d = {} %}{% for i in range(12) %}{% set _ = d.update({i: i}) %}{% endfor %}"
               "{{ d.pop(3), d.pop(3, 0), d.setdefault(11, 0), d.setdefault(3, 7), d | last }}") ==
        "(3, 0, 11, 7, 3)");
  CHECK(render("{% set l = [1] %}{% for i in l %}{{ l.append(i) or i }}{% endfor %}") == "1");
  CHECK_THROWS_WITH(render_text("{{ l.pop() }}", R"({"l": [1]})"), ContainsSubstring("its input"));
}

TEST_CASE("cycles and long chains are freed") {
  const std::string source = GENERATE(
      "{% set n = namespace(probe=probe) %}{% set n.self = n %}",
      "{% set l = [probe] %}{% set _ = l.append({'l': l.count}) %}{{ 1 / 0 }}",
      "{% set kept = probe %}{% macro m() %}{{ m }}{% endmacro %}{% set alias = [m] %}",
      "{% for i in [probe] recursive %}{% set _ = loop.changed(loop, loop.changed) %}{% endfor %}",
      "{% set n = namespace(x=probe) %}{% for i in range(50000) %}"
      "{% set n.x = [namespace(x=n.x)] %}{% endfor %}");
  const auto witness = std::make_shared<int>();
  {
    Dict variables;
    variables.set("probe", make_function([witness](const Arguments&) { return Value(); }));
    try {
      Template(source).render(variables);
    } catch (const TemplateError& error) {
      CHECK_THAT(error.what(), ContainsSubstring("division by zero"));
    }
  }
  CHECK(witness.use_count() == 1);
}

TEST_CASE("a macro cannot outlive its block") {
  CHECK_THROWS_WITH(render("{% set n = namespace() %}{% with %}{% macro m() %}{% endmacro %}"
                           "{% set n.m = m %}{% endwith %}{{ n.m() }}"),
                    ContainsSubstring("after its block ended"));
}

TEST_CASE("generation blocks render their body") {
  CHECK(render("a{% generation %}\nb{{ 1 }}{% endgeneration %}\nc") == "ab1c");
}

TEST_CASE("one template renders from many threads") {
  const Template shared(
      "{% set l = [] %}{% for m in items %}{% set _ = l.append(m | upper) %}{% endfor %}{{ l }}");
  const Value variables = parse_json(R"({"items": ["a", "é"]})", Origin::kClient);
  std::vector<std::future<bool>> runs(4);
  for (std::future<bool>& run : runs) {
    run = std::async(std::launch::async, [&] {
      bool right = true;
      for (int i = 0; i < 300; ++i) {
        right = right && shared.render(variables.as_dict()).view() == "['A', 'É']";
      }
      return right;
    });
  }
  for (std::future<bool>& run : runs) CHECK(run.get());
}

}  // namespace
}  // namespace sluice::text::jinja
