#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace sluice::text {

// tokenizer.json's decoders, reduced to a form that can run a token at a time: each piece is
// rewritten and turned into bytes on its own, and the joined text may lose its first characters.
struct Decoder {
  struct Rewrite {
    Pattern pattern;
    std::string content;
    std::string content_in_first_token;
  };
  enum class Bytes : std::uint8_t {
    kLiteral,
    kAlphabet,  // ByteLevel: "Ġ" is a space
    kFallback,  // ByteFallback: "<0x0A>" is a newline
  };

  // The bytes that a piece adds to the text.
  std::string spell(std::string_view piece, bool is_first_token) const;

  std::vector<Rewrite> rewrites;
  Bytes bytes = Bytes::kLiteral;
  bool joins_with_spaces = false;  // what a file with no decoder gets
  std::string stripped;            // one character, removed from the start of the text
  std::size_t strip_count = 0;     // at most this many times
};

}  // namespace sluice::text
