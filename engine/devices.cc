#include "engine/devices.h"

#include "base/error.h"
#include "base/machine.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"

namespace sluice::engine {

OpenedDevice open_device(DeviceChoice choice, std::optional<int> threads, bool graphs) {
  const int count = threads ? *threads : usable_cores();
  if (choice == DeviceChoice::kCpu) return {kernels::cpu::make_device(count)};

  const std::optional<std::string> reason = kernels::cuda::why_unavailable();
  if (!reason) return {kernels::cuda::make_device({.graphs = graphs, .threads = count})};
  if (choice == DeviceChoice::kCuda) throw Error("--device cuda: {}; use --device cpu", *reason);
  return {kernels::cpu::make_device(count), reason};
}

}  // namespace sluice::engine
