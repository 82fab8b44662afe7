#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace sluice::text::utf8 {

inline constexpr char32_t kReplacementCode = 0xFFFD;
inline constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

enum class Status : std::uint8_t {
  kValid,
  kUnfinished,  // the text ends inside a character that more bytes could complete
  kInvalid,
};

// A malformed character has the code U+FFFD and covers Unicode's "maximal subpart", 1 to 3 bytes.
struct Char {
  char32_t code;
  std::uint8_t size;
  Status status;
};

constexpr bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

Char decode_multibyte(std::string_view text, std::size_t at);

// The character that starts at byte `at`, which must be inside `text`.
inline Char decode(std::string_view text, std::size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  return lead < 0x80 ? Char{lead, 1, Status::kValid} : decode_multibyte(text, at);
}

// Where the character that ends at byte `end` starts. Needs valid text and end > 0.
inline std::size_t previous(std::string_view text, std::size_t end) {
  std::size_t at = end - 1;
  while (at > 0 && is_continuation(text[at])) --at;
  return at;
}

// Surrogates and codes past U+10FFFF are written as U+FFFD.
void append(std::string& out, char32_t code);

// The size of the longest prefix made of whole, valid characters.
std::size_t valid_prefix(std::string_view text);

inline bool is_valid(std::string_view text) { return valid_prefix(text) == text.size(); }

// The number of characters in valid text.
std::size_t length(std::string_view text);

// Replaces what is malformed with U+FFFD, as Python's errors="replace" does.
std::string sanitize(std::string_view bytes);

}  // namespace sluice::text::utf8
