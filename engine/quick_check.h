#pragma once

#include "engine/models/decoder.h"
#include "kernels/cuda/tuning.h"
#include "kernels/device.h"

namespace sluice::engine {

// Compares the kernels that `model` will use with the reference, so that a wrong one is never
// served. Throws Error if one differs. Call it before Device::reserve(), which it calls for itself.
//
// `gpu` is that of `device`, if it has one. If only its specialized kernels fail, it is left with
// the portable ones, and a warning says so.
void quick_check(kernels::Device& device, const Decoder& model,
                 kernels::cuda::Tunable* gpu = nullptr);

}  // namespace sluice::engine
