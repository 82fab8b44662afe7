// What a device can do at best, measured with code that shares nothing with our kernels.
#pragma once

#include "cli/selftest/report.h"
#include "cli/selftest/sizes.h"
#include "kernels/cuda/baseline/baseline.h"

namespace sluice::cli::selftest {

// Reads memory, and runs independent multiply-adds and int8 dot products in the widest vectors that
// the processor has.
Limits measure_cpu_limits(kernels::Device& device, int threads, const Sizes& sizes);

// Copies memory, and has cuBLASLt multiply large square matrices.
Limits measure_gpu_limits(kernels::Device& device, kernels::cuda::Baseline& baseline,
                          const Sizes& sizes);

}  // namespace sluice::cli::selftest
