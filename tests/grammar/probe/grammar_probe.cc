// grammar_probe TOKENIZER_JSON
//
// Answers one line of JSON with another, for the conformance tests and bench/structured.py.
//   {"kind": "json" | "regex" | "grammar", "source": TEXT, "texts": [...], "walks": N, "timed":
//   TEXT}
//   {"error": TEXT} or {"accepted": [...], "walks": [...], "faults": N, "compile_ms", "mask_ms":
//   [...]}
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/grammar/walk.h"
#include "text/grammar/compiler.h"

namespace {

using namespace sluice;
using namespace sluice::text::grammar;
using Json = nlohmann::json;

template <class Action>
double milliseconds(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

Json answer(const Json& request, Compiler& compiler, const text::Tokenizer& tokenizer) {
  const Source source{request.at("source"), "source"};
  const std::string kind = request.at("kind");
  const Description description = kind == "json"    ? json(source)
                                  : kind == "regex" ? regex(source)
                                                    : context_free(source);
  Json reply = {{"accepted", Json::array()}, {"walks", Json::array()}};
  std::shared_ptr<const Grammar> grammar;
  reply["compile_ms"] = milliseconds([&] {
    try {
      grammar = compiler.compile(description);
    } catch (const RequestError& error) {
      reply["error"] = error.what();
    }
  });
  if (!grammar) return reply;

  for (const std::string& text : request.value("texts", std::vector<std::string>())) {
    Matcher matcher(grammar);
    reply["accepted"].push_back(matcher.accept(text) && matcher.complete());
  }

  int faults = 0;
  std::mt19937 random(1);
  for (int count = request.value("walks", 0); count > 0; --count) {
    const test::Walk walk = test::walk(Matcher(grammar), tokenizer, random, 200);
    if (walk.finished) reply["walks"].push_back(walk.text);
    if (walk.stuck || walk.inconsistent) ++faults;
  }

  Matcher matcher(grammar);
  std::vector<std::uint32_t> mask(ceil_div(tokenizer.vocab_size(), 32));
  for (const TokenId token :
       tokenizer.encode(request.value("timed", ""), {.add_special_tokens = false})) {
    reply["mask_ms"].push_back(milliseconds([&] {
      matcher.fill_mask(mask);
      if (!matcher.accept(token) || (mask[token / 32] >> (token % 32)) % 2 == 0) ++faults;
    }));
  }
  reply["faults"] = faults;
  return reply;
}

}  // namespace

int main(int argc, char** argv) {
  SLUICE_CHECK(argc == 2);
  const auto tokenizer = text::Tokenizer::load(argv[1]);
  Compiler compiler(tokenizer);
  compiler.warm_up();
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << answer(Json::parse(line), compiler, tokenizer) << '\n' << std::flush;
  }
}
