#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cli/selftest/formats.h"
#include "cli/selftest/report.h"
#include "cli/selftest/sizes.h"

namespace sluice::cli::selftest {

// Each kernel against the reference and for exactness; `only` names one, or is empty. A fault of
// the device fails the check that meets it.
std::vector<Check> run_checks(kernels::Device& device, const Sizes& sizes,
                              std::span<const Format> formats, std::string_view only);

}  // namespace sluice::cli::selftest
