#include "engine/parallel/placement/solve.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "base/types.h"
#include "engine/parallel/placement/integer_program.h"

namespace sluice::engine {
namespace {

using Clock = std::chrono::steady_clock;
using Owners = Placement::Owners;
using Counts = std::vector<std::int64_t>;
using Gains = std::vector<Counts>;  // [expert][rank]: the transitions that would stay on it

std::int64_t sum_of(const Counts& counts) { return std::reduce(counts.begin(), counts.end()); }

Counts by_rank(const Counts& loads, const Owners& owners, int ranks) {
  Counts totals(ranks);
  for (std::size_t expert = 0; expert < loads.size(); ++expert) {
    totals[owners[expert]] += loads[expert];
  }
  return totals;
}

std::int64_t busiest(const Counts& loads, const Owners& owners, int ranks) {
  return std::ranges::max(by_rank(loads, owners, ranks));
}

// Makes the exchange of two experts that best relieves the busiest rank. False if none does.
bool relieve_busiest(const Counts& loads, Owners& owners, int ranks) {
  const Counts totals = by_rank(loads, owners, ranks);
  const auto top = std::ranges::max_element(totals);
  std::int64_t least = *top;
  std::pair<std::size_t, std::size_t> best;
  for (std::size_t out = 0; out < loads.size(); ++out) {
    if (owners[out] != top - totals.begin()) continue;
    for (std::size_t in = 0; in < loads.size(); ++in) {
      const std::int64_t moved = loads[out] - loads[in];
      const std::int64_t larger = std::max(*top - moved, totals[owners[in]] + moved);
      if (larger >= least) continue;
      least = larger;
      best = {out, in};
    }
  }
  std::swap(owners[best.first], owners[best.second]);
  return least < *top;
}

std::int64_t gained(const Gains& gains, const Owners& owners) {
  std::int64_t total = 0;
  for (std::size_t expert = 0; expert < owners.size(); ++expert) {
    total += gains[expert][owners[expert]];
  }
  return total;
}

// Calls visit(expert of the layer before, expert of `layer`, tokens).
template <class Visit>
void for_transitions(const LayerTraffic& layer, const Visit& visit) {
  for (int from = 0; from < std::ssize(layer.transitions); ++from) {
    for (int to = 0; to < layer.experts(); ++to) visit(from, to, layer.transitions[from][to]);
  }
}

// One layer's placement, which only ever improves.
class LayerSolver {
 public:
  LayerSolver(const LayerTraffic& traffic, const PlacementGoal& goal)
      : traffic_(traffic), ranks_(goal.ranks), total_(sum_of(traffic.loads)) {
    const Owners plain = Placement::round_robin(traffic.experts(), ranks_);
    owners_ = std::ranges::min(plain, dealt_greedily(), {}, [&](auto& each) { return load(each); });
    // Branching is poor at the fine adjustments that many experts allow, so it gets a good start.
    while (relieve_busiest(traffic.loads, owners_, ranks_)) {
    }
    const auto tolerated = static_cast<std::int64_t>((1 + goal.tolerance) * total_ / ranks_);
    cap_ = std::clamp(tolerated, ceil_div<std::int64_t>(total_, ranks_), load(plain));
  }

  const LayerTraffic& traffic() const { return traffic_; }
  const Owners& owners() const { return owners_; }

  void balance(double seconds) {
    if (load(owners_) <= cap_) return;
    const std::optional<Owners> found = solve(Gains(traffic_.experts(), Counts(ranks_)), seconds);
    if (found && load(*found) < load(owners_)) owners_ = *found;
    cap_ = std::max(cap_, load(owners_));
  }

  void attract(const Gains& gains, double seconds) {
    const std::optional<Owners> found = solve(gains, seconds);
    if (found && load(*found) <= cap_ && gained(gains, *found) > gained(gains, owners_)) {
      owners_ = *found;
    }
  }

 private:
  std::int64_t load(const Owners& owners) const { return busiest(traffic_.loads, owners, ranks_); }

  // In rounds of one expert for each rank, the busiest expert goes to the idlest rank.
  Owners dealt_greedily() const {
    const Counts& loads = traffic_.loads;
    std::vector<int> experts(loads.size());
    std::iota(experts.begin(), experts.end(), 0);
    std::ranges::stable_sort(experts, std::greater{}, [&](int expert) { return loads[expert]; });
    std::vector<std::pair<std::int64_t, int>> totals(ranks_);  // with their ranks
    for (int rank = 0; rank < ranks_; ++rank) totals[rank].second = rank;
    Owners owners(loads.size());
    for (std::size_t turn = 0; turn < experts.size(); ++turn) {
      if (turn % ranks_ == 0) std::ranges::sort(totals);
      auto& [total, rank] = totals[turn % ranks_];
      owners[experts[turn]] = rank;
      total += loads[experts[turn]];
    }
    return owners;
  }

