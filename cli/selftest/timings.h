#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cli/selftest/formats.h"
#include "cli/selftest/report.h"
#include "cli/selftest/sizes.h"
#include "kernels/cuda/baseline/baseline.h"

namespace sluice::cli::selftest {

// Appends to `timings`, which keeps what was measured if the device throws. `baseline` is null on
// a CPU. `only` names a kernel, or is empty.
void run_timings(kernels::Device& device, kernels::cuda::Baseline* baseline, const Sizes& sizes,
                 std::span<const Format> formats, std::string_view only,
                 std::vector<Timing>& timings);

}  // namespace sluice::cli::selftest
