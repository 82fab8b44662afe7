#pragma once

#include <algorithm>
#include <chrono>

namespace sluice::test {

// The best that this machine does with nothing else to do, over all the threads.
struct Limits {
  double bytes_per_second;
  double flops;
};

Limits measure_limits(int threads);

// The shortest of several runs of `work`, in seconds.
template <class Work>
double best_seconds(int runs, const Work& work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace sluice::test
