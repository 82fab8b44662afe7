#include "kernels/harness/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace sluice::kernels::harness {

double Tolerance::share_used(std::span<const float> result, std::span<const float> expected) const {
  SLUICE_CHECK(result.size() == expected.size() && expected.size() % cols == 0);
  double share = 0;
  const std::size_t rows = expected.size() / cols;
  int excuses = 1 + static_cast<int>(rare_share * static_cast<double>(rows));
  for (std::size_t first = 0; first < expected.size(); first += cols) {
    double largest = 0;
    double worst = 0;
    for (std::size_t i = first; i < first + cols; ++i) {
      const double error = std::abs(static_cast<double>(result[i]) - expected[i]);
      if (!std::isfinite(error)) return std::numeric_limits<double>::infinity();
      worst = std::max(worst, error);
      largest = std::max<double>(largest, std::abs(expected[i]));
    }
    double allowed = absolute + relative * largest;
    if (worst > allowed && excuses > 0) {
      --excuses;
      allowed += rarely;
    }
    if (worst > 0) share = std::max(share, worst / allowed);
  }
  return share;
}

}  // namespace sluice::kernels::harness
