#pragma once

#include <memory>
#include <optional>

#include "scheduler/policy.h"

namespace sluice::scheduler {

struct LookupOptions {
  // How many of a sequence's last tokens must match, and how many are compared.
  int min_match = 2;
  int max_match = 16;

  int cached_requests = 0;  // earlier replies to search too, of the same tenant and salt
  std::optional<double> guesses_per_match;  // a bound, for each token that matched
  double min_share = 0;                     // of the matches, that must agree with all guesses
};

// Guesses that a sequence goes on as it did where its last tokens occurred before. If the longest
// matches disagree, the most of them win, and then the latest.
std::shared_ptr<Drafter> make_lookup_drafter(const LookupOptions& options);

}  // namespace sluice::scheduler
