// Decides where each expert is computed, and which ones the GPU keeps. It touches no device.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/offload/pager.h"
#include "kernels/ops.h"

namespace sluice::kernels::offload {

struct LayerSize {
  int experts = 0;
  double bytes = 0;          // of one expert
  double multiply_adds = 0;  // of one expert, for one row
};

// Each is per second.
struct Rates {
  double fetched_bytes = 0;
  double cpu_bytes = 0;  // 0 if the CPU computes nothing
  double cpu_multiply_adds = 0;
};

// How one layer of a step runs.
struct Turn {
  std::vector<Fetch> needed;
  bool waits = false;        // the GPU must wait for all fetches so far
  std::vector<Fetch> ahead;  // to start after that wait; they spare the slots that this turn reads
  // By expert, as Experts::slots. One that has rows is absent from exactly one of them.
  std::vector<ExpertId> gpu_slots;
  std::vector<ExpertId> cpu_slots;
  int cached = 0;
  int on_cpu = 0;
};

class Planner {
 public:
  // `slots` is at most all experts. It is at least any one layer's, which an exact turn may need.
  Planner(std::vector<LayerSize> layers, int slots);

  // Shares the slots out among the layers. The fetches must finish before the first turn.
  std::vector<Fetch> fill();
  void set_rates(const Rates& rates) { rates_ = rates; }

  // `rows` has a count for each expert, out of the step's `tokens`. All earlier turns have run, and
  // `fetching` says whether any of their fetches may still be under way.
  const Turn& plan(int layer, std::span<const int> rows, int tokens, bool exact, bool fetching);

 private:
  struct Expert {
    float heat = 1;  // its recent rows, over the mean of its layer's
    ExpertId slot = kAbsentExpert;
  };

  struct Slot {
    Expert* expert = nullptr;
    std::int64_t fetch = 0;  // the number of the last one to it
    std::int64_t held = 0;   // the last turn that it could not be given away in
  };

  struct Miss {
    int expert;
    float rows;
  };

  void warm(int layer, std::span<const int> rows, int tokens, int pairs);
  int worth_fetching(int layer, bool exact);
  void prefetch(int layer, int pairs, bool exact);
  void promote(int layer);
  std::optional<int> coldest_slot() const;
  Fetch assign(int layer, int expert, int slot);

  std::vector<LayerSize> sizes_;
  Rates rates_;
  std::vector<std::vector<Expert>> experts_;
  std::vector<Slot> slots_;
  std::int64_t turns_ = 0;
  std::int64_t started_ = 0;  // fetches
  std::int64_t arrived_ = 0;  // of those, how many are known to have
  std::vector<Miss> misses_;
  Turn turn_;
};

}  // namespace sluice::kernels::offload
