#include "kernels/reference/choose.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace sluice::kernels::reference {
namespace {

std::vector<TokenId> best_first(const std::vector<double>& logits) {
  std::vector<TokenId> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, [&](TokenId a, TokenId b) { return logits[a] > logits[b]; });
  return tokens;
}

TokenId sample(std::vector<double> logits, const ChoiceRule& rule) {
  for (const Adjustment& change : rule.adjustments) {
    double& logit = logits[change.token];
    logit += change.bias;
    logit = (logit > 0 ? logit / change.repetition : logit * change.repetition) - change.penalty;
    logit = std::max<double>(logit, std::numeric_limits<float>::lowest());
  }
  std::vector<TokenId> kept = best_first(logits);
  if (!rule.allowed.empty()) {
    std::erase_if(
        kept, [&](TokenId token) { return (rule.allowed[token / 32] >> (token % 32) & 1) == 0; });
  }
  const double best = logits[kept.front()];
  if (rule.temperature == 0) return kept.front();

  const auto weight = [&](TokenId token) {
    return std::exp((logits[token] - best) / rule.temperature);
  };
  // How many of the kept tokens, in their present order, it takes to pass a share of their weight.
  const auto count_to_reach = [&](double share) {
    double total = 0;
    for (const TokenId token : kept) total += weight(token);
    std::size_t count = 0;
    for (double sum = 0; count < kept.size() && (sum == 0 || sum < share * total); ++count) {
      sum += weight(kept[count]);
    }
    return count;
  };

  std::erase_if(kept, [&](TokenId token) { return weight(token) < rule.min_p; });
  if (rule.top_k > 0 && rule.top_k < std::ssize(kept)) kept.resize(rule.top_k);
  if (rule.top_p < 1) kept.resize(count_to_reach(rule.top_p));
  std::ranges::sort(kept);
  return kept[count_to_reach(rule.uniform) - 1];
}

}  // namespace

Choice choose(const std::vector<double>& logits, const ChoiceRule& rule) {
  const bool finite =
      std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); });
  TokenId token = 0;
  if (finite) token = rule.given ? *rule.given : sample(logits, rule);
  if (rule.keep != nullptr) *rule.keep = token;
  if (!finite) return {.finite = false};
  if (!rule.score) return {.chosen = {token}};

  const std::vector<TokenId> ranked = best_first(logits);
  const double best = logits[ranked.front()];
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - best);
  const auto scored = [&](TokenId id) {
    return ScoredToken{id, static_cast<float>(logits[id] - best - std::log(total))};
  };
  for (std::size_t rank = 0; rank < rule.top.size(); ++rank) rule.top[rank] = scored(ranked[rank]);
  return {.chosen = scored(token)};
}

}  // namespace sluice::kernels::reference
