#pragma once

#include <algorithm>
#include <chrono>

#include "base/function_ref.h"

namespace sluice::cli::selftest {

// The shortest run of `work`, in seconds. It runs for `seconds` in all, and at least three times,
// since the first runs load kernels and capture graphs.
inline double shortest_run(double seconds, FunctionRef<void()> work) {
  double shortest = 0;
  for (int run = 0; run < 3 || seconds > 0; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    shortest = run == 0 ? spent.count() : std::min(shortest, spent.count());
    if (run > 0) seconds -= spent.count();
  }
  return shortest;
}

}  // namespace sluice::cli::selftest
