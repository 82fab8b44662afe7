#include "text/grammar/budget.h"

#include <algorithm>
#include <limits>

namespace sluice::text::grammar {
namespace {

thread_local std::int64_t left = std::numeric_limits<std::int64_t>::max();

}  // namespace

Budget::Budget(std::int64_t limit) : outer_(left), granted_(std::min(limit, left)) {
  left = granted_;
}

Budget::~Budget() { left = outer_ - spent(); }

std::int64_t Budget::spent() const { return granted_ - std::max<std::int64_t>(left, 0); }

void spend(long work) {
  left -= work;
  if (left < 0) throw OverBudget();
}

}  // namespace sluice::text::grammar
