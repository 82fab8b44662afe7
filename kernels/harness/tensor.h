#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/device.h"

namespace sluice::kernels::harness {

// A matrix that owns its device memory. A guard row of huge values follows it, so that a kernel
// which strays is caught on hardware too.
class Tensor {
 public:
  Tensor(Device& device, std::span<const float> values, int cols, DType type = DType::kF32);
  // Full of NaN, so that an output which is never written cannot pass.
  static Tensor poisoned(Device& device, int rows, int cols, DType type = DType::kF32);

  const Matrix& matrix() const { return matrix_; }
  // Finishes the step. Throws Error if the guard row has changed.
  std::vector<float> values() const;

 private:
  Device* device_;
  Buffer buffer_;
  Matrix matrix_;
};

// Runs a step for each `piece` of the rows, in which it calls `operations(first, count)`.
template <class Operations>
void in_steps(Device& device, int rows, int piece, StepKind kind, const Operations& operations) {
  for (int first = 0; first < rows; first += piece) {
    device.begin(kind);
    operations(first, std::min(piece, rows - first));
    device.finish();
  }
}

}  // namespace sluice::kernels::harness
