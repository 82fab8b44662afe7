#include "text/grammar/rules.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "text/grammar/budget.h"

namespace sluice::text::grammar {
namespace {

// Gives each token and call an edge of its own.
void split_edges(Dfa& body) {
  for (Dfa::State& state : body.states) {
    std::vector<Edge> edges;
    for (const Edge& edge : state.edges) {
      if (edge.last <= kLastChar) {
        edges.push_back(edge);
        continue;
      }
      spend(edge.last - edge.first + 1);
      for (Symbol one = edge.first; one <= edge.last; ++one)
        edges.push_back({one, one, edge.target});
    }
    state.edges = std::move(edges);
  }
}

// The rule that must return before an edge can be passed, if any.
std::optional<int> awaited(const Rules& rules, const Edge& edge) {
  if (edge.first < kFirstCall) return std::nullopt;
  if (edge.first < kFirstRepeat) return edge.first - kFirstCall;
  const Repeat& repeat = rules.repeats[edge.first - kFirstRepeat];
  return repeat.count.min > 0 ? std::optional(repeat.rule) : std::nullopt;
}

// Which rules can return, with or without reading anything. Visits each state once.
std::vector<bool> returning(const Rules& rules, bool reading) {
  using Place = std::pair<int, int>;  // a rule and its state
  std::vector<bool> returns(rules.bodies.size());
  std::vector<std::vector<Place>> waiting(rules.bodies.size());
  std::vector<std::vector<bool>> seen;
  std::vector<Place> pending;
  for (const Dfa& body : rules.bodies) {
    pending.emplace_back(seen.size(), 0);
    seen.emplace_back(body.size());
  }
  while (!pending.empty()) {
    const auto [rule, index] = pending.back();
    pending.pop_back();
    if (returns[rule] || seen[rule][index]) continue;
    seen[rule][index] = true;

    const Dfa::State& state = rules.bodies[rule].states[index];
    if (state.final) {
      returns[rule] = true;
      pending.insert(pending.end(), waiting[rule].begin(), waiting[rule].end());
    }
    for (const Edge& edge : state.edges) {
      if (edge.first < kFirstCall && !reading) continue;
      const std::optional<int> callee = awaited(rules, edge);
      (callee && !returns[*callee] ? waiting[*callee] : pending).emplace_back(rule, edge.target);
    }
  }
  return returns;
}

}  // namespace

int RuleBuilder::declare() {
  spend(100);  // XGrammar's tables for a rule are not small
  rules_.bodies.emplace_back();
  return static_cast<int>(rules_.bodies.size()) - 1;
}

void RuleBuilder::define(int rule, Dfa body) { rules_.bodies[rule] = std::move(body); }

int RuleBuilder::intern(const Dfa& body) {
  for (const Dfa::State& state : body.states) spend(1 + std::ssize(state.edges) / 4);
  const auto [entry, added] = interned_.try_emplace(body);
  if (added) {
    entry->second = declare();
    define(entry->second, body);
  }
  return entry->second;
}

Nfa RuleBuilder::counted(const Nfa& body, Count count) {
  if (!count.possible() || count.max == 0 || (count.min <= 1 && !count.bounded())) {
    return body.repeated(count);
  }
  rules_.repeats.push_back({intern(body.determinized()), count});
  return Nfa(kFirstRepeat + static_cast<Symbol>(rules_.repeats.size()) - 1);
}

Rules RuleBuilder::finish(const Nfa& root) && {
  rules_.root = declare();
  define(rules_.root, root.determinized());
  for (Dfa& body : rules_.bodies) split_edges(body);

  const std::vector<bool> returns = returning(rules_, true);
  const auto is_endless = [&](const Edge& edge) {
    const std::optional<int> callee = awaited(rules_, edge);
    return callee && !returns[*callee];
  };
  for (Dfa& body : rules_.bodies) {
    std::size_t dropped = 0;
    for (Dfa::State& state : body.states) dropped += std::erase_if(state.edges, is_endless);
    if (dropped == 0) continue;
    body = trimmed(body);
    split_edges(body);
  }

  const std::vector<bool> nullable = returning(rules_, false);
  for (int rule = 0; rule < std::ssize(nullable); ++rule) {
    if (nullable[rule]) rules_.nullable.push_back(rule);
  }
  return std::move(rules_);
}

}  // namespace sluice::text::grammar
