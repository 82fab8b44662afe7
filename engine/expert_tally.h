#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "engine/routing_layout.h"
#include "scheduler/executor.h"

namespace sluice::engine {

// Counts where tokens go, for the metrics.
class ExpertTally {
 public:
  explicit ExpertTally(RoutingLayout layout);

  // Only the first `last_layer_rows` rows say anything of the last layer.
  void add_step(std::span<const kernels::ExpertId> routing, int last_layer_rows);
  std::vector<scheduler::LayerLoad> loads() const;  // from any thread

 private:
  RoutingLayout layout_;
  std::vector<int> in_step_;  // per expert
  mutable std::mutex mutex_;
  std::vector<scheduler::LayerLoad> loads_;
};

}  // namespace sluice::engine
