// Between a checkpoint's rows and the strips of layout.h.
#pragma once

#include "base/thread_pool.h"
#include "kernels/device.h"
#include "kernels/huge_pages.h"

namespace sluice::kernels::cpu {

Weight pack_weight(const WeightSource& source, Device& device, HugePages& pages, ThreadPool& pool);
// In one allocation.
ExpertWeights pack_experts(std::span<const WeightSource> sources, Device& device, HugePages& pages,
                           ThreadPool& pool);

// Reads a row back out of an ungated weight, so that a tied output head needs no second copy.
void embed_row(const Embed& op, int index);

}  // namespace sluice::kernels::cpu
