#pragma once

#include <cstdint>
#include <span>

#include "base/types.h"

namespace sluice::scheduler {

// Says which tokens may continue one sequence's output. Its calls come from the mask workers, one
// at a time, while the model runs. None of them may throw.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // Sets bit t % 32 of word t / 32 for each token t that may come next, a stop token included
  // where the output may end. `mask` comes zeroed, and covers the model's vocabulary.
  virtual void fill_mask(std::span<std::uint32_t> mask) = 0;

  // Moves past a token. If that token may not come next, returns false and stays where it is.
  virtual bool accept(TokenId token) = 0;

  // Takes back the last `count` tokens that were accepted.
  virtual void roll_back(int count) = 0;
};

}  // namespace sluice::scheduler
