#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice::server {

// What an answer must look like. It does not apply to the reasoning before the answer.
struct OutputFormat {
  enum class Kind : std::uint8_t {
    kText,
    kJsonObject,
    kJsonSchema,
    kRegex,
    kChoice,
    kGrammar,
    kStructuralTag,
  };

  Kind kind = Kind::kText;
  std::string source;                // the pattern, the grammar, or else JSON text
  std::vector<std::string> choices;  // for kChoice
  bool strict = true;                // refuse a keyword that cannot be enforced, or else skip it
  std::string field;                 // where the client put it, for errors
};

}  // namespace sluice::server
