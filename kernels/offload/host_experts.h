#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/device.h"
#include "kernels/offload/pager.h"
#include "kernels/offload/planner.h"

namespace sluice::kernels::offload {

// Computes some experts of a GPU's operation on the CPU, which needs them in a layout of its own.
class HostExperts {
 public:
  // May change how the CPU's copy of a quantized weight rounds its inputs.
  using Adapt = std::function<void(Quantization& format)>;

  HostExperts(std::unique_ptr<Device> cpu, Adapt adapt, Pager& pager)
      : cpu_(std::move(cpu)), adapt_(std::move(adapt)), pager_(pager) {}

  std::string description() const { return cpu_->description(); }

  // As Pager::add().
  void add(Projection projection, std::span<const WeightSource> experts);
  // Times a few experts, and sets the CPU's rates.
  void measure(std::span<const LayerSize> sizes, Rates& rates);
  void reserve(const Workload& workload);

  // Adds to `op.out`, and returns when it has. The GPU is idle, `op.slots` name this layer's own
  // experts, and `chosen` is a dense copy of the assignments' ids.
  void run(int layer, const Experts& op, ExpertId* chosen);

 private:
  double seconds_for(int layer, int rows, int active);

  std::unique_ptr<Device> cpu_;
  Adapt adapt_;
  Pager& pager_;
  std::vector<ExpertWeights> up_;
  std::vector<ExpertWeights> down_;
  Buffer pinned_;
};

}  // namespace sluice::kernels::offload
