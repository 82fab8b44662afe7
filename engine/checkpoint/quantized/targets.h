#pragma once

#include <utility>

#include "engine/checkpoint/quantized/name_pattern.h"

namespace sluice::engine::quantized {

// A list of modules in compressed-tensors' dialect: names, "re:" patterns and class names.
class Targets {
 public:
  // Of two that claim a module, the lesser wins: a name, then patterns in sorted order, then a
  // class.
  using Rank = std::pair<int, std::string>;

  Targets(const Config& settings, std::string_view key);  // empty if absent

  std::optional<Rank> rank(const std::string& module) const;
  bool contains(const std::string& module) const { return rank(module).has_value(); }

 private:
  std::vector<std::string> names_;
  std::vector<std::pair<std::string, NamePattern>> patterns_;  // sorted
};

}  // namespace sluice::engine::quantized
