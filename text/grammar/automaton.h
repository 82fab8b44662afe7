// Regular languages over Symbols. An Nfa is for putting one together, and a Dfa for reasoning about
// it. Every operation spends from the thread's Budget.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "text/grammar/symbols.h"

namespace sluice::text::grammar {

struct Edge {
  Symbol first = 0;
  Symbol last = 0;
  int target = 0;

  auto operator<=>(const Edge&) const = default;
};

// Starts in state 0. Every other state is reachable and can reach a final one.
struct Dfa {
  struct State {
    std::vector<Edge> edges;  // sorted and disjoint
    bool final = false;

    CharSet symbols() const;
    auto operator<=>(const State&) const = default;
  };

  std::vector<State> states = std::vector<State>(1);

  int size() const { return static_cast<int>(states.size()); }
  bool empty() const { return !states[0].final && states[0].edges.empty(); }
  bool matches(std::string_view text) const;
  auto operator<=>(const Dfa&) const = default;
};

// Starts in state 0 and accepts in end(). As constructed, it matches only the empty text.
class Nfa {
 public:
  Nfa() = default;
  explicit Nfa(const CharSet& set);
  explicit Nfa(Symbol symbol) : Nfa(CharSet{{symbol, symbol}}) {}
  explicit Nfa(std::string_view text);
  explicit Nfa(const Dfa& dfa);
  static Nfa nothing() { return Nfa(CharSet{}); }

  // To wire one by hand. attach() copies `part` in after a state, and returns where the copy ends.
  int add_state();
  void add_edge(int from, Edge edge);
  void link(int from, int to);
  int attach(int from, const Nfa& part);
  int end() const { return end_; }
  void set_end(int state) { end_ = state; }

  Nfa& operator+=(const Nfa& next);
  Nfa& operator|=(const Nfa& other);
  friend Nfa operator+(Nfa first, const Nfa& next) { return std::move(first += next); }
  friend Nfa operator|(Nfa first, const Nfa& other) { return std::move(first |= other); }
  Nfa repeated(Count count = {}) const;
  Nfa optional() const { return repeated({0, 1}); }

  Dfa determinized() const;

 private:
  class Determinizer;

  // No edge or link leads back to state 0.
  struct State {
    std::vector<Edge> edges;
    std::vector<int> links;  // followed without reading
  };

  std::vector<State> states_ = std::vector<State>(1);
  int end_ = 0;
};

Nfa any_text();

// `dfa` with each edge replaced by what `replacement` makes of its symbols.
Nfa substituted(const Dfa& dfa, FunctionRef<Nfa(Range)> replacement);

// For each state, whether it can reach a final one.
std::vector<bool> can_finish(const Dfa& dfa);

// Restores a Dfa's promise after edges or final states were taken away.
Dfa trimmed(const Dfa& dfa);

Dfa intersection(const Dfa& a, const Dfa& b);

// Every text that `dfa` does not match.
Dfa complement(const Dfa& dfa);

// Costs a copy of `dfa` for each length up to the larger bound.
Dfa with_length(const Dfa& dfa, Count length);

// So many characters of one set, as in [a-z]{2,8}.
struct Run {
  CharSet set;
  Count length;
};
std::optional<Run> as_run(const Dfa& dfa);

}  // namespace sluice::text::grammar
