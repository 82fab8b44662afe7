#pragma once

#include "kernels/cuda/runtime/step.h"
#include "kernels/cuda/runtime/uploader.h"

namespace sluice::kernels::cuda {

// `source` is bf16 or f16. Throws Error for a shape that the kernels cannot take.
Weight load_weight(const WeightSource& source, Uploader& uploader);

class LinearRunner {
 public:
  static Needs needs(const Traits& traits, const Workload& workload);

  LinearRunner(const Traits& traits, const Workload& workload);
  ~LinearRunner();

  // `op` has at least one row.
  void record(Step& step, const Linear& op);
};

}  // namespace sluice::kernels::cuda
