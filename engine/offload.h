#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "engine/load.h"
#include "kernels/cuda/tuning.h"
#include "kernels/device.h"

namespace sluice::kernels::offload {
class OffloadDevice;
}

namespace sluice::engine {

// Where a rank's weights go: to its device or, with --offload-experts, to one that wraps it and
// keeps experts in host memory.
class ExpertOffload {
 public:
  // Throws Error if the options ask for offloading, and `device` is not a GPU.
  ExpertOffload(const EngineOptions& options, std::shared_ptr<kernels::Device> device);

  // Use it for everything, in place of the one that was given.
  const std::shared_ptr<kernels::Device>& device() const { return device_; }

  // Of the device that was given, or null if that is a CPU.
  kernels::cuda::Tunable* tunable() const { return tunable_; }

  // Call it once the weights are loaded, and before any operation. The cache of experts takes its
  // part of `room`, the device memory that is left. Throws Error if it does not fit.
  void finish_loading(std::int64_t room) const;

 private:
  std::optional<std::int64_t> cache_bytes_;
  std::shared_ptr<kernels::Device> device_;
  kernels::cuda::Tunable* tunable_ = kernels::cuda::Tunable::of(*device_);
  kernels::offload::OffloadDevice* offloading_ = nullptr;
};

}  // namespace sluice::engine