  // A binary variable for each expert and rank says that it is there. The last variable bounds all
  // ranks' loads, in units of their mean: it is to be brought down to the cap, and then kept there.
  std::optional<Owners> solve(const Gains& gains, double seconds) const {
    if (seconds <= 0 || total_ == 0) return std::nullopt;
    const int experts = traffic_.experts();
    const int fewest = experts / ranks_;
    const double mean = static_cast<double>(total_) / ranks_;
    IntegerProgram program;
    std::vector<int> sizes;
    std::vector<IntegerProgram::Entry> excesses;
    for (int rank = 0; rank < ranks_; ++rank) {
      sizes.push_back(program.add_constraint(fewest, ceil_div(experts, ranks_)));
      excesses.push_back({program.add_constraint(std::numeric_limits<double>::lowest(), 0), -1});
    }
    for (int expert = 0; expert < experts; ++expert) {
      const int placed_once = program.add_constraint(1, 1);
      for (int rank = 0; rank < ranks_; ++rank) {
        program.add_variable(
            {.cost = -gains[expert][rank] / mean, .start = owners_[expert] == rank ? 1.0 : 0.0},
            std::to_array<IntegerProgram::Entry>(
                {{sizes[rank], 1},
                 {excesses[rank].constraint, traffic_.loads[expert] / mean},
                 {placed_once, 1}}));
      }
    }
    const std::int64_t most = std::max(cap_, load(owners_));
    program.add_variable({.lower = cap_ / mean,
                          .upper = most / mean,
                          .integer = false,
                          .cost = most > cap_ ? 1.0 : 0.0},
                         excesses);

    const std::optional<std::vector<double>> values = program.minimize(seconds);
    if (!values) return std::nullopt;
    Owners owners(experts);
    for (int expert = 0; expert < experts; ++expert) {
      const auto own = std::span(*values).subspan(expert * ranks_, ranks_);
      owners[expert] = static_cast<int>(std::ranges::max_element(own) - own.begin());
    }
    return owners;
  }

  const LayerTraffic& traffic_;
  int ranks_;
  std::int64_t total_;
  std::int64_t cap_;  // on any rank's load
  Owners owners_;
};

// Either neighbour may be null.
Gains gains_between(const LayerSolver* before, const LayerSolver& layer, const LayerSolver* after,
                    int ranks) {
  Gains gains(layer.traffic().experts(), Counts(ranks));
  if (before != nullptr) {
    for_transitions(layer.traffic(), [&](int from, int to, std::int64_t tokens) {
      gains[to][before->owners()[from]] += tokens;
    });
  }
  if (after != nullptr) {
    for_transitions(after->traffic(), [&](int from, int to, std::int64_t tokens) {
      gains[from][after->owners()[to]] += tokens;
    });
  }
  return gains;
}

}  // namespace

std::vector<Owners> place_experts(const ExpertTraffic& traffic, const PlacementGoal& goal) {
  std::vector<LayerSolver> solvers;
  for (int index = 0; index < std::ssize(traffic.layers); ++index) {
    const int experts = traffic.layers[index].experts();
    if (experts == 0) continue;
    Placement::check_enough(index, experts, goal.ranks);
    solvers.emplace_back(traffic.layers[index], goal);
  }

  // A program may take twice its share of the time that is left, since most need less.
  const int count = static_cast<int>(solvers.size());
  const auto deadline = Clock::now() + goal.time_limit;
  int programs = goal.affinity ? 3 * count - 2 : count;
  const auto seconds = [&] {
    const std::chrono::duration<double> left = deadline - Clock::now();
    return left.count() * std::min(1.0, 2.0 / programs--);
  };
  for (LayerSolver& solver : solvers) solver.balance(seconds());

  // All layers at once would be a quadratic program. With its neighbours fixed, each is linear: it
  // first follows the layer before it, and on the way back, both.
  const auto attract = [&](int index, bool both) {
    const Gains gains = gains_between(index > 0 ? &solvers[index - 1] : nullptr, solvers[index],
                                      both ? &solvers[index + 1] : nullptr, goal.ranks);
    solvers[index].attract(gains, seconds());
  };
  if (goal.affinity) {
    for (int index = 1; index < count; ++index) attract(index, false);
    for (int index = count - 2; index >= 0; --index) attract(index, true);
  }

  std::vector<Owners> layers;
  layers.reserve(traffic.layers.size());
  auto solver = solvers.begin();
  for (const LayerTraffic& layer : traffic.layers) {
    layers.push_back(layer.experts() == 0 ? Owners{} : (solver++)->owners());
  }
  return layers;
}

PlacementScore score_placement(const ExpertTraffic& traffic, std::span<const Owners> layers,
                               int ranks) {
  std::int64_t all_loads = 0;
  std::int64_t busiest_loads = 0;
  std::int64_t all_transitions = 0;
  std::int64_t kept_transitions = 0;
  const Owners* before = nullptr;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const LayerTraffic& layer = traffic.layers[index];
    if (layer.experts() == 0) continue;
    all_loads += sum_of(layer.loads);
    busiest_loads += busiest(layer.loads, layers[index], ranks);
    for_transitions(layer, [&](int from, int to, std::int64_t tokens) {
      all_transitions += tokens;
      if ((*before)[from] == layers[index][to]) kept_transitions += tokens;
    });
    before = &layers[index];
  }
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return b == 0 ? 1 : static_cast<double>(a) / static_cast<double>(b);
  };
  return {ratio(busiest_loads * ranks, all_loads), ratio(kept_transitions, all_transitions)};
}

}  // namespace sluice::engine
