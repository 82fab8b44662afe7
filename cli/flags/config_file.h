#pragma once

#include <filesystem>
#include <vector>

#include "cli/flags/flag.h"

namespace sluice::cli {

// Reads a YAML mapping from flag names to a value, a list or a mapping. `version`, which may be
// left out, must be 1 and is not returned. Throws an Error that names the file and the line.
std::vector<Setting> read_config_file(const std::filesystem::path& path);

}  // namespace sluice::cli
