#include "engine/parallel/layout.h"

#include <fmt/core.h>

namespace sluice::engine {

std::string Layout::flags() const {
  std::string text = tensor > 1 || pipeline == 1 ? fmt::format("-tp {}", tensor) : "";
  if (pipeline > 1) text += fmt::format("{}-pp {}", text.empty() ? "" : " ", pipeline);
  return expert_parallel ? text + " --enable-expert-parallel" : text;
}

Range deal(int count, int parts, int part, int first_long) {
  Range run{0, 0};
  for (int index = 0; index <= part; ++index) {
    const bool is_long = (index + parts - first_long % parts) % parts < count % parts;
    run = {run.end, run.end + count / parts + (is_long ? 1 : 0)};
  }
  return run;
}

}  // namespace sluice::engine
