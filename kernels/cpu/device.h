#pragma once

#include <memory>

#include "kernels/device.h"

namespace sluice::kernels::cpu {

struct Routines;

// With the fastest routines that the processor has. Neither choice changes a bit of any result.
std::unique_ptr<Device> make_device(int threads);
std::unique_ptr<Device> make_device(int threads, const Routines& routines);

}  // namespace sluice::kernels::cpu
