// Readers of the two files in docs/experts.md. Each throws an Error that names the file and the
// place in it.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "engine/parallel/placement.h"
#include "engine/parallel/placement/traffic.h"

namespace sluice::engine {

struct FileFormat {
  std::string_view name;
  int version;
};

inline constexpr FileFormat kTraceFormat{"sluice-expert-trace", 1};
inline constexpr FileFormat kPlacementFormat{"sluice-expert-placement", 1};

// Several traces of one model may follow each other in the file.
ExpertTraffic read_trace(const std::filesystem::path& file);

// By layer. Each of the `ranks` has an expert in every layer that has any.
std::vector<Placement::Owners> read_owners(const std::filesystem::path& file, int ranks);

}  // namespace sluice::engine
