#pragma once

#include "cli/selftest/selftest.h"
#include "cli/selftest/sizes.h"

namespace sluice::cli::selftest {

// Times every way that a GPU can cut each product, and prints a line for each product as it goes.
// Throws Error if the device is no GPU, or the options ask for something else as well.
void sweep(kernels::Device& device, Sizes sizes, const Options& options);

}  // namespace sluice::cli::selftest
