#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "kernels/cpu/routines.h"

namespace sluice::kernels::cpu {

// Chooses and scores a token from one row of logits, in time linear in the vocabulary. One per
// thread, as it owns scratch memory, which is left untouched until a rule needs it.
class Chooser {
 public:
  Chooser(const Routines& routines, int vocab_size);

  Choice choose(std::span<const float> logits, const ChoiceRule& rule);

 private:
  struct Candidate {
    float logit = -std::numeric_limits<float>::infinity();
    TokenId token = 0;

    // Sorts the best first.
    bool operator<(const Candidate& other) const {
      return logit > other.logit || (logit == other.logit && token < other.token);
    }
  };

  Choice decide(std::span<const float> logits, const ChoiceRule& rule);
  std::span<const float> adjust(std::span<const float> logits, const ChoiceRule& rule);
  double exponentiate(std::span<const float> logits, float max, float scale);
  TokenId draw(std::span<const float> logits, float max, const ChoiceRule& rule);
  Candidate last_kept(std::span<const float> logits, const ChoiceRule& rule);
  Candidate last_in_nucleus(std::uint64_t needed);
  void keep_best(std::span<const float> logits, int count);
  std::uint64_t mass(TokenId token) const { return mass_of(weights_[token]); }
  // Of the tokens from `begin` to `end` that rank no lower than `last`.
  std::uint64_t mass(std::span<const float> logits, TokenId begin, TokenId end,
                     Candidate last) const;

  const Routines& routines_;
  std::vector<float> adjusted_;
  std::vector<float> weights_;  // probabilities, relative to the best token's
  std::vector<Candidate> candidates_;
};

}  // namespace sluice::kernels::cpu
