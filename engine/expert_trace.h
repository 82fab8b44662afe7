#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>

#include "engine/routing_layout.h"

namespace sluice::engine {

// Writes the file that docs/experts.md describes.
class ExpertTrace {
 public:
  // Throws Error if the file cannot be written, or already holds something.
  ExpertTrace(std::filesystem::path path, RoutingLayout layout);

  // A failure ends the trace at the last whole step, with a warning: it must not stop the server.
  void add_step(std::span<const kernels::ExpertId> routing);

 private:
  bool flush();

  std::filesystem::path path_;
  RoutingLayout layout_;
  std::ofstream file_;
  std::string text_;
  std::uintmax_t written_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace sluice::engine
