// ECMAScript's patterns, less what no finite automaton can do. Both throw Error.
#pragma once

#include <string_view>

#include "text/grammar/automaton.h"

namespace sluice::text::grammar {

// The texts that `pattern` matches from end to end. Of `flags`, "s" lets a dot match a line's end,
// and "i" ignores the case of ASCII letters.
Dfa matching(std::string_view pattern, std::string_view flags = {});

// The texts that hold a match, which is what JSON Schema means by a pattern.
Dfa containing_match(std::string_view pattern);

// The texts that hold some text of `part`.
Dfa containing(const Nfa& part);

}  // namespace sluice::text::grammar
