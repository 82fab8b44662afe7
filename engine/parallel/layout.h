// How a model is spread over ranks: its layers are cut into stages, and each stage into shards.
#pragma once

#include <algorithm>
#include <limits>
#include <string>

namespace sluice::engine {

struct Layout {
  int tensor = 1;                // shards of each stage
  int pipeline = 1;              // stages
  int nodes = 1;                 // processes, each with as many consecutive ranks
  bool expert_parallel = false;  // a shard holds some experts whole, and not a slice of each

  int ranks() const { return tensor * pipeline; }
  int ranks_per_node() const { return ranks() / nodes; }
  int node_of(int rank) const { return rank / ranks_per_node(); }
  int stage_of(int rank) const { return rank / tensor; }
  int shard_of(int rank) const { return rank % tensor; }
  // Every shard of the last stage samples the same tokens. This one speaks for them.
  int reporting_rank() const { return ranks() - tensor; }

  std::string flags() const;  // "-tp 2 -pp 4"

  bool operator==(const Layout&) const = default;
};

// Consecutive indices. By default, all that there are.
struct Range {
  int begin = 0;
  int end = std::numeric_limits<int>::max();

  int size() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool contains(int index) const { return index >= begin && index < end; }
  Range below(int limit) const { return {std::min(begin, limit), std::min(end, limit)}; }
  Range times(int factor) const { return {begin * factor, end * factor}; }

  bool operator==(const Range&) const = default;
};

// What `part` gets when `count` things are dealt into `parts` runs that differ by at most one. The
// longer runs are that of `first_long` and those after it, wrapping around.
Range deal(int count, int parts, int part, int first_long = 0);

}  // namespace sluice::engine
