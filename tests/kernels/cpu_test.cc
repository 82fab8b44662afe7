#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/device.h"
#include "kernels/cpu/routines.h"
#include "kernels/reference/device.h"
#include "tests/kernels/harness/cases.h"
#include "tests/support/catch.h"

namespace sluice::test {
namespace {

using namespace kernels;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Infinite if either side has a NaN.
double largest_difference(const std::vector<float>& a, const std::vector<float>& b) {
  REQUIRE(a.size() == b.size());
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double difference = std::abs(a[i] - b[i]);
    largest = std::isnan(difference) ? kInfinity : std::max(largest, difference);
  }
  return largest;
}

// Close to the reference, and the same bits however the work is cut and whatever runs it.
template <class Case>
void check_against_reference(const Case& problem, int whole) {
  INFO(problem.describe());
  const std::vector<float> result = problem.run(*cpu::make_device(1), whole);
  CHECK(largest_difference(result, problem.run(*reference::make_device(), whole)) <=
        problem.tolerance());

  const auto threaded = cpu::make_device(3);
  for (const int piece : {1, 5, 37}) {
    INFO("in pieces of " << piece);
    CHECK(largest_difference(result, problem.run(*threaded, piece)) == 0);
  }
  for (const cpu::Routines* routines : cpu::supported_routines()) {
    INFO(routines->name);
    CHECK(largest_difference(result, problem.run(*cpu::make_device(2, *routines), whole)) == 0);
  }
}

TEST_CASE("linear matches the reference, with the same bits in any batch") {
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    const LinearCase problem = LinearCase::random(seed);
    check_against_reference(problem, problem.rows);
  }
}

TEST_CASE("attention matches the reference, with the same bits in decode and prefill") {
  for (std::uint32_t seed = 0; seed < 48; ++seed) {
    check_against_reference(AttentionCase::random(seed), 1000);
  }
}

TEST_CASE("embedding reads back exactly what was loaded") {
  const auto lookup = [](Device& device, const LinearCase& problem) {
    const Weight table = problem.load_weight(device);
    const std::vector<std::int32_t> ids{table.shape.rows - 1, 0, table.shape.rows / 2};
    const std::vector<std::int32_t> order{2, 0};
    const int cols = table.shape.cols;
    const Buffer rows = device.upload(Random(1).values(5 * cols, 1));
    const Matrix all{rows.data<float>(), 5, cols};
    device.run(Embed{&table, ids, all.slice(0, 3), problem.accumulate});
    device.run(Gather{all.slice(0, 3), order, all.slice(3, 2)});
    std::vector<float> values(5 * cols);
    device.download(all.data, values);
    return values;
  };
  for (std::uint32_t seed = 0; seed < 30; ++seed) {
    LinearCase problem = LinearCase::random(seed);
    problem.shape.gated = false;
    INFO(problem.describe());
    CHECK(lookup(*cpu::make_device(2), problem) == lookup(*reference::make_device(), problem));
  }
}

TEST_CASE("the chooser picks and scores as a full sort would") {
  const auto device = cpu::make_device(1);
  for (std::uint32_t seed = 0; seed < 600; ++seed) {
    INFO("seed " << seed);
    const ChoiceCase problem = ChoiceCase::random(seed);
    const ChoiceCase::Result result = problem.run(*device);
    const ChoiceCase::Result expected = problem.run(*reference::make_device());
    CHECK(result.chosen.token == expected.chosen.token);
    CHECK_THAT(result.chosen.logprob, WithinAbs(expected.chosen.logprob, 4e-6));
    for (std::size_t rank = 0; rank < expected.top.size(); ++rank) {
      CHECK(result.top[rank].token == expected.top[rank].token);
      CHECK_THAT(result.top[rank].logprob, WithinAbs(expected.top[rank].logprob, 4e-6));
    }
    for (const cpu::Routines* routines : cpu::supported_routines()) {
      CHECK(problem.run(*cpu::make_device(1, *routines)) == result);
    }
  }
}

TEST_CASE("the chooser survives extreme rules") {
  const auto device = cpu::make_device(1);
  ChoiceCase problem{.logits = {1, 3, 2, -4}, .rule = {.temperature = 1, .uniform = 0.999999}};
  TokenId expected = 1;
  SECTION("top_p of 0 keeps the best") { problem.rule.top_p = 0; }
  SECTION("min_p of 1 keeps the best") { problem.rule.min_p = 1; }
  SECTION("a vanishing temperature is greedy") { problem.rule.temperature = 1e-44F; }
  SECTION("top_k ranks by logit when a huge temperature flattens the odds") {
    problem.rule = {.temperature = 1e30F, .top_k = 1};
  }
  SECTION("a penalty that overflows still orders the tokens") {
    problem.adjustments = {{.token = 2, .repetition = 1e-44F}};
    expected = 2;
  }
  SECTION("a banned token is not drawn even at the very end of the range") {
    problem.rule.uniform = std::nextafter(1.0, 0.0);
    problem.adjustments = {{.token = 3, .bias = -kInfinity}};
    expected = 2;
  }
  SECTION("a logit that is not finite is reported") {
    const int token = GENERATE(0, 3);
    problem.logits[token] = GENERATE(as<float>{}, kInfinity, -kInfinity, std::nanf(""));
    expected = -1;
  }
  CHECK(problem.run(*device).chosen.token == expected);
}

TEST_CASE("exp is within one unit in the last place") {
  std::vector<float> x = Random(0).values(20000, 87);
  x.insert(x.end(), {0, -87, 88});
  std::vector<float> y(x.size());
  cpu::supported_routines().front()->exponentiate(x.data(), static_cast<int>(x.size()), 0, 1,
                                                  y.data());
  double worst = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double step = std::nextafter(y[i], kInfinity) - y[i];
    worst = std::max(worst, std::abs(y[i] - std::exp(static_cast<double>(x[i]))) / step);
  }
  CHECK(worst <= 1);
}

TEST_CASE("16-bit conversions are exact and round to even") {
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float value = f16_to_float(bits);
    const float tie = (value + f16_to_float(bits + 1)) / 2;
    wrong += static_cast<int>(float_to_f16(-value) != (bits | 0x8000) ||
                              float_to_f16(tie) != bits + bits % 2 ||
                              float_to_f16(std::nextafter(tie, 0.0F)) != bits ||
                              float_to_f16(std::nextafter(tie, kInfinity)) != bits + 1);
  }
  CHECK(wrong == 0);
  CHECK(f16_to_float(0x0001) == 0x1p-24F);
  CHECK(f16_to_float(0xc100) == -2.5F);
  CHECK(f16_to_float(0x7bff) == kLargestF16);
  CHECK(f16_to_float(float_to_f16(65520)) == kInfinity);
  CHECK(std::isnan(f16_to_float(float_to_f16(std::nanf("")))));
  CHECK(float_to_bf16(0x1.01p0F) == 0x3f80);
  CHECK(float_to_bf16(0x1.03p0F) == 0x3f82);
  CHECK(bf16_to_float(0xc020) == -2.5F);
}

}  // namespace
}  // namespace sluice::test
