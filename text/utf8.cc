#include "text/utf8.h"

#include <algorithm>

namespace sluice::text::utf8 {

Char decode_multibyte(std::string_view text, std::size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCode, 1, Status::kInvalid};
  const unsigned size = 2U + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);

  // Narrowing the second byte's range rules out overlong forms, surrogates and codes too large.
  unsigned low = 0x80;
  unsigned high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;

  char32_t code = lead & (0x7FU >> size);
  std::uint8_t taken = 1;
  for (; taken < size; ++taken, low = 0x80, high = 0xBF) {
    if (at + taken == text.size()) return {kReplacementCode, taken, Status::kUnfinished};
    const auto byte = static_cast<unsigned char>(text[at + taken]);
    if (byte < low || byte > high) return {kReplacementCode, taken, Status::kInvalid};
    code = (code << 6U) | (byte & 0x3FU);
  }
  return {code, taken, Status::kValid};
}

void append(std::string& out, char32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) code = kReplacementCode;
  unsigned trailing = 1U + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  out += static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing)));
  while (trailing-- > 0) out += static_cast<char>(0x80U | ((code >> (6 * trailing)) & 0x3FU));
}

std::size_t valid_prefix(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    const Char next = decode(text, at);
    if (next.status != Status::kValid) break;
    at += next.size;
  }
  return at;
}

std::size_t length(std::string_view text) {
  return text.size() - static_cast<std::size_t>(std::ranges::count_if(text, is_continuation));
}

std::string sanitize(std::string_view bytes) {
  std::string out;
  while (true) {
    const std::size_t valid = valid_prefix(bytes);
    out += bytes.substr(0, valid);
    if (valid == bytes.size()) return out;
    out += kReplacement;
    bytes.remove_prefix(valid + decode(bytes, valid).size);
  }
}

}  // namespace sluice::text::utf8
