#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kernels/collectives.h"
#include "kernels/device.h"

namespace sluice::engine {

enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };

// Joins the other ranks, which must all call it at once and have devices of one kind. It waits for
// them, and throws Error if it cannot. The rendezvous is not used afterwards.
using Connect = std::function<std::unique_ptr<kernels::Collectives>(const kernels::Membership&,
                                                                    kernels::Rendezvous&)>;

struct OpenedDevice {
  std::unique_ptr<kernels::Device> device;
  std::optional<std::string> why_no_gpu;  // if kAuto fell back to the CPU
  // Stays valid if `device` is moved or wrapped. NCCL takes device memory of its own, so call this
  // before measuring what is free.
  Connect connect;
};

// How many GPUs the choice could use: 0 if it leads to the CPU, or to none.
int usable_gpus(DeviceChoice choice);

// Throws Error if the choice cannot be met. Without `threads`, it takes all usable cores. kAuto
// goes by the first GPU, so that all ranks of a process get devices of one kind.
OpenedDevice open_device(DeviceChoice choice, std::optional<int> threads, bool graphs = true,
                         int gpu = 0);

}  // namespace sluice::engine
