#pragma once

#include "engine/checkpoint/config.h"
#include "text/tokenizer/pattern.h"

namespace sluice::engine::quantized {

// A regular expression for modules' names. Like Python's re.match, it is anchored at the start
// only.
class NamePattern {
 public:
  // Rejects `key`, where the pattern was found, if it is malformed.
  NamePattern(std::string_view source, const Config& settings, std::string_view key);

  bool matches(std::string_view name) const;

 private:
  text::Pattern pattern_;
};

}  // namespace sluice::engine::quantized
