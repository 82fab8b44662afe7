#include <algorithm>
#include <numeric>

#include "tests/engine/support.h"
#include "tests/support/catch.h"

namespace sluice::test {
namespace {

using scheduler::Pooling;
using scheduler::Request;

// Allows as the output's nth token those whose remainder by 5 is that of n.
class Staircase final : public scheduler::TokenConstraint {
 public:
  void fill_mask(std::span<std::uint32_t> mask) override {
    for (std::size_t token = count_ % 5; token < 32 * mask.size(); token += 5) {
      mask[token / 32] |= 1U << (token % 32);
    }
  }
  bool accept(TokenId token) override {
    if (token % 5 != count_ % 5) return false;
    ++count_;
    return true;
  }
  void roll_back(int count) override { count_ -= count; }

 private:
  int count_ = 0;
};

std::unique_ptr<scheduler::Executor> load(const std::string& name, int budget = 64) {
  return engine::load({.model_dir = fixture(name),
                       .threads = 1,
                       .max_model_len = 96,
                       .max_num_batched_tokens = budget});
}

std::vector<TokenId> prompt_of(int length) {
  std::vector<TokenId> tokens(length);
  std::iota(tokens.begin(), tokens.end(), 3);
  return tokens;
}

TEST_CASE("masks bind every token, and plans in flight change none") {
  const auto requests = [] {
    std::vector<Request> all(3, {.prompt = prompt_of(9), .max_tokens = 30});
    all[0].sampling = {.temperature = 2, .top_k = 40, .logprobs = 2};
    all[1].sampling = {.temperature = 0, .frequency_penalty = 1};
    all[0].constraint = std::make_shared<Staircase>();
    all[1].constraint = std::make_shared<Staircase>();
    return all;
  };
  const std::vector<Answer> answers = run(*load("llama"), requests()).answers;
  for (const Answer& answer : std::span(answers).first(2)) {
    REQUIRE(answer.tokens.size() == 30);
    for (int i = 0; i < 30; ++i) CHECK(answer.tokens[i] % 5 == i % 5);
  }
  CHECK(run(*load("llama"), requests(), {.plans_in_flight = 2}).answers == answers);
}

TEST_CASE("a chunk yields its right drafts and one token more") {
  const scheduler::SamplingParams sampling{.repetition_penalty = 1.3F, .seed = 5};
  const std::vector<TokenId> prompt = prompt_of(6);
  const auto executor = load("llama");
  const std::vector<TokenId> truth =
      run(*executor, {{.prompt = prompt, .sampling = sampling, .max_tokens = 5}}).answers[0].tokens;

  for (int right = 0; right <= 4; ++right) {
    scheduler::Chunk chunk{.tokens = prompt, .block_tables = {{0}}, .sample = true, .drafts = 4};
    for (int i = 0; i < 4; ++i) chunk.tokens.push_back(i == right ? truth[i] ^ 1 : truth[i]);
    executor->submit({{{.sampling = sampling, .tokens = prompt, .prompt_length = 6}}, {chunk}});
    CHECK(executor->collect().chunks[0].tokens ==
          std::vector(truth.begin(), truth.begin() + right + 1));
  }
}

TEST_CASE("an embedding does not depend on chunks, the cache or its neighbours") {
  const std::string name = GENERATE("qwen3", "gpt2", "mixtral");
  const auto pooled = [](Pooling pooling, int length) {
    return Request{.prompt = prompt_of(length), .sampling = {.pooling = pooling}};
  };
  const std::vector<Request> requests{pooled(Pooling::kLastToken, 40),
                                      {.prompt = prompt_of(3), .max_tokens = 20},
                                      pooled(Pooling::kMean, 37),
                                      pooled(Pooling::kLastToken, 1),
                                      {.prompt = prompt_of(1), .max_tokens = 2},
                                      pooled(Pooling::kMean, 1)};
  const std::vector<Answer> answers = run(*load(name), requests, {.in_turn = true}).answers;
  CHECK(std::ssize(answers[0].embedding) == load(name)->capacity().embedding_size);
  CHECK(answers[0].embedding != answers[2].embedding);
  CHECK(answers[3].embedding == answers[5].embedding);
  CHECK(run(*load(name, 7), requests, {.plans_in_flight = 2}).answers == answers);
}

}  // namespace
}  // namespace sluice::test
