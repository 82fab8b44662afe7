#include "engine/expert_tally.h"

#include <algorithm>
#include <utility>

namespace sluice::engine {

ExpertTally::ExpertTally(RoutingLayout layout) : layout_(std::move(layout)) {
  in_step_.reserve(kernels::kMaxExperts);
  for (int index = 0; index < std::ssize(layout_.layers); ++index) {
    const int experts = layout_.layers[index].experts;
    if (experts > 0) loads_.push_back({index, std::vector<std::uint64_t>(experts)});
  }
}

void ExpertTally::add_step(std::span<const kernels::ExpertId> routing, int last_layer_rows) {
  const std::lock_guard lock(mutex_);
  for (scheduler::LayerLoad& load : loads_) {
    const auto [offset, active, experts] = layout_.layers[load.layer];
    const bool is_last = load.layer + 1 == std::ssize(layout_.layers);
    const std::size_t rows = is_last ? last_layer_rows : routing.size() / layout_.pitch;
    in_step_.assign(experts, 0);
    for (std::size_t row = 0; row < rows; ++row) {
      for (const int expert : routing.subspan(row * layout_.pitch + offset, active)) {
        ++in_step_[expert];
      }
    }
    for (int expert = 0; expert < experts; ++expert) load.tokens[expert] += in_step_[expert];
    load.experts_read += experts - std::ranges::count(in_step_, 0);
    load.busiest_tokens += std::ranges::max(in_step_);
  }
}

std::vector<scheduler::LayerLoad> ExpertTally::loads() const {
  const std::lock_guard lock(mutex_);
  return loads_;
}

}  // namespace sluice::engine
