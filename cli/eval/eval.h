#pragma once

#include <optional>
#include <string>

#include "cli/model.h"

namespace sluice::cli::eval {

struct Options {
  ModelOptions model;
  std::string text;
  std::string baseline;  // a model, a file of logits, or empty
  std::string save_logits;
  int context = 512;
  std::optional<int> chunks;
  bool json = false;
  log::Level log_level = log::Level::kInfo;
};

Flags flags_for(Options& options);

// Prints the report.
int run(const Options& options);

}  // namespace sluice::cli::eval
