#pragma once

#include <string>
#include <string_view>

#include "tests/gpusim/gpusim.h"

namespace sim {

// Sums over the kernels whose name contains `part`.
GpusimCounts sum_counts(std::string_view part, bool loops_only);

std::string format_report();
// To the file that the options name, if any.
void write_report();

}  // namespace sim
