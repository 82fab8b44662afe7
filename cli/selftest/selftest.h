#pragma once

#include <optional>
#include <string>

#include "cli/flags/flag.h"
#include "engine/devices.h"

namespace sluice::cli::selftest {

struct Options {
  std::string kernel;        // empty for all
  std::string quantization;  // a scheme, "none", or empty for all named formats
  engine::DeviceChoice device = engine::DeviceChoice::kAuto;
  std::optional<int> threads;
  std::string instruction_set;  // empty for the fastest
  bool bench = false;
  bool sweep = false;
  bool portable_kernels = false;
  std::optional<bool> small;  // by default, only on the simulator
  bool json = false;
};

Flags flags_for(Options& options);

// Prints the report. Fails if any kernel did.
int run(const Options& options);

}  // namespace sluice::cli::selftest
