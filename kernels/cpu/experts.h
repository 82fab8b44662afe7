#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/cpu/linear.h"

namespace sluice::kernels::cpu {

// Sorts the pairs of a row and one of its experts by expert, so that each expert is one product and
// its weights are read once. A task is a strip of one expert's weights, and workers steal tasks, so
// they finish together however uneven the routing.
class ExpertRunner {
 public:
  ExpertRunner(const Routines& routines, LinearRunner& linear, ThreadPool& pool)
      : routines_(routines), linear_(linear), pool_(pool) {}

  static std::size_t scratch_bytes(const Workload& workload);
  void reserve(const Workload& workload, Device& device);
  void run(const Experts& op);

 private:
  void sort_pairs(const Experts& op);
  template <class MakeJob>
  void multiply(const ExpertWeights& weights, const MakeJob& make_job);
  void combine(const Experts& op, const Matrix& results, int row) const;

  const Routines& routines_;
  LinearRunner& linear_;
  ThreadPool& pool_;
  std::vector<int> ends_;             // per expert: the place after its last pair
  std::vector<std::int32_t> rows_;    // per place
  std::vector<std::int32_t> places_;  // per pair, in the order of the assignments, or absent
  std::vector<TiledLinear> jobs_;
  Buffer scratch_;
};

}  // namespace sluice::kernels::cpu
