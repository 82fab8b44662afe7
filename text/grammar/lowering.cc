#include "text/grammar/lowering.h"

#include <utility>

#include "text/grammar/budget.h"
#include "text/grammar/notation.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_rules.h"
#include "text/grammar/structural_tag.h"
#include "text/utf8.h"

namespace sluice::text::grammar {
namespace {

class Lowering {
 public:
  Lowering(const SpecialTokens& special_tokens, bool any_whitespace)
      : special_tokens_(special_tokens), any_whitespace_(any_whitespace) {}

  Rules run(const Description& description) && {
    const Nfa root = lower(description);
    return std::move(rules_).finish(root);
  }

 private:
  Nfa lower(const Description& description) {
    const std::string& field = description.source.field;
    try {
      spend(2 * std::ssize(description.source.text));
      if (!utf8::is_valid(description.source.text)) throw Error("not valid UTF-8");
      return lower_kind(description);
    } catch (const RequestError&) {
      throw;
    } catch (const Error& error) {
      if (field.empty()) throw;
      throw RequestError(Fault::kInvalid, field, "{}: {}", field, error.what());
    }
  }

  Nfa lower_kind(const Description& description) {
    using enum Description::Kind;
    const auto& [kind, source, markers, parts, min, max] = description;
    Nfa all = kind == kChoice || kind == kTextWithout ? Nfa::nothing() : Nfa();
    switch (kind) {
      case kLiteral: return Nfa(source.text);
      case kMarker: return with_tokens(source.text);
      case kSequence:
        for (const Description& part : parts) all += lower(part);
        return all;
      case kChoice:
        for (const Description& part : parts) all |= lower(part);
        return all;
      case kRepeat: return lower(parts.at(0)).repeated({min, max});
      case kTextWithout:
        for (const std::string& text : markers) {
          if (!text.empty()) all |= Nfa(text);
        }
        return rules_.call(complement(containing(all)));
      case kJson:
      case kJsonObject:
        return json_value(source, kind == kJson ? kAnyType : kObject, json_style(markers.at(0)),
                          rules_);
      case kParameters:
        return parameter_list(source, parameter_markers(markers), json_style(""), rules_);
      case kRegex: return rules_.call(matching(source.text));
      case kGrammar: return read_grammar(source.text, rules_);
      case kStructuralTag: return lower(read_structural_tag(source));
    }
    return all;
  }

  // The longest special token that `text` begins with.
  const SpecialTokens::value_type* token_at(std::string_view text) const {
    const SpecialTokens::value_type* longest = nullptr;
    for (std::size_t size = 1; size <= text.size(); ++size) {
      spend(2);
      const auto token = special_tokens_.lower_bound(text.substr(0, size));
      if (token == special_tokens_.end() || !token->first.starts_with(text.substr(0, size))) break;
      if (token->first.size() == size) longest = &*token;
    }
    return longest;
  }

  Nfa with_tokens(std::string_view text) const {
    Nfa all;
    for (std::size_t at = 0; at < text.size(); ++at) {
      for (; const auto* token = token_at(text.substr(at)); at = 0) {
        all += Nfa(text.substr(0, at)) + Nfa(kFirstToken + token->second);
        text.remove_prefix(at + token->first.size());
      }
    }
    return all + Nfa(text);
  }

  Marker to_marker(const std::string& text) const { return {text, with_tokens(text)}; }

  JsonStyle json_style(const std::string& quote) const {
    return {any_whitespace_, quote.empty() ? std::nullopt : std::optional(to_marker(quote))};
  }

  ParameterMarkers parameter_markers(const std::vector<std::string>& style) const {
    const std::string& after_value = style.at(3);
    const std::size_t first = after_value.find_first_not_of(" \n");
    const std::size_t end = after_value.find_last_not_of(" \n") + 1;
    SLUICE_CHECK(first < end);
    return {.before_key = with_tokens(style[0]),
            .before_string = with_tokens(style[1]),
            .before_other = with_tokens(style[2]),
            .space_before_end = after_value.substr(0, first),
            .end = to_marker(after_value.substr(first, end - first)),
            .space_after_end = Nfa(after_value.substr(end)),
            .separator = with_tokens(style.at(4))};
  }

  const SpecialTokens& special_tokens_;
  bool any_whitespace_;
  RuleBuilder rules_;
};

}  // namespace

Rules lower(const Description& description, const SpecialTokens& special_tokens,
            bool any_whitespace) {
  return Lowering(special_tokens, any_whitespace).run(description);
}

}  // namespace sluice::text::grammar
