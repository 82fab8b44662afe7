#pragma once

#include "kernels/device.h"

namespace sluice::kernels::cpu {

inline constexpr const char* kIntegerKernel = "integer dot products";

// Says in words what CodeLayout decides.
KernelChoice choose_kernel(const WeightShape& shape);

}  // namespace sluice::kernels::cpu
