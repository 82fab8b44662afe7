// How the strings that a schema admits are written.
#pragma once

#include <optional>
#include <string>

#include "text/grammar/rules.h"

namespace sluice::text::grammar {

struct Strings {
  std::optional<Dfa> texts;  // any, if there is none
  Count length;

  // As one automaton, which may lower the longest length to keep it small.
  Dfa language() const;
  auto operator<=>(const Strings&) const = default;
};

// Text in which special tokens may stand for their spellings.
struct Marker {
  std::string text;
  Nfa symbols;
};

// In JSON's quotes, with its escapes.
Nfa quoted(const Strings& strings, RuleBuilder& rules);
Nfa quoted(std::string_view text);

// As they are, and then `end`, which none of them holds. `leading` is the whitespace before `end`.
Nfa terminated(const Strings& strings, std::string_view leading, const Marker& end,
               RuleBuilder& rules);

}  // namespace sluice::text::grammar
