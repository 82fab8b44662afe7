// Between a checkpoint's rows and the strips of layout.h.
#pragma once

#include "base/thread_pool.h"
#include "kernels/device.h"

namespace sluice::kernels::cpu {

Weight pack_weight(const WeightSource& source, Device& device, ThreadPool& pool);

// Reads a row back out of an ungated weight, so that a tied output head needs no second copy.
void unpack_row(const Weight& weight, int row, bool accumulate, float* out);

}  // namespace sluice::kernels::cpu
