#include "kernels/offload/planner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace sluice::kernels::offload {
namespace {

constexpr float kHalfLifeTokens = 64;
// An expert that is expected to get this many rows gets at least one six times out of seven.
constexpr float kLikelyRows = 2;
// An expert that no step waits for must be this much hotter than the one that it would displace.
constexpr float kPromotionMargin = 1.5F;

}  // namespace

Planner::Planner(std::vector<LayerSize> layers, int slots)
    : sizes_(std::move(layers)), slots_(slots) {
  const int widest = std::ranges::max(sizes_, {}, &LayerSize::experts).experts;
  SLUICE_CHECK(widest <= slots && slots <= kAbsentExpert);
  for (const LayerSize& size : sizes_) experts_.emplace_back(size.experts);
  misses_.reserve(widest);
  turn_.needed.reserve(widest);
  turn_.ahead.reserve(widest);
  turn_.gpu_slots.reserve(widest);
  turn_.cpu_slots.reserve(widest);
}

std::vector<Fetch> Planner::fill() {
  std::vector<Fetch> fetches;
  for (int expert = 0; expert < kMaxExperts; ++expert) {
    for (int layer = 0; layer < std::ssize(sizes_) && fetches.size() < slots_.size(); ++layer) {
      if (expert >= sizes_[layer].experts) continue;
      fetches.push_back(assign(layer, expert, static_cast<int>(fetches.size())));
    }
  }
  arrived_ = started_;
  return fetches;
}

const Turn& Planner::plan(int layer, std::span<const int> rows, int tokens, bool exact,
                          bool fetching) {
  ++turns_;
  if (!fetching) arrived_ = started_;
  const int pairs = std::reduce(rows.begin(), rows.end());
  warm(layer, rows, tokens, pairs);
  turn_.needed.clear();
  turn_.ahead.clear();
  turn_.gpu_slots.assign(rows.size(), kAbsentExpert);
  turn_.cpu_slots.assign(rows.size(), kAbsentExpert);
  turn_.waits = false;
  turn_.cached = 0;

  const auto use = [this](int expert, int slot) {
    slots_[slot].held = turns_;
    turn_.gpu_slots[expert] = static_cast<ExpertId>(slot);
    turn_.waits |= slots_[slot].fetch > arrived_;
  };
  misses_.clear();
  for (int expert = 0; expert < std::ssize(rows); ++expert) {
    if (rows[expert] == 0) continue;
    if (const ExpertId slot = experts_[layer][expert].slot; slot != kAbsentExpert) {
      use(expert, slot);
      ++turn_.cached;
    } else {
      misses_.push_back({expert, static_cast<float>(rows[expert])});
    }
  }

  const int fetched = worth_fetching(layer, exact);
  for (const Miss& miss : std::span(misses_).first(fetched)) {
    turn_.needed.push_back(assign(layer, miss.expert, coldest_slot().value()));
    use(miss.expert, turn_.needed.back().slot);
  }
  misses_.erase(misses_.begin(), misses_.begin() + fetched);
  for (const Miss& miss : misses_) turn_.cpu_slots[miss.expert] = miss.expert;
  turn_.on_cpu = static_cast<int>(misses_.size());
  if (turn_.waits) arrived_ = started_;

  promote(layer);
  // The last layer sees only the rows that lead to logits, so this one's say little about it.
  if (layer + 2 < std::ssize(sizes_)) prefetch(layer + 1, pairs, exact);
  return turn_;
}

void Planner::warm(int layer, std::span<const int> rows, int tokens, int pairs) {
  if (pairs == 0) return;
  const float kept = std::exp2(-static_cast<float>(tokens) / kHalfLifeTokens);
  const float per_row = (1 - kept) * rows.size() / pairs;
  for (std::size_t expert = 0; expert < rows.size(); ++expert) {
    float& heat = experts_[layer][expert].heat;
    heat = kept * heat + per_row * rows[expert];
  }
}

// Sorts the misses, and returns how many of the first to fetch. A fetch costs the same for any
// rows, so the busiest experts go to the GPU, until the bus and the CPU would finish together.
int Planner::worth_fetching(int layer, bool exact) {
  std::ranges::sort(misses_, std::greater{}, [&](const Miss& miss) {
    return std::pair(miss.rows, experts_[layer][miss.expert].heat);
  });
  int count = static_cast<int>(misses_.size());
  if (exact || rates_.cpu_bytes == 0) return count;

  const LayerSize& size = sizes_[layer];
  for (double on_cpu = 0; count > 0; --count) {
    on_cpu += std::max(size.bytes / rates_.cpu_bytes,
                       misses_[count - 1].rows * size.multiply_adds / rates_.cpu_multiply_adds);
    const double on_bus = (started_ - arrived_ + count) * size.bytes / rates_.fetched_bytes;
    if (on_cpu >= on_bus) break;
  }
  return count;
}

// In a large step the next layer's needs are all but certain, and can arrive while this one runs.
void Planner::prefetch(int layer, int pairs, bool exact) {
  misses_.clear();
  for (int index = 0; index < sizes_[layer].experts; ++index) {
    const Expert& expert = experts_[layer][index];
    const float rows = expert.heat * pairs / sizes_[layer].experts;
    if (rows < kLikelyRows) continue;
    if (expert.slot == kAbsentExpert) {
      misses_.push_back({index, rows});
    } else {
      slots_[expert.slot].held = turns_;
    }
  }
  const int fetched = worth_fetching(layer, exact);
  for (const Miss& miss : std::span(misses_).first(fetched)) {
    const std::optional<int> slot = coldest_slot();
    if (!slot) return;
    turn_.ahead.push_back(assign(layer, miss.expert, *slot));
  }
}

// Where the CPU always wins, nothing else would ever change the cache. This takes only an idle bus.
void Planner::promote(int layer) {
  if (misses_.empty() || started_ > arrived_) return;
  const auto heat = [&](const Miss& miss) { return experts_[layer][miss.expert].heat; };
  const Miss hottest = std::ranges::max(misses_, {}, heat);
  const std::optional<int> slot = coldest_slot();
  if (slot && heat(hottest) > kPromotionMargin * slots_[*slot].expert->heat) {
    turn_.ahead.push_back(assign(layer, hottest.expert, *slot));
  }
}

// By heat and not by recency, since a prefill sweeps every layer, and would flush the cache.
std::optional<int> Planner::coldest_slot() const {
  std::optional<int> coldest;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    if (slots_[slot].held == turns_) continue;
    if (!coldest || slots_[slot].expert->heat < slots_[*coldest].expert->heat) coldest = slot;
  }
  return coldest;
}

Fetch Planner::assign(int layer, int expert, int slot) {
  if (Expert* evicted = slots_[slot].expert) evicted->slot = kAbsentExpert;
  slots_[slot] = {.expert = &experts_[layer][expert], .fetch = ++started_, .held = turns_};
  experts_[layer][expert].slot = static_cast<ExpertId>(slot);
  return {layer, expert, slot};
}

}  // namespace sluice::kernels::offload
