#include "engine/devices.h"

#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "kernels/gloo/collectives.h"

namespace sluice::engine {
namespace {

OpenedDevice open_cpu(int threads, std::optional<std::string> why_no_gpu = {}) {
  return {kernels::cpu::make_device(threads), std::move(why_no_gpu), kernels::gloo::connect};
}

OpenedDevice open_gpu(const kernels::cuda::Options& options) {
  OpenedDevice opened{kernels::cuda::make_device(options)};
  opened.connect = std::bind_front(kernels::cuda::connect, std::ref(*opened.device));
  return opened;
}

}  // namespace

int usable_gpus(DeviceChoice choice) {
  if (choice == DeviceChoice::kCpu || kernels::cuda::why_unavailable()) return 0;
  return kernels::cuda::visible_gpus();
}

OpenedDevice open_device(DeviceChoice choice, std::optional<int> threads, bool graphs, int gpu) {
  const int count = threads ? *threads : usable_cores();
  if (choice == DeviceChoice::kCpu) return open_cpu(count);

  const std::optional<std::string> reason = kernels::cuda::why_unavailable();
  if (!reason) return open_gpu({.graphs = graphs, .threads = count, .gpu = gpu});
  if (choice == DeviceChoice::kCuda) throw Error("--device cuda: {}; use --device cpu", *reason);
  return open_cpu(count, reason);
}

}  // namespace sluice::engine
