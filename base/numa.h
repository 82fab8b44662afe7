#pragma once

#include <cstdint>
#include <filesystem>

namespace sluice {

// A bit for each of the first 64 NUMA nodes that has a core in the affinity mask. `root` stands for
// "/" in tests.
std::uint64_t usable_numa_nodes(const std::filesystem::path& root = "/");

}  // namespace sluice
