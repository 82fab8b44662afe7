#include <algorithm>
#include <map>
#include <utility>

#include "text/grammar/automaton.h"
#include "text/grammar/budget.h"
#include "text/utf8.h"

namespace sluice::text::grammar {

Nfa::Nfa(const CharSet& set) : end_(add_state()) {
  for (const auto [first, last] : set) add_edge(0, {first, last, end_});
}

Nfa::Nfa(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    const utf8::Char next = utf8::decode(text, at);
    const auto code = static_cast<Symbol>(next.code);
    const int from = std::exchange(end_, add_state());
    add_edge(from, {code, code, end_});
    at += next.size;
  }
}

Nfa::Nfa(const Dfa& dfa) : end_(dfa.size() + 1) {
  for (int state = 0; state < end_; ++state) add_state();
  link(0, 1);
  for (int state = 0; state < dfa.size(); ++state) {
    for (const auto [first, last, target] : dfa.states[state].edges) {
      add_edge(state + 1, {first, last, target + 1});
    }
    if (dfa.states[state].final) link(state + 1, end_);
  }
}

int Nfa::add_state() {
  spend(1);
  states_.emplace_back();
  return static_cast<int>(states_.size()) - 1;
}

void Nfa::add_edge(int from, Edge edge) {
  spend(1);
  states_[from].edges.push_back(edge);
}

void Nfa::link(int from, int to) {
  spend(1);
  states_[from].links.push_back(to);
}

int Nfa::attach(int from, const Nfa& part) {
  const auto offset = static_cast<int>(states_.size());
  for (State state : part.states_) {
    spend(3 + std::ssize(state.edges) + std::ssize(state.links));
    for (Edge& edge : state.edges) edge.target += offset;
    for (int& target : state.links) target += offset;
    states_.push_back(std::move(state));
  }
  link(from, offset);
  return part.end_ + offset;
}

Nfa& Nfa::operator+=(const Nfa& next) {
  end_ = attach(end_, next);
  return *this;
}

Nfa& Nfa::operator|=(const Nfa& other) {
  // Another way may join the end only if nothing leads on from there.
  if (end_ == 0 || !states_[end_].edges.empty() || !states_[end_].links.empty()) *this += Nfa();
  link(attach(0, other), end_);
  return *this;
}

Nfa Nfa::repeated(Count count) const {
  if (!count.possible()) return nothing();
  Nfa all;
  const int done = all.add_state();
  int at = 0;
  for (int copy = 0; copy < std::max(count.min, count.max); ++copy) {
    if (copy >= count.min) all.link(at, done);
    at = all.attach(at, *this);
  }
  if (!count.bounded()) {
    at = all.attach(at, Nfa());
    all.link(all.attach(at, *this), at);
  }
  all.link(at, done);
  all.end_ = done;
  return all;
}

Nfa any_text() { return Nfa(any_char()).repeated(); }

Nfa substituted(const Dfa& dfa, FunctionRef<Nfa(Range)> replacement) {
  Nfa nfa(Dfa{.states = std::vector<Dfa::State>(dfa.size())});
  for (int state = 0; state < dfa.size(); ++state) {
    for (const auto [first, last, target] : dfa.states[state].edges) {
      nfa.link(nfa.attach(state + 1, replacement({first, last})), target + 1);
    }
    if (dfa.states[state].final) nfa.link(state + 1, nfa.end());
  }
  return nfa;
}

// The subset construction.
class Nfa::Determinizer {
 public:
  explicit Determinizer(const Nfa& nfa) : nfa_(nfa), seen_(nfa.states_.size()) {}

  Dfa run() {
    Dfa dfa{.states = {}};
    state_of({0});
    while (dfa.states.size() < subsets_.size()) {
      const Subset& subset = *subsets_[dfa.states.size()];
      dfa.states.push_back({edges_of(subset), std::ranges::binary_search(subset, nfa_.end_)});
    }
    return trimmed(dfa);
  }

 private:
  using Subset = std::vector<int>;

  // Only the end and states with edges tell subsets apart. Leaving out the others turns a repeat
  // into a state's edge to itself, which is XGrammar's fast path.
  int state_of(std::vector<int> pending) {
    Subset subset;
    ++visit_;
    while (!pending.empty()) {
      spend(1);
      const int index = pending.back();
      pending.pop_back();
      if (std::exchange(seen_[index], visit_) == visit_) continue;
      const State& state = nfa_.states_[index];
      if (index == nfa_.end_ || !state.edges.empty()) subset.push_back(index);
      pending.insert(pending.end(), state.links.begin(), state.links.end());
    }
    std::ranges::sort(subset);
    const auto [entry, added] = index_.try_emplace(std::move(subset), subsets_.size());
    if (added) subsets_.push_back(&entry->first);
    spend(added ? 6 : 2);
    return entry->second;
  }

  std::vector<Edge> edges_of(const Subset& subset) {
    std::vector<Edge> all;
    std::vector<Symbol> cuts;
    for (const int index : subset) {
      for (const Edge& edge : nfa_.states_[index].edges) {
        all.push_back(edge);
        cuts.insert(cuts.end(), {edge.first, edge.last + 1});
      }
    }
    spend(std::ssize(cuts));
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());

    std::vector<std::vector<int>> targets(cuts.size());  // of the symbols from each cut to the next
    for (const Edge& edge : all) {
      auto cut = std::ranges::lower_bound(cuts, edge.first) - cuts.begin();
      for (; cuts[cut] <= edge.last; ++cut) {
        spend(1);
        targets[cut].push_back(edge.target);
      }
    }
    std::vector<Edge> edges;
    for (std::size_t cut = 0; cut < cuts.size(); ++cut) {
      if (targets[cut].empty()) continue;
      edges.push_back({cuts[cut], cuts[cut + 1] - 1, state_of(std::move(targets[cut]))});
    }
    return edges;
  }

  const Nfa& nfa_;
  std::map<Subset, int> index_;
  std::vector<const Subset*> subsets_;
  std::vector<int> seen_;
  int visit_ = 0;
};

Dfa Nfa::determinized() const { return Determinizer(*this).run(); }

}  // namespace sluice::text::grammar
