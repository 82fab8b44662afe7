#pragma once

#include <chrono>
#include <string>

#include "cli/flags/flag.h"

namespace sluice::cli {

struct PlaceExpertsOptions {
  std::string trace;
  int ranks = 0;
  std::string output;  // empty for standard output
  double tolerance = 0.02;
  bool affinity = true;
  std::chrono::milliseconds time_limit = std::chrono::minutes(5);
};

Flags flags_for(PlaceExpertsOptions& options);

// Writes the placement, and compares it with round-robin on standard error.
int run(const PlaceExpertsOptions& options);

}  // namespace sluice::cli
