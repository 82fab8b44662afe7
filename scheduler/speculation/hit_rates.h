#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace sluice::scheduler {

// How often recent guesses were right, by the evidence for them: the tokens that matched before a
// proposal, and its own guesses before this one.
class HitRates {
 public:
  explicit HitRates(int memory) : decay_(1 - (1.0 / memory)) {}  // in proposals

  // Of one proposal's first `judged` guesses, all but perhaps the last were right. Every class
  // ages, or those that are seldom reached would keep their rates long after the text had changed.
  void record(int evidence, int judged, int hits) {
    for (Count& count : counts_) count = {decay_ * count.hits, decay_ * count.tries};
    for (int depth = 0; depth < judged; ++depth) {
      Count& count = counts_[class_of(evidence + depth)];
      count.hits += depth < hits ? 1 : 0;
      count.tries += 1;
    }
  }

  // Leans on `prior` while there are few.
  double rate(int evidence, double prior) const {
    const Count& count = counts_[class_of(evidence)];
    return (count.hits + (kPriorWeight * prior)) / (count.tries + kPriorWeight);
  }

 private:
  static constexpr double kPriorWeight = 4;
  static constexpr std::array kClassStarts = {1, 2, 3, 4, 6, 9, 16};

  struct Count {
    double hits = 0;
    double tries = 0;
  };

  static std::size_t class_of(int evidence) {
    return std::ranges::upper_bound(kClassStarts, evidence) - kClassStarts.begin();
  }

  double decay_;
  std::array<Count, kClassStarts.size() + 1> counts_;
};

}  // namespace sluice::scheduler
