// Where weights go in device memory. Every source has the type bf16 or f16. All of these throw
// Error for a shape that the kernels cannot take.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/cuda/runtime/uploader.h"
#include "kernels/weight.h"

namespace sluice::kernels::cuda {

Weight load_weight(const WeightSource& source, int architecture, Uploader& uploader);

// The storage has an equal slot for each expert, which is a whole Weight by itself. Unless they
// share their inputs, the directory has the InputRules of each.
ExpertWeights load_experts(std::span<const WeightSource> experts, int architecture,
                           Uploader& uploader);

// The least slot that holds `expert`.
std::size_t slot_bytes(const WeightSource& expert, int architecture);

}  // namespace sluice::kernels::cuda
