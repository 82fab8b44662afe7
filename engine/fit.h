#pragma once

#include "engine/load.h"
#include "engine/memory_share.h"
#include "engine/models/decoder.h"
#include "kernels/device.h"
#include "scheduler/executor.h"

namespace sluice::engine {

// Settles the limits that the options leave open, for a model whose weights are already on the
// device. Throws Error if those that they give cannot be met.
scheduler::Capacity fit_capacity(const EngineOptions& options, const Decoder& model,
                                 const kernels::Device& device, const MemoryShare& share);

}  // namespace sluice::engine
