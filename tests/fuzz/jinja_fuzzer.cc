// The input is a template.
#include "tests/fuzz/fuzzer.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"

namespace sluice::test {
namespace {

namespace jinja = text::jinja;

// Those of a chat, and those that the seeds from tests/e2e/jinja_expressions.txt use.
constexpr std::string_view kVariables = R"({
  "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " é😀 <think>\n"},
    {"role": "assistant", "content": null,
     "tool_calls": [{"function": {"name": "f", "arguments": {"a": [1, 2.5]}}}]}],
  "bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": true,
  "text": " Héllo, wörld\n😀 ", "items": ["b", "A", "c"], "numbers": [3, -1, 2.5, 0],
  "mapping": {"b": 1, "a": [true, null]},
  "people": [{"name": "Ann", "age": 30}, {"name": "bo", "age": 7}]})";

// Low, so that an endless loop costs the fuzzer milliseconds.
constexpr jinja::Limits kLimits{.steps = 20'000, .bytes = 1 << 20};

}  // namespace

void fuzz(std::string_view input) {
  static const jinja::Value variables = jinja::parse_json(kVariables, jinja::Origin::kClient);
  may_refuse<jinja::RaisedError>([&] {
    may_refuse<jinja::TemplateError>([&] {
      const jinja::Text output = jinja::Template(input).render(variables.as_dict(), kLimits);
      SLUICE_CHECK(text::utf8::is_valid(output.view()));
      for (const text::Span span : output.client_spans()) {
        SLUICE_CHECK(span.begin < span.end && span.end <= output.view().size());
      }
    });
  });
}

}  // namespace sluice::test
