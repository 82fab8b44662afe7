#pragma once

#include <memory>

#include "kernels/cuda/linear/recording.h"
#include "kernels/cuda/runtime/uploader.h"

namespace sluice::kernels::cuda {

// `source` is bf16 or f16. Throws Error for a shape that the kernels cannot take.
Weight load_weight(const WeightSource& source, Uploader& uploader);

// The parts of that which a quantized weight needs too.
void check_size(const WeightShape& shape, int tile_features, int most_cols);
Buffer load_bias(const WeightSource& source, Uploader& uploader);

// What all of a device's products share.
class LinearRunner {
 public:
  static Needs needs(const Traits& traits, const Workload& workload);

  // Opens cuBLASLt if the workload has products large enough for it.
  explicit LinearRunner(const Workload& workload, const char* library_file = CublasLt::kFile);

  Recording start(Step& step, const Linear& op) const {
    return {step, op, scratch_, library_.get()};
  }

 private:
  LinearScratch scratch_;
  std::unique_ptr<CublasLt> library_;
};

// The weight has 16 bits.
void record_dense(Recording linear);

}  // namespace sluice::kernels::cuda
