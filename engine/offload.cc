#include "engine/offload.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "engine/quantize/schemes.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/experts/pager.h"
#include "kernels/offload/device.h"

namespace sluice::engine {

ExpertOffload::ExpertOffload(const EngineOptions& options, std::shared_ptr<kernels::Device> device)
    : cache_bytes_(options.expert_cache_bytes), device_(std::move(device)) {
  if (!options.offload_experts) {
    if (cache_bytes_) throw Error("--expert-cache-bytes needs --offload-experts");
    return;
  }
  if (!device_->profile().own_memory) {
    throw Error("--offload-experts needs a GPU; on the CPU, experts are in host memory already");
  }
  std::unique_ptr<kernels::Device> cpu;
  kernels::offload::HostExperts::Adapt adapt;
  if (!options.exact) {
    const int cores = std::max(1, usable_cores() / options.layout.ranks_per_node());
    cpu = kernels::cpu::make_device(options.threads.value_or(cores));
  }
  if (cpu && options.int8_activations) {
    adapt = [preferred = cpu->profile().preferred_activations](kernels::Quantization& format) {
      if (can_take_integer_inputs(format)) format.activations = preferred;
    };
  }
  const auto offloading = std::make_shared<kernels::offload::OffloadDevice>(
      device_, kernels::cuda::make_pager(*device_), std::move(cpu), adapt);
  offloading_ = offloading.get();
  device_ = offloading;
}

// By default, the other half is for steps and the KV cache.
void ExpertOffload::finish_loading(std::int64_t room) const {
  if (offloading_ == nullptr) return;
  const std::int64_t least = offloading_->least_cache_bytes();
  if (least > room) {
    throw Error(
        "--offload-experts needs {} of the GPU for one layer's experts, but only {} is left; "
        "--expert-quantization or -tp would shrink them",
        format_bytes(least), format_bytes(std::max<std::int64_t>(room, 0)));
  }
  if (cache_bytes_ && *cache_bytes_ < least) {
    throw Error("--expert-cache-bytes is {}, but must hold one layer's experts: at least {}",
                *cache_bytes_, least);
  }
  if (cache_bytes_ && *cache_bytes_ > room) {
    throw Error("--expert-cache-bytes is {}, but only {} is free once the model is loaded",
                format_bytes(*cache_bytes_), format_bytes(room));
  }
  offloading_->open_cache(cache_bytes_.value_or(std::max(least, room / 2)));
}

}  // namespace sluice::engine
