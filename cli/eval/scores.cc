#include "cli/eval/scores.h"

#include <algorithm>
#include <cmath>

namespace sluice::cli::eval {
namespace {

struct Distribution {
  std::ptrdiff_t best;
  double log_total;  // a logit less this is a log probability
  double mean_lead;  // over the other logits, weighted by probability
};

// An infinite logit makes `mean_lead` NaN, even where `other` is `logits` itself.
Distribution softmax(std::span<const float> logits, std::span<const float> other) {
  const auto best = std::ranges::max_element(logits);
  double total = 0;
  double lead = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const double weight = std::exp(logits[i] - *best);
    total += weight;
    lead += weight * (static_cast<double>(logits[i]) - other[i]);
  }
  return {best - logits.begin(), *best + std::log(total), lead / total};
}

}  // namespace

TokenScore score_token(TokenId token, std::span<const float> logits,
                       std::span<const float> baseline) {
  const Distribution ours = softmax(logits, logits);
  if (!std::isfinite(ours.mean_lead)) return {.loss = NAN};
  TokenScore score{.loss = ours.log_total - logits[token]};
  if (baseline.empty()) return score;

  const Distribution theirs = softmax(baseline, logits);
  score.baseline_loss = std::isfinite(theirs.mean_lead) ? theirs.log_total - baseline[token] : NAN;
  score.divergence = std::max(0.0, theirs.mean_lead - (theirs.log_total - ours.log_total));
  score.same_best = ours.best == theirs.best;
  return score;
}

// Welford's method, which stays accurate where samples barely differ.
void Mean::add(double sample) {
  const double deviation = sample - mean_;
  mean_ += deviation / static_cast<double>(++count_);
  squared_deviations_ += deviation * (sample - mean_);
}

Estimate Mean::estimate() const {
  const auto count = static_cast<double>(count_);
  return {mean_, count > 1 ? std::sqrt(squared_deviations_ / count / (count - 1)) : 0};
}

Estimate Mean::exponential() const {
  const double value = std::exp(mean_);
  return {value, value * estimate().standard_error};
}

void Scores::add(const TokenScore& score) {
  loss.add(score.loss);
  baseline_loss.add(score.baseline_loss);
  extra_loss.add(score.loss - score.baseline_loss);
  divergence.add(score.divergence);
  same_best.add(score.same_best ? 1 : 0);
}

}  // namespace sluice::cli::eval
