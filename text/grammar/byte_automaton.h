// Rules read characters, and tokens are made of bytes.
#pragma once

#include <string>

#include "base/types.h"
#include "text/grammar/automaton.h"

namespace sluice::text::grammar {

// No UTF-8 holds this byte, so no text can pass for a special token.
inline constexpr char kTokenByte = '\xFF';

// What stands for a special token: that byte, and its id.
std::string token_bytes(TokenId id);

// Spells characters in UTF-8 and special tokens as above. Calls stay as they are.
Dfa over_bytes(const Dfa& dfa);

}  // namespace sluice::text::grammar
