#include "text/grammar/string_rules.h"

#include <algorithm>
#include <set>
#include <utility>

#include "text/grammar/budget.h"
#include "text/grammar/regex.h"

namespace sluice::text::grammar {
namespace {

// An automaton that both matches a pattern and counts gets so many states, or else so long a count.
constexpr int kMaxCountingStates = 4000;
constexpr int kAlwaysCounted = 128;

// A run up to this long is written out. A longer one is counted by the matcher.
constexpr int kMaxUnrolled = 16;

// The one way in which JSON's writers spell a character that needs an escape.
std::string escape(Symbol code) {
  const std::size_t short_form = std::string_view("\"\\\b\f\n\r\t").find(static_cast<char>(code));
  if (short_form == std::string_view::npos) return fmt::format("\\u{:04x}", code);
  return {'\\', "\"\\bfnrt"[short_form]};
}

Nfa escaped(Range range) {
  const CharSet special = {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
  const CharSet plain = without({range}, special);
  Nfa any(plain);
  for (const auto [first, last] : without({range}, plain)) {
    // No model has a use for the other control characters, and a pattern's dot is full of them.
    const bool wide = first == 0 && last >= '\t';
    for (Symbol code = first; code <= last; ++code) {
      const std::string spelling = escape(code);
      if (!wide || spelling.size() == 2) any |= Nfa(spelling);
    }
  }
  return any;
}

// Any character in any of its spellings. A surrogate comes only in a pair.
const Nfa& any_escaped() {
  static const Nfa nfa(matching(
      R"([^\0-\x1f"\\]|\\["\\/bfnrt]|\\u([\da-cA-Ce-fE-F][\da-fA-F]|[dD][0-7])[\da-fA-F]{2}|)"
      R"(\\u[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2})"));
  return nfa;
}

std::optional<Run> long_run(const Strings& strings) {
  std::optional<Run> run = strings.texts ? as_run(*strings.texts) : Run{any_char(), {}};
  if (!run) return std::nullopt;
  run->length = run->length & strings.length;
  // A wide set makes each state's first mask slow, however few the states are.
  const bool wide = contains(run->set, 'a') && contains(run->set, ' ');
  const int longest = std::max(run->length.min, run->length.max);
  return longest > (wide ? 1 : kMaxUnrolled) ? run : std::nullopt;
}

// Whether some text is too long. One with as many characters as there are states can be any length.
bool has_longer(const Dfa& dfa, Count length) {
  if (!length.bounded()) return false;
  std::set<int> reached = {0};
  for (int read = 0; read <= std::min(length.max, dfa.size()) && !reached.empty(); ++read) {
    for (const int state : std::exchange(reached, {})) {
      spend(std::ssize(dfa.states[state].edges));
      for (const Edge& edge : dfa.states[state].edges) reached.insert(edge.target);
    }
  }
  return !reached.empty();
}

}  // namespace

Dfa Strings::language() const {
  Dfa all = texts ? *texts : any_text().determinized();
  Count needed{length.min, has_longer(all, length) ? length.max : kUnbounded};
  if (needed == Count()) return all;
  // If any text is long enough, one is at most `all.size()` longer than it need be.
  const int affordable = std::max(length.min + all.size(), kMaxCountingStates / all.size());
  if (needed.bounded()) needed.max = std::min(needed.max, std::max(affordable, kAlwaysCounted));
  return with_length(all, needed);
}

Nfa quoted(const Strings& strings, RuleBuilder& rules) {
  Nfa content;
  if (const std::optional<Run> run = long_run(strings)) {
    Nfa one = Nfa::nothing();
    for (const Range range : run->set) one |= escaped(range);
    content = rules.counted(strings.texts ? one : any_escaped(), run->length);
  } else if (strings.texts) {
    content = substituted(strings.language(), &escaped);
  } else {
    content = any_escaped().repeated(strings.length);
  }
  return rules.call((Nfa('"') + content + Nfa('"')).determinized());
}

Nfa quoted(std::string_view text) {
  return Nfa('"') + substituted(Nfa(text).determinized(), &escaped) + Nfa('"');
}

Nfa terminated(const Strings& strings, std::string_view leading, const Marker& end,
               RuleBuilder& rules) {
  // The matcher counts quickly only if what ends the run cannot be part of it. So a counted string
  // does without the first character of `end`, and takes the whitespace in as its own.
  std::optional<Run> run = long_run(strings);
  const auto first = static_cast<unsigned char>(end.text.front());
  if (run && run->length.bounded() && first < 0x80) {
    const Nfa one(without(run->set, {{first, first}}));
    const bool absorbs = !leading.empty() && contains(run->set, leading.front());
    if (absorbs) run->length.min += static_cast<int>(leading.size());
    if (run->length.possible() && run->set != CharSet{{first, first}}) {
      return rules.call(
          (rules.counted(one, run->length) + Nfa(absorbs ? "" : leading) + end.symbols)
              .determinized());
    }
  }
  const Dfa free = complement(containing(Nfa(end.text)));
  const Strings safe{strings.texts ? intersection(*strings.texts, free) : free, strings.length};
  return rules.call((Nfa(safe.language()) + Nfa(leading) + end.symbols).determinized());
}

}  // namespace sluice::text::grammar
