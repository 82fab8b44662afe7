// Places experts by two integer programs for each layer. The first finds how little the busiest
// rank can be given. The second keeps every rank within that, and puts as many experts as it can on
// the rank that their tokens came from or go on to.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "engine/parallel/placement.h"
#include "engine/parallel/placement/traffic.h"

namespace sluice::engine {

struct PlacementGoal {
  int ranks = 0;
  double tolerance = 0;  // a rank's load may pass the mean by this share, if affinity gains by it
  bool affinity = true;  // if not, only balance counts
  std::chrono::duration<double> time_limit{};
};

// By layer. The ranks' numbers of experts differ by at most one, and no layer's busiest rank is
// busier than round-robin's. Throws Error if a layer has fewer experts than there are ranks.
std::vector<Placement::Owners> place_experts(const ExpertTraffic& traffic,
                                             const PlacementGoal& goal);

struct PlacementScore {
  double imbalance = 0;  // the loads of each layer's busiest rank, over those of its mean one
  double affinity = 0;   // the share of transitions that stay on a rank
};

PlacementScore score_placement(const ExpertTraffic& traffic,
                               std::span<const Placement::Owners> layers, int ranks);

}  // namespace sluice::engine
