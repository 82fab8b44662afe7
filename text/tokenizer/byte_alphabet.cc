#include "text/tokenizer/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "text/utf8.h"

namespace sluice::text {
namespace {

struct Alphabet {
  std::array<char32_t, 256> code_of_byte{};
  std::array<std::int16_t, 256 + 68> byte_of_code{};  // -1 outside the alphabet
};

constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_code.fill(-1);
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const char32_t code = is_visible ? byte : spare++;
    alphabet.code_of_byte[byte] = code;
    alphabet.byte_of_code[code] = static_cast<std::int16_t>(byte);
  }
  return alphabet;
}();

}  // namespace

void append_in_byte_alphabet(std::string& out, std::string_view bytes) {
  for (const char byte : bytes) {
    utf8::append(out, kAlphabet.code_of_byte[static_cast<unsigned char>(byte)]);
  }
}

std::optional<std::string> from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  for (std::size_t at = 0; at < piece.size();) {
    const utf8::Char next = utf8::decode(piece, at);
    if (next.code >= kAlphabet.byte_of_code.size() || kAlphabet.byte_of_code[next.code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kAlphabet.byte_of_code[next.code]);
    at += next.size;
  }
  return bytes;
}

}  // namespace sluice::text
