#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/plan.h"
#include "scheduler/request.h"
#include "scheduler/sequence.h"

namespace sluice::scheduler {

// Puts short requests first without starving long ones. Its clock counts the work done, and a
// request is due once that has advanced by a multiple of its own. Whatever arrives after then is
// due later, however short it is.
class ShortestFirst {
 public:
  ShortestFirst();

  // For one that arrives now, with `cached` tokens of its prompt in the prefix cache.
  std::uint64_t due(const Sequence& sequence, int cached) const;

  void record(const Plan& plan);

  // From one that has ended, how long the replies to such prompts are.
  void learn(const Sequence& sequence, FinishReason finish);

 private:
  double log_reply_length(const Sequence& sequence) const;

  std::uint64_t clock_ = 0;
  std::vector<float> weights_;  // of a linear model over a prompt's hashed features
};

}  // namespace sluice::scheduler
