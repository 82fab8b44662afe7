#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "kernels/device.h"

namespace sluice::engine {

enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };

struct OpenedDevice {
  std::unique_ptr<kernels::Device> device;
  std::optional<std::string> why_no_gpu;  // if kAuto fell back to the CPU
};

// Throws Error if the choice cannot be met. Without `threads`, it takes all usable cores.
OpenedDevice open_device(DeviceChoice choice, std::optional<int> threads, bool graphs = true);

}  // namespace sluice::engine
