// From logits to perplexity, KL divergence and agreement.
#pragma once

#include <cstdint>
#include <span>

#include "base/types.h"

namespace sluice::cli::eval {

// Of one token, in nats. A loss is not finite if one of its logits was not.
struct TokenScore {
  double loss = 0;
  double baseline_loss = 0;
  double divergence = 0;  // KL(baseline || model)
  bool same_best = false;
};

// `baseline` may be empty.
TokenScore score_token(TokenId token, std::span<const float> logits,
                       std::span<const float> baseline);

struct Estimate {
  double value = 0;
  double standard_error = 0;  // as if tokens were independent
};

class Mean {
 public:
  void add(double sample);
  std::int64_t count() const { return count_; }
  Estimate estimate() const;
  Estimate exponential() const;  // of the mean: a perplexity, if the samples are losses

 private:
  std::int64_t count_ = 0;
  double mean_ = 0;
  double squared_deviations_ = 0;
};

struct Scores {
  Mean loss;
  Mean baseline_loss;
  Mean extra_loss;  // far more certain than either loss, since both are taken on the same tokens
  Mean divergence;
  Mean same_best;

  void add(const TokenScore& score);
};

}  // namespace sluice::cli::eval
