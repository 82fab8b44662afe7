#pragma once

#include <string_view>

#include "text/grammar/rules.h"

namespace sluice::text::grammar {

// Adds the rules of a grammar in GBNF or in Lark's notation, and calls the first. Throws Error.
Nfa read_grammar(std::string_view text, RuleBuilder& rules);

}  // namespace sluice::text::grammar
