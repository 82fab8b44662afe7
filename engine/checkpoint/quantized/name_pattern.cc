#include "engine/checkpoint/quantized/name_pattern.h"

#include "base/error.h"

namespace sluice::engine::quantized {

NamePattern::NamePattern(std::string_view source, const Config& settings, std::string_view key) {
  try {
    pattern_ = text::Pattern::regex(fmt::format("^(?:{})", source));
  } catch (const Error& error) {
    settings.reject(key, fmt::format("has a bad pattern: {}", error.what()));
  }
}

bool NamePattern::matches(std::string_view name) const {
  bool found = false;
  pattern_.partition(name, [&found](text::Span /*span*/, bool is_match) { found |= is_match; });
  return found;
}

}  // namespace sluice::engine::quantized
