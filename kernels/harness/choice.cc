#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/harness/cases.h"
#include "kernels/harness/random.h"
#include "kernels/harness/tensor.h"

namespace sluice::kernels::harness {
namespace {

// As a grammar's are: a token or two, a stretch of them, or nearly all.
std::vector<std::uint32_t> random_mask(Random& random, int size) {
  std::vector<std::uint32_t> mask(ceil_div(size, 32));
  const auto allow = [&](TokenId token) { mask[token / 32] |= 1U << (token % 32); };
  const TokenId first = random.between(0, size - 1);
  const int count = std::min(size, random.one_of({1, 3, 100, size}));
  allow(first);
  for (int i = 1; i < count; ++i) {
    if (random.between(0, 7) > 0) allow((first + i) % size);
  }
  return mask;
}

}  // namespace

ChoiceCase ChoiceCase::random(std::uint32_t seed, int vocab_size) {
  Random random(seed);
  const int size = vocab_size > 0 ? vocab_size : random.one_of({1, 2, 17, 300, 3001});
  ChoiceCase problem{.logits = random.values(size, static_cast<float>(random.between(1, 12)))};
  if (random.chance()) {
    for (float& logit : problem.logits) logit = std::floor(logit);  // full of ties
  }
  for (TokenId token = 1; token < size && random.between(0, 7) > 0; token *= 2) {
    const bool banned = random.between(0, 3) == 0;
    problem.adjustments.push_back(
        {token, banned ? -std::numeric_limits<float>::infinity() : random.within(8),
         1 + random.within(0.5F), random.within(2)});
  }
  problem.rule = {.temperature = random.between(0, 4) == 0 ? 0 : 1 + random.within(0.9F),
                  .min_p = random.chance() ? 0 : 0.2F + random.within(0.2F),
                  .top_k = random.one_of({0, 0, 0, 1, 5, 200, 5000}),
                  .top_p = random.chance() ? 1 : 0.5F + random.within(0.5F),
                  .uniform = 0.5 + random.within(0.5F),
                  .score = true};
  if (random.between(0, 9) == 0) problem.rule.given = random.between(0, size - 1);
  problem.alternatives = std::min(size, random.one_of({0, 1, 20}));
  if (random.between(0, 2) == 0) problem.allowed = random_mask(random, size);
  return problem;
}

ChoiceCase::Result ChoiceCase::run(Device& device, StepKind kind) const {
  return run_together({this, 1}, device, kind).front();
}

std::vector<ChoiceCase::Result> ChoiceCase::run_together(std::span<const ChoiceCase> rows,
                                                         Device& device, StepKind kind) {
  const int count = static_cast<int>(rows.size());
  const int size = static_cast<int>(rows.front().logits.size());
  device.reserve({.rows = count, .vocab_size = size, .logit_rows = count});
  std::vector<Result> results(count);
  std::vector<ChoiceRule> rules;
  std::vector<float> values;
  for (int row = 0; row < count; ++row) {
    std::ranges::copy(rows[row].logits, std::back_inserter(values));
    results[row].top.resize(rows[row].alternatives);
    ChoiceRule& complete = rules.emplace_back(rows[row].rule);
    complete.allowed = rows[row].allowed;
    complete.adjustments = rows[row].adjustments;
    complete.top = results[row].top;
  }
  const Tensor all(device, values, size);
  std::vector<Choice> choices(count, {.chosen = {-2}});
  device.begin(kind);
  device.run(Choose{all.matrix(), rules, choices});
  device.finish();
  for (int row = 0; row < count; ++row) {
    results[row].chosen = choices[row].chosen;
    if (!choices[row].finite) results[row] = {.chosen = {-1}};
  }
  return results;
}

}  // namespace sluice::kernels::harness
