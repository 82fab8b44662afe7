#include "text/grammar/regex.h"

#include <algorithm>
#include <utility>

#include "text/grammar/scanner.h"

namespace sluice::text::grammar {
namespace {

// Anchors are read as symbols. This keeps the ways on which each is in its place, and erases them.
Dfa resolve_anchors(const Nfa& nfa) {
  Dfa dfa = nfa.determinized();
  const auto has_anchor = [](const Dfa::State& state) {
    return !state.edges.empty() && state.edges.back().last > kLastChar;
  };
  if (std::ranges::none_of(dfa.states, has_anchor)) return dfa;

  const Nfa in_place = (Nfa(kTextStart).repeated() + any_text() + Nfa(kTextEnd).repeated()) |
                       Nfa(CharSet{{kTextStart, kTextEnd}}).repeated();
  dfa = intersection(dfa, in_place.determinized());

  const auto erase = [](Range range) {
    const Nfa characters(without({range}, {{kTextStart, kTextEnd}}));
    return range.last > kLastChar ? characters.optional() : characters;
  };
  return substituted(dfa, erase).determinized();
}

// Once a text has matched and may go on with anything, there is nothing more to remember of it.
// Merges the states that say so: those from which no text leads to a failure.
Dfa merge_matched(Dfa dfa) {
  Dfa failing = dfa;
  for (Dfa::State& state : failing.states) {
    state.final = !state.final || !without(any_char(), state.symbols()).empty();
  }
  const std::vector<bool> may_fail = can_finish(failing);
  const auto matched = static_cast<int>(std::ranges::find(may_fail, false) - may_fail.begin());
  for (Dfa::State& state : dfa.states) {
    for (Edge& edge : state.edges) edge.target = may_fail[edge.target] ? edge.target : matched;
  }
  return trimmed(dfa);
}

Dfa starting_with(const Nfa& part) { return merge_matched(resolve_anchors(part + any_text())); }

class Parser {
 public:
  Parser(std::string_view pattern, std::string_view flags)
      : in_(pattern),
        dot_matches_all_(flags.find('s') != flags.npos),
        ignores_case_(flags.find('i') != flags.npos) {}

  // A lookahead at the very start is one more condition on the whole text.
  Dfa parse(bool whole) {
    const bool anchored = in_.rest().starts_with("^(?=") || in_.rest().starts_with("^(?!");
    if (anchored) in_.expect("^");
    std::vector<Dfa> conditions;
    while ((anchored || whole) &&
           (in_.rest().starts_with("(?=") || in_.rest().starts_with("(?!"))) {
      const bool wanted = in_.take("(?=");
      if (!wanted) in_.expect("(?!");
      Dfa ahead = starting_with(alternatives(1));
      in_.expect(")");
      conditions.push_back(wanted ? std::move(ahead) : complement(ahead));
    }
    const Nfa body = conditions.empty() ? alternatives(0) : sequence(0);
    if (in_.at_any("|")) in_.fail("after a lookahead, put the alternatives in a group");
    if (!in_.done()) in_.fail("unmatched )");

    Dfa dfa = whole ? resolve_anchors(body) : anchored ? starting_with(body) : containing(body);
    for (const Dfa& condition : conditions) dfa = intersection(dfa, condition);
    return dfa;
  }

 private:
  Nfa alternatives(int depth) {
    if (depth > Scanner::kMaxNesting) in_.fail("groups are nested too deeply");
    Nfa any = sequence(depth);
    while (in_.take("|")) any |= sequence(depth);
    return any;
  }

  Nfa sequence(int depth) {
    Nfa all;
    while (!in_.done() && !in_.at_any("|)")) {
      const Nfa part = atom(depth);
      const std::optional<Count> count = in_.take_quantifier();
      if (count) in_.take("?");  // a lazy quantifier matches the same texts
      all += count ? part.repeated(*count) : part;
    }
    return all;
  }

  Nfa atom(int depth) {
    if (in_.take_quantifier()) in_.fail("nothing to repeat");
    if (in_.take("^") || in_.take("\\A")) return Nfa(kTextStart);
    if (in_.take("$") || in_.take("\\Z") || in_.take("\\z")) return Nfa(kTextEnd);
    if (in_.take("(")) return group(depth);
    return Nfa(characters());
  }

  Nfa group(int depth) {
    if (in_.take("?") && !in_.take(":")) {
      if (in_.at_any("=!")) in_.fail("a lookahead is supported only right after a leading ^");
      if (in_.take("<=") || in_.take("<!")) in_.fail("a lookbehind is not supported");
      if (!in_.take("<") && !in_.take("P<")) in_.fail("this kind of group is not supported");
      in_.take_until(">");
      in_.expect(">");
    }
    Nfa inner = alternatives(depth + 1);
    in_.expect(")");
    return inner;
  }

  CharSet characters() {
    if (in_.take(".")) {
      if (dot_matches_all_) return any_char();
      return without(any_char(), {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    }
    if (in_.take("[")) {
      const bool negated = in_.at_any("^");
      const CharSet set = in_.take_class();
      return negated ? without(any_char(), cased(without(any_char(), set))) : cased(set);
    }
    if (in_.take("\\")) return cased(char_set(in_.take_escape()));
    const Symbol code = in_.take_char();
    return cased({{code, code}});
  }

  CharSet cased(const CharSet& set) const { return ignores_case_ ? ignoring_case(set) : set; }

  Scanner in_;
  bool dot_matches_all_;
  bool ignores_case_;
};

}  // namespace

Dfa matching(std::string_view pattern, std::string_view flags) {
  return Parser(pattern, flags).parse(true);
}

Dfa containing_match(std::string_view pattern) { return Parser(pattern, {}).parse(false); }

Dfa containing(const Nfa& part) { return starting_with(any_text() + part); }

}  // namespace sluice::text::grammar
