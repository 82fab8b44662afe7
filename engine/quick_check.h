#pragma once

#include "engine/models/decoder.h"
#include "kernels/device.h"

namespace sluice::engine {

// Compares the kernels that `model` will use with the reference, so that a wrong one is never
// served. Throws Error if one differs. Call it before Device::reserve(), which it calls for itself.
void quick_check(kernels::Device& device, const Decoder& model);

}  // namespace sluice::engine
