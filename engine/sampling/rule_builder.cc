#include "engine/sampling/rule_builder.h"

#include <limits>

#include "engine/sampling/philox.h"

namespace sluice::engine {

kernels::ChoiceRule RuleBuilder::build(const scheduler::SamplingParams& params,
                                       std::span<const TokenId> history, int prompt_length,
                                       std::vector<kernels::Adjustment>& adjustments) {
  adjustments.clear();
  const auto adjustment = [&](TokenId token) -> kernels::Adjustment& {
    if (index_of_token_[token] == kAbsent) {
      index_of_token_[token] = static_cast<int>(adjustments.size());
      adjustments.push_back({token});
    }
    return adjustments[index_of_token_[token]];
  };

  const std::span<const TokenId> output = history.subspan(prompt_length);
  if (params.frequency_penalty != 0 || params.presence_penalty != 0) {
    for (const TokenId token : output) ++adjustment(token).penalty;  // a count, for now
    for (kernels::Adjustment& seen : adjustments) {
      seen.penalty = seen.penalty * params.frequency_penalty + params.presence_penalty;
    }
  }
  if (params.repetition_penalty != 1) {
    for (const TokenId token : history) adjustment(token).repetition = params.repetition_penalty;
  }
  for (const auto& [token, bias] : params.logit_bias) adjustment(token).bias = bias;
  if (std::ssize(output) < params.min_tokens) {
    for (const TokenId token : params.stop_tokens) {
      adjustment(token).bias = -std::numeric_limits<float>::infinity();
    }
  }
  for (const kernels::Adjustment& used : adjustments) index_of_token_[used.token] = kAbsent;

  return {.adjustments = adjustments,
          .temperature = params.temperature,
          .min_p = params.min_p,
          .top_k = params.top_k,
          .top_p = params.top_p,
          .uniform = uniform(params.seed, params.choice, history.size())};
}

}  // namespace sluice::engine
