// Clients write the grammars, so all work on one is metered. A unit is about one visit to a state
// or an edge, and the meter is the calling thread's.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace sluice::text::grammar {

class OverBudget : public Error {
 public:
  OverBudget() : Error("too large or complex to enforce; simplify it") {}
};

// While it lives, the thread may spend no more than `limit`, nor than an outer budget has left.
class Budget {
 public:
  explicit Budget(std::int64_t limit);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  std::int64_t spent() const;

 private:
  std::int64_t outer_;
  std::int64_t granted_;
};

// Throws OverBudget. XGrammar calls it too: see cmake/xgrammar/patches.cmake.
void spend(long work);

}  // namespace sluice::text::grammar
