#pragma once

#include <span>
#include <vector>

#include "kernels/ops.h"
#include "scheduler/sampling_params.h"

namespace sluice::engine {

// Turns a request's options and history into the rule for its next token. The rule is a function
// of those alone, so nothing has to be undone after a preemption or a rollback.
class RuleBuilder {
 public:
  explicit RuleBuilder(int vocab_size) : index_of_token_(vocab_size, kAbsent) {}

  // `history` is the prompt and the output so far. The rule refers to `adjustments`.
  kernels::ChoiceRule build(const scheduler::SamplingParams& params,
                            std::span<const TokenId> history, int prompt_length,
                            std::vector<kernels::Adjustment>& adjustments);

  // If not, only the history's length matters.
  static bool reads_history(const scheduler::SamplingParams& params) {
    return params.repetition_penalty != 1 || params.frequency_penalty != 0 ||
           params.presence_penalty != 0;
  }

 private:
  static constexpr int kAbsent = -1;

  std::vector<int> index_of_token_;  // into the adjustments being built; kAbsent between calls
};

}  // namespace sluice::engine
