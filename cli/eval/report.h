#pragma once

#include <cstdint>
#include <string>

#include "cli/eval/scores.h"

namespace sluice::cli::eval {

struct Report {
  std::string model;
  std::string baseline;  // or empty
  std::string device;
  std::int64_t weight_bytes = 0;
  int context = 0;
  int chunks = 0;
  Scores scores;
};

std::string format_table(const Report& report);
std::string format_json(const Report& report);

}  // namespace sluice::cli::eval
