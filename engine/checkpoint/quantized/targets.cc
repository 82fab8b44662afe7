#include "engine/checkpoint/quantized/targets.h"

#include <algorithm>

namespace sluice::engine::quantized {
namespace {

// A checkpoint does not record its modules' classes.
const char* class_of(const std::string& module) {
  const std::string leaf = module.substr(module.rfind('.') + 1);
  if (leaf == "experts" || leaf == "input_linear" || leaf == "output_linear") return "Experts";
  return leaf.starts_with("embed_") || leaf == "wte" || leaf == "wpe" ? "Embedding" : "Linear";
}

}  // namespace

Targets::Targets(const Config& settings, std::string_view key) {
  if (settings.has(key)) names_ = settings.texts(key);
  std::ranges::sort(names_);
  for (const std::string& name : names_) {
    if (!name.starts_with("re:")) continue;
    patterns_.emplace_back(name, NamePattern(name.substr(3), settings, key));
  }
}

std::optional<Targets::Rank> Targets::rank(const std::string& module) const {
  if (std::ranges::binary_search(names_, module)) return Rank{0, ""};
  for (const auto& [source, pattern] : patterns_) {
    if (pattern.matches(module)) return Rank{1, source};
  }
  if (std::ranges::binary_search(names_, std::string(class_of(module)))) return Rank{2, ""};
  return std::nullopt;
}

}  // namespace sluice::engine::quantized
