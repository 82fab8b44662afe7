// GPT-2's spelling of bytes as printable characters: Latin-1's visible ones stand for themselves,
// and the other 68 take the codes from U+0100 in order, which makes a space "Ġ".
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice::text {

void append_in_byte_alphabet(std::string& out, std::string_view bytes);

// Empty if `piece` has a character outside the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view piece);

}  // namespace sluice::text
