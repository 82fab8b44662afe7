#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/sampling/philox.h"
#include "engine/sampling/rule_builder.h"
#include "tests/engine/support.h"
#include "tests/support/catch.h"

namespace sluice::test {
namespace {

using Words = std::array<std::uint32_t, 4>;

TEST_CASE("Philox gives Random123's known answers") {
  CHECK(engine::philox(0, {}) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(engine::philox(0x299f31d0'a4093822, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("repetition covers the prompt, and the other penalties only the output") {
  const scheduler::SamplingParams params{.repetition_penalty = 2,
                                         .frequency_penalty = 0.25F,
                                         .presence_penalty = 1,
                                         .logit_bias = {{2, 5}},
                                         .stop_tokens = {9},
                                         .min_tokens = 4};
  engine::RuleBuilder builder(10);
  std::vector<kernels::Adjustment> adjustments;
  const auto of = [&](TokenId token) {
    REQUIRE(std::ranges::count(adjustments, token, &kernels::Adjustment::token) == 1);
    const auto found = *std::ranges::find(adjustments, token, &kernels::Adjustment::token);
    return std::array{found.bias, found.repetition, found.penalty};
  };
  using Fields = std::array<float, 3>;

  builder.build(params, std::vector{1, 2, 2, 2, 3}, 2, adjustments);
  CHECK(of(1) == Fields{0, 2, 0});
  CHECK(of(2) == Fields{5, 2, 1.5F});
  CHECK(of(3) == Fields{0, 2, 1.25F});
  CHECK(of(9) == Fields{-std::numeric_limits<float>::infinity(), 1, 0});

  builder.build(params, std::vector{1, 2, 2, 2, 3, 3}, 2, adjustments);
  CHECK(of(3) == Fields{0, 2, 1.5F});
  CHECK(adjustments.size() == 3);  // min_tokens is reached, so the stop token is free again
}

TEST_CASE("choices are drawn in proportion to the model's probabilities") {
  constexpr int kDraws = 3000;
  std::vector<scheduler::Request> requests;
  for (std::uint32_t choice = 0; choice < kDraws; ++choice) {
    requests.push_back(
        {.prompt = {5}, .sampling = {.choice = choice, .logprobs = 8}, .max_tokens = 1});
  }
  const Run drawn = run(*engine::load({.model_dir = fixture("llama"), .threads = 1}), requests);
  for (const auto& [token, logprob] : drawn.answers[0].scores.at(0).top) {
    const double expected = kDraws * std::exp(logprob);
    const auto count = std::ranges::count(drawn.answers, std::vector{token}, &Answer::tokens);
    CHECK_THAT(static_cast<double>(count), WithinAbs(expected, 4 * std::sqrt(expected)));
  }
}

}  // namespace
}  // namespace sluice::test
