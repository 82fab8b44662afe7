// NVIDIA's own code, which `sluice selftest --bench` holds our kernels against. This header needs
// no CUDA toolkit, and is there in every build.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/device.h"

namespace sluice::kernels::cuda {

// Each call is one step on the first visible GPU, launched as ours are, and waits for it.
class Baseline {
 public:
  virtual ~Baseline() = default;

  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  // The bare products by cuBLASLt, with no norm, bias or gate: `in` is narrow, `out` has room for a
  // column per row of the weight, and all sizes are multiples of 64. False if it cannot be done.
  virtual bool multiply(std::span<const Linear> products, StepKind kind) = 0;
};

std::unique_ptr<Baseline> make_baseline();

}  // namespace sluice::kernels::cuda
