#include "scheduler/fair_share.h"

#include <algorithm>
#include <iterator>
#include <limits>

namespace sluice::scheduler {

std::uint64_t Turns::take(TenantId tenant, int priority, std::optional<std::uint64_t> front) {
  std::uint64_t previous = front.value_or(latest_);
  const auto end = live_.upper_bound({tenant, priority, std::numeric_limits<std::uint64_t>::max()});
  if (end != live_.begin()) {
    const auto& [last_tenant, last_priority, last_turn] = *std::prev(end);
    if (last_tenant == tenant && last_priority == priority)
      previous = std::max(previous, last_turn);
  }
  const std::uint64_t turn = previous + 1;
  live_.emplace_hint(end, tenant, priority, turn);
  latest_ = std::max(latest_, turn);
  return turn;
}

void Turns::give_back(TenantId tenant, const Rank& rank) {
  live_.erase({tenant, rank.priority, rank.turn});
}

}  // namespace sluice::scheduler
