#pragma once

#include <filesystem>
#include <vector>

#include "cli/bench/workload.h"

namespace sluice::cli::bench {

// Reads either format, told apart by content:
//   Azure     CSV with the columns TIMESTAMP (date and time), ContextTokens and GeneratedTokens
//   Mooncake  JSON lines with timestamp (ms), input_length, output_length and optional hash_ids
// Returns at least one job, in order of arrival, with the first at 0. A length of 0 becomes 1.
// Throws an Error that names the file, the line and the field.
std::vector<Job> read_trace(const std::filesystem::path& path);

}  // namespace sluice::cli::bench
