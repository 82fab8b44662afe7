#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/cuda/choose/params.h"
#include "tests/cuda/support.h"

template <>
struct Catch::StringMaker<sluice::kernels::harness::ChoiceCase::Result> {
  static std::string convert(const sluice::kernels::harness::ChoiceCase::Result& result) {
    return fmt::format("token {} at {}, {} listed", result.chosen.token, result.chosen.logprob,
                       result.top.size());
  }
};

namespace sluice::test {
namespace {

using namespace kernels;
using namespace kernels::harness;
using cuda::choose::kChunkTokens;
using cuda::choose::kMaxVocabSize;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kQwenVocabSize = 151936;

std::vector<ChoiceCase> random_rows(int count, int vocab_size) {
  std::vector<ChoiceCase> rows(count);
  for (int row = 0; row < count; ++row) {
    rows[row] = ChoiceCase::random(vocab_size + row, vocab_size);
  }
  return rows;
}

// Zipf's law over an order that favours low ids, as a language model's logits do.
std::vector<float> zipf_logits(int vocab_size, float exponent) {
  Random random(1);
  std::vector<TokenId> order(vocab_size);
  std::iota(order.begin(), order.end(), 0);
  for (int place = 0; place < vocab_size; ++place) {
    std::swap(order[place], order[random.between(place, std::min(place + 8000, vocab_size - 1))]);
  }
  std::vector<float> logits(vocab_size);
  for (int place = 0; place < vocab_size; ++place) {
    logits[order[place]] = 20 - exponent * std::log(static_cast<float>(place + 1));
  }
  return logits;
}

void expect_reference(Device& device, const ChoiceCase& row) {
  expect_pass(check_choices(device, {&row, 1}));
}

TEST_CASE("choices match the reference, in a batch and alone") {
  // Odd sizes misalign three rows in four. The others lie about the edges of chunks and tiles.
  const int vocab_size = GENERATE(1, 2, 17, 511, 512, 513, 3001, 4096, 4097, 17000);
  expect_pass(check_choices(*cuda::make_device(), random_rows(13, vocab_size)));
}

TEST_CASE("one row uses every feature", "[sanitize]") {
  ChoiceCase row{
      .logits = Random(2).values(4611, 6),
      .adjustments = {{.token = 4610, .bias = 7}, {.token = 5, .bias = -kInfinity}},
      .rule = {.temperature = 0.8F, .min_p = 0.01F, .top_k = 300, .top_p = 0.7F, .uniform = 0.4},
      .alternatives = 20};
  row.rule.score = true;
  expect_reference(*cuda::make_device(), row);
}

TEST_CASE("each filter works on a real vocabulary, peaked or flat") {
  const float exponent = GENERATE(1.5F, 0.2F);
  const std::vector<float> logits = zipf_logits(kQwenVocabSize, exponent);
  const std::vector<ChoiceCase> rows{
      {.logits = logits, .rule = {.temperature = 1, .uniform = 0.97}},
      {.logits = logits, .rule = {.temperature = 1, .min_p = 0.02F, .uniform = 0.3}},
      {.logits = logits, .rule = {.temperature = 0.7F, .top_k = 50, .uniform = 0.8}},
      {.logits = logits, .rule = {.temperature = 1, .top_p = 0.95F, .uniform = 0.999}},
      {.logits = logits, .rule = {.score = true}, .alternatives = 20}};
  expect_pass(check_choices(*cuda::make_device(), rows));
}

TEST_CASE("the largest vocabulary works, and a larger one is refused") {
  const auto device = cuda::make_device();
  ChoiceCase row{.logits = std::vector<float>(kMaxVocabSize),
                 .rule = {.temperature = 1, .top_k = 2, .uniform = 0.9, .score = true},
                 .alternatives = 2};
  row.logits.back() = 1;
  const ChoiceCase::Result result = row.run(*device);
  CHECK(result.chosen.token == kMaxVocabSize - 1);
  CHECK_THAT(result.chosen.logprob, WithinAbs(1 - std::log(kMaxVocabSize - 1 + std::exp(1)), 2e-6));
  CHECK(result.top[1].token == 0);
  CHECK_THROWS_WITH(device->reserve({.vocab_size = kMaxVocabSize + 1, .logit_rows = 1}),
                    ContainsSubstring("524289 tokens"));
}

TEST_CASE("ties go to the lower id") {
  ChoiceCase row{.logits = std::vector<float>(8192),
                 .rule = {.temperature = 1, .uniform = std::nextafter(1.0, 0.0), .score = true},
                 .alternatives = 3};
  for (std::size_t token = 0; token < row.logits.size(); token += 2) row.logits[token] = -0.0F;
  TokenId expected = 8191;
  SECTION("with no filter") {}
  SECTION("when greedy") {
    row.rule.temperature = 0;
    expected = 0;
  }
  SECTION("at top_k") {
    row.rule.top_k = GENERATE(1, 2, 512, 513, 5000, 8191);
    expected = row.rule.top_k - 1;
  }
  SECTION("at top_p, which counts only what top_k kept") {
    row.rule.top_k = 3000;
    row.rule.top_p = 0.25F;
    expected = 749;
  }
  SECTION("when the cut falls between two chunks") {
    row.rule.uniform = 0.5;
    expected = 4095;
  }
  const ChoiceCase::Result result = row.run(*cuda::make_device());
  CHECK(result.chosen.token == expected);
  for (TokenId place = 0; place < 3; ++place) CHECK(result.top[place].token == place);
}

TEST_CASE("extreme rules choose what they should") {
  ChoiceCase row{.logits = {1, 3, 2, -4}, .rule = {.temperature = 1, .uniform = 0.999999}};
  TokenId expected = 1;
  SECTION("top_p of 0") { row.rule.top_p = 0; }
  SECTION("min_p of 1") { row.rule.min_p = 1; }
  SECTION("a vanishing temperature") { row.rule.temperature = 1e-44F; }
  SECTION("a temperature that flattens the odds") { row.rule = {.temperature = 1e30F, .top_k = 1}; }
  SECTION("logits whose difference overflows") { row.logits = {-3e38F, 3e38F, 0, -3e38F}; }
  SECTION("min_p between two neighbouring floats") {
    row.logits[2] = std::nextafter(3.0F, 0.0F);  // odds of 0.788
    row.rule = {.temperature = 1e-6F, .min_p = 0.8F, .uniform = 0.999};
  }
  SECTION("a penalty that overflows") {
    row.adjustments = {{.token = 2, .repetition = 1e-44F}};
    expected = 2;
  }
  SECTION("a ban at the start of the range") {
    row.rule.uniform = 0;
    row.adjustments = {{.token = 0, .bias = -kInfinity}};
  }
  SECTION("a ban at the end of the range") {
    row.rule.uniform = std::nextafter(1.0, 0.0);
    row.adjustments = {{.token = 3, .bias = -kInfinity}};
    expected = 2;
  }
  SECTION("a ban on every token") {
    for (TokenId token = 0; token < 4; ++token) row.adjustments.push_back({token, -kInfinity});
    expected = 3;
  }
  SECTION("a first chunk that weighs something only as a whole") {
    row.logits.assign(kChunkTokens + 1, -30);
    row.logits.back() = 0;
    row.rule.uniform = 0;
    expected = kChunkTokens;
  }
  CHECK(row.run(*cuda::make_device()).chosen.token == expected);
}

TEST_CASE("every token can be adjusted, and every token listed") {
  constexpr int kVocabSize = 4500;
  std::vector<ChoiceCase> rows = random_rows(4, kVocabSize);
  Random random(3);
  for (ChoiceCase& row : rows) {
    row.rule.given.reset();
    row.adjustments.clear();
    for (TokenId token = kVocabSize - 1; token >= 0; --token) {
      const float bias = token % 700 == 299 ? random.within(2) : -kInfinity;
      row.adjustments.push_back({token, bias, 1.3F, random.within(1)});
    }
  }
  rows[0].alternatives = kVocabSize;
  rows[1].alternatives = 1025;
  expect_pass(check_choices(*cuda::make_device(), rows));
}

TEST_CASE("a logit that is not finite fails its own row and no other") {
  const auto device = cuda::make_device();
  std::vector<ChoiceCase> rows = random_rows(4, 4101);
  std::vector<ChoiceCase::Result> expected = ChoiceCase::run_together(rows, *device);
  const float bad = GENERATE(values({kInfinity, -kInfinity, std::nanf("")}));
  rows[0].logits.back() = bad;
  rows[0].rule = {.given = 7};
  rows[2].logits[600] = bad;
  rows[2].adjustments = {{.token = 600, .bias = -kInfinity}};
  rows[3].logits.assign(4101, bad);
  expected[0] = expected[2] = expected[3] = {.chosen = {-1}};
  CHECK(ChoiceCase::run_together(rows, *device) == expected);
}

TEST_CASE("a full batch of choices matches the reference") {
  const int vocab_size = gpusim() == nullptr ? kQwenVocabSize : 401;
  const int count = gpusim() == nullptr ? 256 : 70;
  const std::vector<ChoiceCase> rows = random_rows(count, vocab_size);
  const auto device = cuda::make_device();
  const auto together = ChoiceCase::run_together(rows, *device, {.decode = true});
  const auto last = std::span(rows).last(6);
  expect_pass(check_choices(*device, last));
  CHECK(std::ranges::equal(ChoiceCase::run_together(last, *device), std::span(together).last(6)));
}

TEST_CASE("choices do not depend on the order of blocks and warps") {
  if (skipped_on_hardware()) return;
  const auto device = cuda::make_device();
  const std::vector<ChoiceCase> rows = random_rows(8, 9001);
  const auto expected = ChoiceCase::run_together(rows, *device);
  for (const char* seed : {"1", "2", "0"}) {
    REQUIRE(gpusim()->configure("seed", seed) != 0);
    CHECK(ChoiceCase::run_together(rows, *device) == expected);
  }
}

TEST_CASE("one graph serves all rules and row counts of a bucket") {
  if (skipped_on_hardware()) return;
  constexpr int kVocabSize = 700;
  const auto device = cuda::make_device();
  const std::vector<float> values = Random(4).values(8 * kVocabSize, 5);
  const Tensor logits(*device, values, kVocabSize);
  device->reserve({.rows = 8, .vocab_size = kVocabSize, .logit_rows = 8});
  gpusim()->reset();

  for (int count = 8; count > 4; --count) {
    std::vector<ChoiceCase> rows(count);
    std::vector<ChoiceCase::Result> results(count);
    std::vector<ChoiceRule> rules(count);
    for (int row = 0; row < count; ++row) {
      rows[row] = ChoiceCase::random(8 * count + row, kVocabSize);
      std::copy_n(&values[row * kVocabSize], kVocabSize, rows[row].logits.begin());
      results[row].top.resize(rows[row].alternatives);
      rules[row] = rows[row].rule;
      rules[row].allowed = rows[row].allowed;
      rules[row].adjustments = rows[row].adjustments;
      rules[row].top = results[row].top;
    }
    std::vector<Choice> choices(count);
    device->begin({.decode = true});
    device->run(Choose{logits.matrix().slice(0, count), rules, choices});
    device->finish();
    for (int row = 0; row < count; ++row) results[row].chosen = choices[row].chosen;
    CHECK(results == ChoiceCase::run_together(rows, *cuda::make_device()));
  }
  CHECK(gpusim()->calls("cudaGraphInstantiate") == 1);
  CHECK(same_bits(logits.values(), values));
}

TEST_CASE("logits are read about once, and only the choice comes back") {
  if (skipped_on_hardware()) return;
  struct Budget {
    const char* name;
    float exponent;
    ChoiceRule rule;
    double rereads;  // by decide_rows, in rows
  };
  const Budget budget = GENERATE(values<Budget>({
      {"greedy", 1.5F, {}, 0.1},
      {"temperature", 1.5F, {.temperature = 1, .uniform = 0.5}, 0.1},
      {"top_k and top_p", 1.5F, {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F}, 0.5},
      {"top_p", 1.5F, {.temperature = 1, .top_p = 0.95F}, 0.5},
      // No chunk can be ruled out, so three rounds of selection and the draw each read the row.
      {"top_p, flat", 0.2F, {.temperature = 1, .top_p = 0.95F}, 4.1},
  }));
  const auto device = cuda::make_device();
  const ChoiceCase row{.logits = zipf_logits(kQwenVocabSize, budget.exponent), .rule = budget.rule};
  gpusim()->reset();
  row.run(*device);

  const GpusimCounts survey = gpusim()->counts("survey_chunks");
  const GpusimCounts decide = gpusim()->counts("decide_rows");
  const double row_sectors = kQwenVocabSize * sizeof(float) / 32.0;
  INFO(budget.name << ": " << survey.instructions << " + " << decide.instructions
                   << " warp instructions");
  CHECK(gpusim()->calls("kernels") == 2);
  CHECK(gpusim()->calls("bytes_to_host") <= 16);
  CHECK(survey.global_sectors / row_sectors < 1.2);
  CHECK(survey.global_bytes_by_width[4] >= (kQwenVocabSize - kChunkTokens) * sizeof(float));
  CHECK(decide.global_sectors / row_sectors < budget.rereads);
}

}  // namespace
}  // namespace sluice::test
