// The tokens that a reply may hold, and how special tokens among them are read.
#include <algorithm>
#include <future>
#include <latch>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/worker_pool.h"
#include "server/chat/chat_template.h"
#include "server/chat/reply_grammar.h"
#include "server/choice_decoder.h"
#include "server/reply_constraint.h"
#include "tests/support/catch.h"
#include "text/grammar/compiler.h"

namespace sluice::server {
namespace {

using Kind = OutputFormat::Kind;
using Tokens = std::vector<TokenId>;

constexpr TokenId kEnd = 403;
constexpr TokenId kOpenThink = 404;
constexpr TokenId kCloseThink = 405;
constexpr int kVocabSize = 411;  // the last three are padding

// The tiny Llama's, with its markers as special tokens.
const text::Tokenizer& tokenizer() {
  static const text::Tokenizer extended = [] {
    std::string json = read_file("tests/fixtures/models/llama/tokenizer.json");
    std::string added;
    TokenId id = kOpenThink;
    for (const char* marker : {"<think>", "</think>", "<tool_call>", "</tool_call>"}) {
      added += fmt::format(R"(,{{"id":{},"content":"{}","special":true,"single_word":false,)"
                           R"("lstrip":false,"rstrip":false,"normalized":false}})",
                           id++, marker);
    }
    json.insert(json.find(']', json.find("added_tokens")), added);
    return text::Tokenizer::parse(json, "tokenizer.json");
  }();
  return extended;
}

Tokens encode(std::string_view text) {
  return tokenizer().encode(text, {.add_special_tokens = false});
}

ReplySyntax syntax_of(const std::string& tools = "") {
  ChatTemplate chat("{{ tools | tojson if tools }}{{ messages[-1].content }}");
  chat.set_parsers("hermes", "qwen3");
  return chat.render({.messages = {{.parts = {"Hi"}}}, .tools = tools}).reply;
}

struct Setup {
  std::string regex;
  ReplySyntax syntax;
  std::optional<int> budget;
  scheduler::SamplingParams sampling = {.stop_tokens = {kEnd}};
  Tokens eos_tokens = {kEnd};
};

// One sequence under its constraint.
class Walk {
 public:
  explicit Walk(const Setup& setup) : sequence_{.sampling = setup.sampling} {
    static text::grammar::Compiler compiler(tokenizer());
    ReplyRules rules{.vocab_size = kVocabSize, .eos_tokens = setup.eos_tokens};
    const OutputFormat format{.kind = setup.regex.empty() ? Kind::kText : Kind::kRegex,
                              .source = setup.regex};
    if (const auto description = reply_grammar(setup.syntax, describe(format))) {
      rules.grammar = compiler.compile(*description);
    }
    if (setup.budget) rules.budget = ThinkingBudget::of(setup.syntax, *setup.budget, tokenizer());
    constrain(sequence_, std::make_shared<const ReplyRules>(std::move(rules)));
  }

  scheduler::TokenConstraint* operator->() const { return sequence_.constraint.get(); }
  const scheduler::SamplingParams& sampling() const { return sequence_.sampling; }

  void write(std::string_view text) const {
    for (const TokenId token : encode(text)) REQUIRE(sequence_.constraint->accept(token));
  }

  Tokens allowed() const {
    std::vector<std::uint32_t> mask((kVocabSize + 31) / 32);
    sequence_.constraint->fill_mask(mask);
    Tokens tokens;
    for (TokenId token = 0; token < std::ssize(mask) * 32; ++token) {
      if ((mask[token / 32] >> (token % 32) & 1U) != 0) tokens.push_back(token);
    }
    return tokens;
  }

  bool allows(TokenId token) const { return std::ranges::count(allowed(), token) > 0; }

