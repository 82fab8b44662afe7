#include "kernels/harness/tensor.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace sluice::kernels::harness {
namespace {

constexpr float kGuard = 0x1p14F;

}  // namespace

Tensor::Tensor(Device& device, std::span<const float> values, int cols, DType type)
    : device_(&device) {
  std::vector<float> guarded(values.size() + cols, kGuard);
  std::ranges::copy(values, guarded.begin());
  buffer_ = device.upload(guarded, type);
  matrix_ = {buffer_.data(), static_cast<int>(values.size()) / cols, cols, type};
}

Tensor Tensor::poisoned(Device& device, int rows, int cols, DType type) {
  return {device, std::vector(rows * cols, std::numeric_limits<float>::quiet_NaN()), cols, type};
}

std::vector<float> Tensor::values() const {
  std::vector<float> values((matrix_.rows + 1) * matrix_.cols);
  device_->download(matrix_.data, values, matrix_.type);
  if (std::count(values.end() - matrix_.cols, values.end(), kGuard) != matrix_.cols) {
    throw Error("a kernel wrote past the last row of its output");
  }
  values.resize(matrix_.rows * matrix_.cols);
  return values;
}

}  // namespace sluice::kernels::harness
