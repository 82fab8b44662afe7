#pragma once

#include <memory>

#include "kernels/cuda/linear/recording.h"
#include "kernels/cuda/runtime/uploader.h"

namespace sluice::kernels::cuda {

// Throws Error for a shape that the kernels cannot take.
void check_size(const WeightShape& shape, int tile_features, int most_cols);

// For Weight::data, of bf16 or f16. The first checks the size.
std::size_t dense_bytes(const WeightShape& shape);
void send_dense(const WeightSource& source, std::byte* to, Uploader& uploader);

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
