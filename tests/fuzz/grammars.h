// What the schema and grammar targets share.
#pragma once

#include "tests/fuzz/fuzzer.h"
#include "tests/grammar/walk.h"
#include "text/grammar/compiler.h"

namespace sluice::test {

// If the description compiles, takes one walk through it, and checks each mask against the parser.
inline Walk walk_through(const text::grammar::Description& description) {
  static const auto tokenizer = text::Tokenizer::load("tests/fixtures/models/qwen3/tokenizer.json");
  static text::grammar::Compiler compiler(tokenizer, {.cache_bytes = 1 << 20});
  Walk result;
  may_refuse<RequestError>([&] {
    std::mt19937 random(description.source.text.size());
    result =
        walk(text::grammar::Matcher(compiler.compile(description)), tokenizer, random, 12, true);
  });
  SLUICE_CHECK(!result.stuck && !result.inconsistent);
  SLUICE_CHECK(!result.finished || text::utf8::is_valid(result.text));
  return result;
}

}  // namespace sluice::test
