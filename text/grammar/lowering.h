#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/types.h"
#include "text/grammar/description.h"
#include "text/grammar/rules.h"

namespace sluice::text::grammar {

using SpecialTokens = std::map<std::string, TokenId, std::less<>>;  // by spelling

// Throws Error, or RequestError where it knows which Source is at fault.
Rules lower(const Description& description, const SpecialTokens& special_tokens,
            bool any_whitespace);

}  // namespace sluice::text::grammar