 private:
  scheduler::Request sequence_;
};

TEST_CASE("an output ends only where its grammar is complete, and nothing follows the end") {
  const Walk walk({.regex = "7{2,3}"});
  walk.write("7");
  CHECK_FALSE(walk.allows(kEnd));
  CHECK_FALSE(walk->accept(kEnd));
  walk.write("7");
  CHECK(walk.allowed() == Tokens{encode("7")[0], kEnd});
  REQUIRE(walk->accept(kEnd));
  CHECK(walk.allowed().empty());
  CHECK_FALSE(walk->accept(encode("7")[0]));
  walk->roll_back(2);
  CHECK(walk.allowed() == encode("7"));
}

TEST_CASE("min_tokens and ignore_eos put the end off only while the grammar can go on") {
  const auto sampling = GENERATE(scheduler::SamplingParams{.stop_tokens = {kEnd}, .min_tokens = 9},
                                 scheduler::SamplingParams{});
  const Walk walk({.regex = "7{1,2}", .sampling = sampling});
  walk.write("7");
  CHECK(walk.allowed() == encode("7"));
  walk.write("7");
  CHECK(walk.allowed() == Tokens{kEnd});
  CHECK(walk.sampling().stop_tokens == Tokens{kEnd});
  CHECK(walk.sampling().min_tokens == 0);
}

TEST_CASE("an end token that is ordinary text cannot cut the output short") {
  const TokenId seven = encode("7")[0];
  const Walk walk({.regex = "[78]9", .sampling = {.stop_tokens = {seven}}, .eos_tokens = {seven}});
  CHECK(walk.allowed() == encode("8"));
}

TEST_CASE("a budget closes the reasoning, and leaves the rest free") {
  const Walk walk({.syntax = syntax_of(), .budget = 2});
  CHECK(std::ssize(walk.allowed()) == kVocabSize);
  SECTION("when it is spent") {
    walk.write("\n<think>78");
    CHECK(walk.allowed() == Tokens{kCloseThink});
    CHECK_FALSE(walk->accept(kEnd));
    walk.write("</think>");
  }
  SECTION("unless the model did") { walk.write("<think>7</think>789"); }
  SECTION("unless there is none") { walk.write("7<think>789"); }
  CHECK(std::ssize(walk.allowed()) == kVocabSize);
}

TEST_CASE("a budget waits for the end of a character, if a grammar needs that") {
  const Walk walk({.regex = "7", .syntax = syntax_of(), .budget = 1});
  walk.write("<think>");
  REQUIRE(walk->accept(*tokenizer().find("Ã")));  // the byte C3
  CHECK_FALSE(walk.allows(kCloseThink));
  REQUIRE(walk->accept(*tokenizer().find("©")));
  CHECK(walk.allowed() == Tokens{kCloseThink});
}

TEST_CASE("masks agree with accept(), and come back when tokens are taken back") {
  std::mt19937 random(GENERATE(1, 2, 3));
  const Walk walk({.regex = "[0-9]{1,4}", .syntax = syntax_of(), .budget = 3});
  walk.write("<think>");
  std::vector<Tokens> masks = {walk.allowed()};
  while (!masks.back().empty()) {
    Tokens accepted;
    for (TokenId token = 0; token < kVocabSize; ++token) {
      if (!walk->accept(token)) continue;
      accepted.push_back(token);
      walk->roll_back(1);
    }
    REQUIRE(accepted == masks.back());
    REQUIRE(walk->accept(accepted[random() % accepted.size()]));
    masks.push_back(walk.allowed());
  }
  CHECK(masks[masks.size() - 2].back() == kEnd);
  while (masks.size() > 2) {
    walk->roll_back(2);
    masks.resize(masks.size() - 2);
    CHECK(walk.allowed() == masks.back());
  }
}

TEST_CASE("markers that are special tokens reach the parser, and others stay hidden") {
  const ReplySyntax syntax = syntax_of(R"([{"type":"function","function":{"name":"f"}}])");
  const GenerationOptions options;
  const StopStrings stops({});
  ChoiceDecoder decoder(tokenizer(), encode("Hi"), syntax, options, stops);
  scheduler::Output output{
      .tokens = encode("<think>78</think>9<|im_start|>"
                       R"(<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call><|im_end|>)"),
      .finish = scheduler::FinishReason::kStopToken};
  Delta delta;
  decoder.decode(output, delta);
  CHECK(delta.reasoning == "78");
  CHECK(decoder.reasoning_tokens() == 4);
  CHECK(delta.text == "9");
  REQUIRE(delta.tool_calls.size() == 1);
  CHECK(delta.tool_calls[0].arguments == R"({"a": 1})");
  CHECK(delta.finish_reason == FinishReason::kToolCalls);
}

TEST_CASE("workers that wait for a grammar hold up no other task, up to a limit") {
  std::latch waiting(WorkerPool::kMaxStandIns);
  std::promise<void> compiled;
  const std::shared_future<void> done = compiled.get_future();
  std::promise<void> other;
  WorkerPool pool(1);
  for (int i = 0; i < WorkerPool::kMaxStandIns; ++i) {
    pool.post([&, done] {
      const WorkerPool::StandIn stand_in(pool);
      waiting.count_down();
      done.wait();
    });
  }
  waiting.wait();
  pool.post([&] { other.set_value(); });
  CHECK(other.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready);
  CHECK_THROWS_AS(WorkerPool::StandIn(pool), RequestError);
  compiled.set_value();
}

}  // namespace
}  // namespace sluice::server
