#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::text::jinja {

struct Token {
  enum class Kind : std::uint8_t {
    kData,        // text outside tags, with white space control applied
    kPrintBegin,  // {{
    kPrintEnd,
    kBlockBegin,  // {%
    kBlockEnd,
    kName,
    kSymbol,
    kString,   // without quotes or escapes
    kInteger,  // in decimal
    kFloat,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Reads as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

}  // namespace sluice::text::jinja
