// Turns a schema into rules. Every text that they match is valid, but not the reverse: see
// docs/structured-output.md for what is left out.
#pragma once

#include <optional>

#include "text/grammar/description.h"
#include "text/grammar/rules.h"
#include "text/grammar/schema.h"
#include "text/grammar/string_rules.h"

namespace sluice::text::grammar {

struct JsonStyle {
  bool any_whitespace = true;
  std::optional<Marker> quote;  // if set, keys are bare, strings are raw, and nothing is spaced
};

// A ParameterStyle, with after_value in three parts.
struct ParameterMarkers {
  Nfa before_key;
  Nfa before_string;
  Nfa before_other;
  std::string space_before_end;
  Marker end;
  Nfa space_after_end;
  Nfa separator;
};

// Both throw Error.
Nfa json_value(const Source& schema, Types types, const JsonStyle& style, RuleBuilder& rules);
Nfa parameter_list(const Source& schema, const ParameterMarkers& markers, const JsonStyle& style,
                   RuleBuilder& rules);

}  // namespace sluice::text::grammar
