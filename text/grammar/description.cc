#include "text/grammar/description.h"

#include <utility>

namespace sluice::text::grammar {

using enum Description::Kind;

Description literal(std::string text) { return {.kind = kLiteral, .source = {std::move(text)}}; }

Description marker(std::string text) { return {.kind = kMarker, .source = {std::move(text)}}; }

Description sequence(std::vector<Description> parts) {
  return {.kind = kSequence, .parts = std::move(parts)};
}

Description choice(std::vector<Description> parts) {
  return {.kind = kChoice, .parts = std::move(parts)};
}

Description repeat(Description part, int min, int max) {
  Description repeated{.kind = kRepeat, .min = min, .max = max};
  repeated.parts.push_back(std::move(part));
  return repeated;
}

Description optional(Description part) { return repeat(std::move(part), 0, 1); }

Description text_without(std::vector<std::string> markers) {
  return {.kind = kTextWithout, .markers = std::move(markers)};
}

Description json(Source schema, std::string quote) {
  return {.kind = kJson, .source = std::move(schema), .markers = {std::move(quote)}};
}

Description json_object(Source schema, std::string quote) {
  return {.kind = kJsonObject, .source = std::move(schema), .markers = {std::move(quote)}};
}

Description parameters(Source schema, ParameterStyle style) {
  return {.kind = kParameters,
          .source = std::move(schema),
          .markers = {std::move(style.before_key), std::move(style.before_string),
                      std::move(style.before_other), std::move(style.after_value),
                      std::move(style.separator)}};
}

Description regex(Source pattern) { return {.kind = kRegex, .source = std::move(pattern)}; }

Description context_free(Source grammar) {
  return {.kind = kGrammar, .source = std::move(grammar)};
}

Description structural_tag(Source tag) {
  return {.kind = kStructuralTag, .source = std::move(tag)};
}

}  // namespace sluice::text::grammar
