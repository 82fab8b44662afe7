#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/device.h"

namespace sluice::cli::selftest {

// A format that --quantization names.
struct Format {
  std::string name;
  kernels::Quantization as_named;
  kernels::Quantization as_served;  // with the inputs that the device prefers
};

// For weights of `cols` inputs. `choice` is a scheme, "none", or empty for every named format.
std::vector<Format> formats_to_test(std::string_view choice, int cols,
                                    const kernels::Profile& profile);

}  // namespace sluice::cli::selftest
