#include <algorithm>
#include <map>
#include <utility>

#include "text/grammar/automaton.h"
#include "text/grammar/budget.h"
#include "text/utf8.h"

namespace sluice::text::grammar {
namespace {

// Builds the Dfa whose states are the pairs reachable from (0, 0). `expand` makes a pair's state,
// and is given a function from pairs to their indices.
template <class Expand>
Dfa explore(const Expand& expand) {
  std::vector<std::pair<int, int>> pairs;
  std::map<std::pair<int, int>, int> indices;
  const auto index_of = [&](int a, int b) {
    spend(3);
    const auto [entry, added] = indices.try_emplace({a, b}, pairs.size());
    if (added) pairs.push_back(entry->first);
    return entry->second;
  };
  index_of(0, 0);
  Dfa dfa{.states = {}};
  while (dfa.states.size() < pairs.size()) {
    const auto [a, b] = pairs[dfa.states.size()];
    dfa.states.push_back(expand(a, b, index_of));
  }
  return trimmed(dfa);
}

}  // namespace

CharSet Dfa::State::symbols() const {
  CharSet set;
  for (const Edge& edge : edges) set.push_back({edge.first, edge.last});
  return set;
}

std::vector<bool> can_finish(const Dfa& dfa) {
  std::vector<std::vector<int>> sources(dfa.size());
  std::vector<int> pending;
  for (int state = 0; state < dfa.size(); ++state) {
    spend(2 + std::ssize(dfa.states[state].edges));
    for (const Edge& edge : dfa.states[state].edges) sources[edge.target].push_back(state);
    if (dfa.states[state].final) pending.push_back(state);
  }
  std::vector<bool> can(dfa.size());
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    if (can[state]) continue;
    can[state] = true;
    pending.insert(pending.end(), sources[state].begin(), sources[state].end());
  }
  return can;
}

bool Dfa::matches(std::string_view text) const {
  spend(1 + std::ssize(text));
  int state = 0;
  for (std::size_t at = 0; at < text.size();) {
    const utf8::Char next = utf8::decode(text, at);
    const std::vector<Edge>& edges = states[state].edges;
    const auto edge = std::ranges::lower_bound(edges, Symbol(next.code), {}, &Edge::last);
    if (edge == edges.end() || edge->first > Symbol(next.code)) return false;
    state = edge->target;
    at += next.size;
  }
  return states[state].final;
}

Dfa trimmed(const Dfa& dfa) {
  const std::vector<bool> useful = can_finish(dfa);
  std::vector<int> kept = {0};
  std::vector<int> index_of(dfa.size(), -1);
  index_of[0] = 0;
  Dfa result{.states = {}};
  while (result.states.size() < kept.size()) {
    const Dfa::State& old = dfa.states[kept[result.states.size()]];
    std::vector<Edge> edges;
    for (const auto [first, last, target] : old.edges) {
      if (!useful[target]) continue;
      if (index_of[target] < 0) {
        index_of[target] = static_cast<int>(kept.size());
        kept.push_back(target);
      }
      const bool joins = !edges.empty() && edges.back().last + 1 == first &&
                         edges.back().target == index_of[target];
      if (!joins) edges.push_back({first, last, index_of[target]});
      edges.back().last = last;
    }
    result.states.push_back({std::move(edges), old.final});
  }
  return result;
}

Dfa intersection(const Dfa& a, const Dfa& b) {
  return explore([&](int in_a, int in_b, const auto& index_of) {
    const Dfa::State& left = a.states[in_a];
    const Dfa::State& right = b.states[in_b];
    spend(std::ssize(left.edges) + std::ssize(right.edges));
    Dfa::State both{.final = left.final && right.final};
    auto x = left.edges.begin();
    auto y = right.edges.begin();
    while (x != left.edges.end() && y != right.edges.end()) {
      const Range shared{std::max(x->first, y->first), std::min(x->last, y->last)};
      if (shared.first <= shared.last) {
        both.edges.push_back({shared.first, shared.last, index_of(x->target, y->target)});
      }
      ++(x->last < y->last ? x : y);
    }
    return both;
  });
}

Dfa complement(const Dfa& dfa) {
  Dfa rest = dfa;
  rest.states.emplace_back();
  for (Dfa::State& state : rest.states) {
    for (const auto [first, last] : without(any_char(), state.symbols())) {
      state.edges.push_back({first, last, dfa.size()});
    }
    std::ranges::sort(state.edges);
    state.final = !state.final;
  }
  return trimmed(rest);
}

Dfa with_length(const Dfa& dfa, Count length) {
  return explore([&](int state, int count, const auto& index_of) {
    Dfa::State counted{.final = dfa.states[state].final && count >= length.min};
    if (!length.admits_more_than(count)) return counted;
    const int next = length.bounded() ? count + 1 : std::min(count + 1, length.min);
    for (const auto [first, last, target] : dfa.states[state].edges) {
      counted.edges.push_back({first, last, index_of(target, next)});
    }
    return counted;
  });
}

std::optional<Run> as_run(const Dfa& dfa) {
  const CharSet set = dfa.states[0].symbols();
  std::optional<int> min;
  // States are numbered breadth first, so those of a chain are in order.
  for (int index = 0; index < dfa.size() && !set.empty(); ++index) {
    const Dfa::State& state = dfa.states[index];
    spend(1 + std::ssize(state.edges));
    if (state.final && !min) min = index;
    if (min && !state.final) break;
    if (min && state.edges.empty()) return Run{set, {*min, index}};

    const int next = std::min(index + 1, dfa.size() - 1);
    const auto leads_on = [&](const Edge& edge) { return edge.target == next; };
    if (state.symbols() != set || !std::ranges::all_of(state.edges, leads_on)) break;
    if (min && next == index) return Run{set, {*min, kUnbounded}};
  }
  return std::nullopt;
}

}  // namespace sluice::text::grammar
